//! Translates the shipped Containerfile and DaemonSet to a shell script that does the work of a container runtime.

use std::fs;

use yaml_rust2::{Yaml, YamlLoader};

use crate::support::*;

/// The value of `spec.nodeName`.
pub const NODE_NAME: &str = "node-17.example";
/// The directory, relative to the working directory of the script, that holds the files of the ConfigMap.
pub const CONFIG_MAP_DIRECTORY: &str = "config-map";

/// The pod template of the DaemonSet, and the Containerfile of its image.
pub struct PodDefinition {
    spec: Yaml,
    containerfile: String,
}

impl PodDefinition {
    /// Reads the files in `packaging/container`.
    pub fn read_shipped_files() -> Self {
        let read_file = |name| fs::read_to_string(get_project_path("packaging/container").join(name)).unwrap();
        let manifest = YamlLoader::load_from_str(&read_file("daemonset.yml")).unwrap().remove(0);
        Self { spec: manifest["spec"]["template"]["spec"].clone(), containerfile: read_file("Containerfile") }
    }

    /// Returns the container's port.
    pub fn get_port(&self) -> i64 {
        self.get_container()["ports"][0]["containerPort"].as_i64().unwrap()
    }

    /// Returns the path of the readiness probe.
    pub fn get_readiness_path(&self) -> &str {
        get_text(&self.get_container()["readinessProbe"]["httpGet"]["path"])
    }

    /// Returns the `unshare` flags for the namespaces that the pod does not share with the host.
    pub fn format_namespace_flags(&self) -> String {
        let mut flags = String::from("--mount --cgroup --ipc");
        if !is_true(&self.spec["hostPID"]) {
            flags += " --pid --fork";
        }
        if !is_true(&self.spec["hostNetwork"]) {
            flags += " --net --uts";
        }
        flags
    }

    /// Returns a script that assembles the container's file system in `rootfs/`, and executes its command there.
    pub fn format_start_script(&self) -> String {
        let (_, binary_path) = self.list_instructions("COPY")[0].split_once(' ').unwrap();
        // Unlike the released binary, the binary under test is dynamically linked, and so is `setpriv`.
        let mut script = format!(
            r#"
            mkdir rootfs && mount -t tmpfs none rootfs
            mkdir -p rootfs/proc rootfs/dev && mount -t proc none rootfs/proc
            bind_file() {{ install -D /dev/null "rootfs$2" && mount --bind "$1" "rootfs$2"; }}
            bind_file /dev/null /dev/null
            bind_file '{PROGRAM_PATH}' {binary_path}
            bind_file "$(command -v setpriv)" /setpriv
            for path in /lib /lib64; do [ ! -e $path ] || mount -o bind,X-mount.mkdir $path rootfs$path; done
            "#
        );
        for volume_mount in list_elements(&self.get_container()["volumeMounts"]) {
            script += &self.format_mount_commands(volume_mount);
        }
        if is_true(&self.get_container()["securityContext"]["readOnlyRootFilesystem"]) {
            script += "mount -o remount,bind,ro rootfs\n";
        }
        let variables = self.list_variables().join(" ");
        let command = self.list_command_words().join(" ");
        let privilege_flags = self.format_privilege_flags();
        script
            + &format!("exec env -i {variables} \"$(command -v chroot)\" rootfs /setpriv {privilege_flags} {command}")
    }

    fn get_container(&self) -> &Yaml {
        &self.spec["containers"][0]
    }

    /// Returns the arguments of each instruction of the Containerfile that has this `keyword`.
    fn list_instructions(&self, keyword: &str) -> Vec<&str> {
        self.containerfile.lines().filter_map(|line| line.strip_prefix(keyword)?.strip_prefix(' ')).collect()
    }

    fn format_mount_commands(&self, volume_mount: &Yaml) -> String {
        let volumes = list_elements(&self.spec["volumes"]);
        let volume = volumes.iter().find(|volume| volume["name"] == volume_mount["name"]).unwrap();
        let source = volume["hostPath"]["path"].as_str().unwrap_or(CONFIG_MAP_DIRECTORY);
        let target = format!("rootfs{}", get_text(&volume_mount["mountPath"]));
        let mut commands = String::new();
        if volume["hostPath"]["type"].as_str() == Some("DirectoryOrCreate") {
            commands += &format!("mkdir -p {source}\n");
        }
        commands += &format!("mount -o rbind,X-mount.mkdir {source} {target}\n");
        if is_true(&volume_mount["readOnly"]) {
            let recursion_flag = if volume_mount["recursiveReadOnly"].is_badvalue() { "" } else { "--submounts" };
            commands += &format!(
                "findmnt -lno TARGET {recursion_flag} --mountpoint {target} | xargs -n 1 mount -o remount,bind,ro\n"
            );
        }
        commands
    }

    /// Returns `NAME=VALUE` for the variables of the image, followed by those of the container.
    fn list_variables(&self) -> Vec<String> {
        let mut variables = Vec::from_iter(self.list_instructions("ENV").into_iter().map(String::from));
        for variable in list_elements(&self.get_container()["env"]) {
            let is_node_name = variable["valueFrom"]["fieldRef"]["fieldPath"].as_str() == Some("spec.nodeName");
            let value = if is_node_name { NODE_NAME } else { get_text(&variable["value"]) };
            variables.push(format!("{}={value}", get_text(&variable["name"])));
        }
        variables
    }

    fn list_command_words(&self) -> Vec<&str> {
        let mut words: Vec<&str> = serde_json::from_str(self.list_instructions("ENTRYPOINT")[0]).unwrap();
        words.extend(list_elements(&self.get_container()["args"]).iter().map(get_text));
        words
    }

    /// Returns the `setpriv` flags for the container's `securityContext`.
    fn format_privilege_flags(&self) -> String {
        let context = &self.get_container()["securityContext"];
        let mut capabilities = Vec::new();
        for (key, sign) in [("drop", '-'), ("add", '+')] {
            let names = list_elements(&context["capabilities"][key]).iter().map(get_text);
            capabilities.extend(names.map(|name| format!("{sign}{}", name.to_lowercase())));
        }
        format!(
            "--reuid {} --regid {} --clear-groups --inh-caps=-all --bounding-set={} {}",
            context["runAsUser"].as_i64().unwrap(),
            context["runAsGroup"].as_i64().unwrap(),
            capabilities.join(","),
            if context["allowPrivilegeEscalation"].as_bool() == Some(false) { "--no-new-privs" } else { "" }
        )
    }
}

fn is_true(value: &Yaml) -> bool {
    value.as_bool() == Some(true)
}

#[track_caller]
fn get_text(value: &Yaml) -> &str {
    value.as_str().unwrap_or_else(|| panic!("expected a string in daemonset.yml, found {value:?}"))
}

/// Returns the elements of the list `value`, which has none if its key is absent.
fn list_elements(value: &Yaml) -> &[Yaml] {
    value.as_vec().map_or(&[], Vec::as_slice)
}
