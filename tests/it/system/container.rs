//! Runs `ioregime --root` in a container's namespaces, with the host's `/proc` mounted in the `--root` directory.

mod pod;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use super::mounts::mount_file_system;
use crate::support::*;
use pod::{CONFIG_MAP_DIRECTORY, NODE_NAME, PodDefinition};

/// The cgroups of the host that `HostCgroups` creates, with each parent before its children.
const CGROUP_PATHS: [&str; 4] = [
    "ioregime_test_host",
    "ioregime_test_host/pod",
    "ioregime_test_host/slurmstepd.scope",
    "ioregime_test_host/slurmstepd.scope/job_4712",
];

/// Prepares new namespaces to represent the host, with the shell as PID 1, and starts the pod. `$1` is the root of the
/// cgroup v2 hierarchy, and `$2` has the pod's `unshare` flags. No volume of the pod contains the FUSE mount.
const HOST_SCRIPT: &str = r#"
    mount -o rbind,X-mount.mkdir /sys/fs/cgroup cgroups
    mount -t sysfs none /sys && mount --rbind cgroups /sys/fs/cgroup
    ip link add host0 type veth peer name host1 && ip link set host0 up && ip link set host1 up
    ip address add 10.99.0.1/24 dev host0 && echo | socat - UDP-DATAGRAM:10.99.0.255:9,broadcast
    mkdir -p var-lib/data && mount --bind var-lib /var/lib
    mount -i -t fuse.glusterfs -o fd=3,rootmode=40000,user_id=0,group_id=0,allow_other none /var/lib/data 3<>/dev/fuse
    echo $$ > "$1/ioregime_test_host/pod/cgroup.procs"
    unshare $2 sh -e pod.sh
"#;

/// The cgroups in `CGROUP_PATHS`, which are removed when the value is dropped.
struct HostCgroups {
    root: PathBuf,
}

impl HostCgroups {
    fn create_cgroups() -> Self {
        let hybrid_root = Path::new("/sys/fs/cgroup/unified");
        let root = if hybrid_root.exists() { hybrid_root } else { Path::new("/sys/fs/cgroup") };
        for path in CGROUP_PATHS {
            fs::create_dir_all(root.join(path)).unwrap();
        }
        Self { root: root.into() }
    }
}

impl Drop for HostCgroups {
    fn drop(&mut self) {
        for path in CGROUP_PATHS.into_iter().rev() {
            wait_until(&format!("the cgroup {path} is removed"), CONDITION_TIMEOUT_SECONDS, || {
                fs::remove_dir(self.root.join(path)).is_ok()
            });
        }
    }
}

/// Requests `path` from the pod through `http.sock` in `directory`. Returns `None` unless the status is 200.
fn fetch_from_pod(directory: &Path, path: &str) -> Option<String> {
    let mut command = Command::new("curl");
    command.args(["--silent", "--fail", "--noproxy", "*", "--unix-socket", "http.sock"]).current_dir(directory);
    let output = run_command(command.arg(format!("http://localhost{path}")));
    (output.code == 0).then_some(output.stdout)
}

#[track_caller]
fn wait_for_pod_series(directory: &Path, name: &str, labels: &[&str], expected: f64) {
    wait_until(&format!("{name} {labels:?} equals {expected}"), CONDITION_TIMEOUT_SECONDS, || {
        let scrape = fetch_from_pod(directory, "/metrics").map(MetricsScrape::from_exposition);
        scrape.and_then(|scrape| scrape.find_value(name, labels)) == Some(expected)
    });
}

#[test]
#[ignore = "requires root, cgroups and FUSE"]
fn daemon_set_pod_reads_host_resources_and_uses_node_name() {
    let pod = PodDefinition::read_shipped_files();
    let directory = create_temp_dir();
    let path = &directory.path().to_owned();
    // A listener on 127.0.0.1 would refuse 127.0.0.2, as it would refuse the address of the pod.
    let relay_commands = format!(
        "ip link set lo up; hostname ioregime-x7k2p\n\
         socat UNIX-LISTEN:http.sock,fork TCP:127.0.0.2:{} 2> /dev/null &",
        pod.get_port()
    );
    write_file(path.join("pod.sh"), &(relay_commands + &pod.format_start_script()));
    fs::create_dir(path.join(CONFIG_MAP_DIRECTORY)).unwrap();
    let cgroups = HostCgroups::create_cgroups();
    let mut command = Command::new("unshare");
    command.args(["--mount", "--net", "--uts", "--pid", "--kill-child", "--mount-proc", "sh", "-ec"]);
    command.args([HOST_SCRIPT, "host"]).arg(&cgroups.root).arg(pod.format_namespace_flags()).current_dir(path);
    let _host = DaemonProcess::from_listening_command(command, directory);

    wait_until("the readiness probe succeeds", CONDITION_TIMEOUT_SECONDS, || {
        fetch_from_pod(path, pod.get_readiness_path()).is_some()
    });
    wait_for_pod_series(path, "mount_without_canary", &["mountpoint=/var/lib/data"], 1.0);
    // `layer` is `virtual` only if the directory of the interface is visible in the host's sysfs.
    wait_for_pod_series(path, "network_info", &["device=host0", "layer=virtual"], 1.0);
    wait_for_pod_series(path, "batch_job_cpu_seconds_total", &["jobid=4712"], 0.0);
    wait_for_pod_series(path, "canary_success", &["canary=state"], 1.0);
    let scrape = MetricsScrape::from_exposition(fetch_from_pod(path, "/metrics").unwrap());
    assert_eq!(scrape.find_series("source_state", &["state=denied"]), []);

    let status: Value = serde_json::from_str(&fetch_from_pod(path, "/api/v1/status").unwrap()).unwrap();
    assert_eq!(status["host"], NODE_NAME);
    assert_eq!(list_file_names(&path.join("var-lib/ioregime")), [NODE_NAME]);

    // The pod has no main configuration file, and its ConfigMap was empty at the start.
    write_file(path.join(CONFIG_MAP_DIRECTORY).join("site.toml"), "floor_per_core = '7MiB'");
    wait_for_pod_series(path, "floor_per_core_bytes_per_second", &[], f64::from(7 << 20));
}

#[test]
#[ignore = "requires root"]
fn record_in_container_reads_mounts_and_links_of_host() {
    let host_root = create_temp_dir();
    let _mount = mount_file_system("-t tmpfs", host_root.path());
    // The outer namespaces represent the host, with the shell as PID 1. Only the host has a link with traffic.
    let script = r#"
        mkdir proc sys && mount -t proc none proc
        ip link add host0 type veth peer name host1 && ip link set host0 up && ip link set host1 up
        ip address add 10.99.0.1/24 dev host0 && echo | socat - UDP-DATAGRAM:10.99.0.255:9,broadcast
        unshare --mount --net sh -ec 'mkdir own && mount -t ramfs container-only own && "$0" "$@"' "$0" --root . record out --seconds 1
        zstdcat out
    "#;
    let mut command = Command::new("unshare");
    command.args(["--mount", "--net", "--pid", "--fork", "--mount-proc", "sh", "-ec", script, PROGRAM_PATH]);
    command.current_dir(&host_root).env("IOREGIME_CONFIG", "/dev/null").env("XDG_STATE_HOME", host_root.path());
    let archive = String::from_utf8_lossy_owned(command.output().unwrap().stdout);
    assert!(
        archive.contains("host0:") && archive.contains("proc/self/mountinfo"),
        "expected the interface host0 and proc/self/mountinfo in the recording, got: {archive}"
    );
    assert!(
        !archive.contains("container-only"),
        "expected no mount \"container-only\" in the recording, got: {archive}"
    );
}
