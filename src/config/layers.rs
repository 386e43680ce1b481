//! Loads the main file, the drop-in files, the `IOREGIME_*` variables and the flags, in increasing order of precedence.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::error_line::add_line_number;
use super::files::{FileText, read_drop_ins};
use super::merge::MergedLayers;
use super::{Config, ConfigError, ConfigFiles};
use crate::sys::file_reader::FileReader;
use crate::sys::hostname::NODE_NAME_VARIABLE;
use crate::util::document::{DocumentError, format_suggestion};

const SYSTEM_CONFIG_FILE: &str = "/etc/ioregime/config.toml";
const VARIABLE_PREFIX: &str = "IOREGIME_";
/// The environment variables that override a key and have no command-line flag. `clap` reads those that have one.
const VARIABLES: [OverrideSource; 3] = [
    OverrideSource { name: "IOREGIME_FLOOR_PER_CORE", key: "floor_per_core" },
    OverrideSource { name: "IOREGIME_LUSTRE_MAX_TARGETS", key: "lustre.max_targets" },
    OverrideSource { name: "IOREGIME_JOBS_TOP", key: "jobs.top" },
];
const LISTEN_FLAG: OverrideSource = OverrideSource { name: "--listen", key: "listen" };

/// An environment variable or a flag, and the key that it overrides.
#[derive(Clone, Copy)]
struct OverrideSource {
    name: &'static str,
    key: &'static str,
}

/// The path of the configuration file, and the flags that override its keys.
#[derive(Clone, Debug, Default)]
pub struct ConfigOrigin {
    /// The value of `--config`.
    pub file: Option<PathBuf>,
    /// The value of `--listen`.
    pub listen: Option<String>,
    /// The value of `--web.config.file`.
    pub web_config_file: Option<PathBuf>,
    /// The value of `--state-dir`.
    pub state_dir: Option<PathBuf>,
}

impl ConfigOrigin {
    /// Sets `file` to `SYSTEM_CONFIG_FILE` if `file` is `None`, unless `stat` on that path returns `ENOENT`.
    pub fn with_system_file_fallback(mut self, file_reader: &FileReader) -> Self {
        if self.file.is_none() && !file_reader.is_missing(Path::new(SYSTEM_CONFIG_FILE)) {
            self.file = Some(SYSTEM_CONFIG_FILE.into());
        }
        self
    }

    /// Returns whether the main file is `SYSTEM_CONFIG_FILE` and `web_config_file` is unset, as in the systemd unit.
    pub fn is_system_default(&self) -> bool {
        self.get_main_path() == SYSTEM_CONFIG_FILE && self.web_config_file.is_none()
    }

    /// Loads the configuration from the main file and its drop-in files. If `file` is `None`, the main file is
    /// `SYSTEM_CONFIG_FILE`, and is optional.
    pub fn load_config(&self, file_reader: &mut FileReader) -> Result<Config, ConfigError> {
        let main_path = self.get_main_path();
        let mut files = match file_reader.read_text(main_path) {
            Err(error) if self.file.is_none() && error.cause.kind() == ErrorKind::NotFound => Vec::new(),
            result => vec![FileText { path: main_path.into(), text: result? }],
        };
        let drop_ins = read_drop_ins(main_path, file_reader)?;
        files.extend(drop_ins.files);
        let config = self.merge_layers(&files, std::env::var_os, file_reader)?;
        Ok(Config { files: ConfigFiles::new(&files, drop_ins.ignored_paths), ..config })
    }

    /// Loads the configuration from the variables and the flags only.
    pub fn load_config_without_files(&self) -> Result<Config, ConfigError> {
        self.merge_layers(&[], std::env::var_os, &mut FileReader::default())
    }

    fn get_main_path(&self) -> &Path {
        self.file.as_deref().unwrap_or(Path::new(SYSTEM_CONFIG_FILE))
    }

    /// Merges `files` and the overrides, and reads the audit profile through `file_reader`.
    fn merge_layers(
        &self,
        files: &[FileText],
        get_variable: impl Fn(&'static str) -> Option<OsString>,
        file_reader: &mut FileReader,
    ) -> Result<Config, ConfigError> {
        let mut layers = MergedLayers::default();
        let mut profile_file = None;
        for file in files {
            if layers.add_file(&file.text).map_err(|error| create_file_error(file, error))?.sets_audit_profile {
                profile_file = Some(file);
            }
        }
        for (source, value) in self.list_overrides(get_variable) {
            layers.add_override(source.key, value).map_err(|error| ConfigError::InvalidOverride(source.name, error))?;
        }

        let mut config = layers.load_config(file_reader).map_err(|error| {
            create_file_error(profile_file.expect("after validation, only reading `audit.profile` can fail"), error)
        })?;
        // `--web.config.file` and `--state-dir` bypass `layers`, because unlike an `AbsolutePath` their values may
        // contain `..` or invalid UTF-8.
        config.web_config_file = self.web_config_file.clone().or(config.web_config_file);
        config.state_dir = self.state_dir.clone().or(config.state_dir);
        Ok(config)
    }

    /// Returns the values of the non-empty `VARIABLES` and of `--listen`.
    fn list_overrides(&self, get_variable: impl Fn(&'static str) -> Option<OsString>) -> Vec<(OverrideSource, String)> {
        let mut overrides = Vec::new();
        for variable in VARIABLES {
            if let Some(value) = get_variable(variable.name).filter(|value| !value.is_empty()) {
                overrides.push((variable, value.to_string_lossy().into_owned()));
            }
        }
        if let Some(address) = &self.listen {
            overrides.push((LISTEN_FLAG, address.clone()));
        }
        overrides
    }
}

fn create_file_error(file: &FileText, error: DocumentError) -> ConfigError {
    ConfigError::InvalidFile(file.path.clone(), add_line_number(error, &file.text))
}

/// Returns a warning for each `IOREGIME_*` variable that is not one of `flag_variables` and has no other use.
pub fn iter_unknown_variable_warnings<'a>(
    flag_variables: impl Iterator<Item = &'a str>,
) -> impl Iterator<Item = String> {
    let valid_names: Vec<_> =
        flag_variables.chain(VARIABLES.map(|variable| variable.name)).chain([NODE_NAME_VARIABLE]).collect();
    std::env::vars_os().filter_map(move |(name, _)| {
        let name = name.to_str()?;
        let is_unknown = name.starts_with(VARIABLE_PREFIX) && !valid_names.contains(&name);
        is_unknown.then(|| format!("{name} is ignored; {}", format_suggestion(name, &valid_names)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merge_with_max_targets(origin: &ConfigOrigin, file_text: &str, value: &str) -> Result<Config, ConfigError> {
        let get_variable = |name| (name == "IOREGIME_LUSTRE_MAX_TARGETS").then(|| value.into());
        let file = FileText { path: "/a.toml".into(), text: file_text.into() };
        origin.merge_layers(&[file], get_variable, &mut FileReader::default())
    }

    #[test]
    fn override_replaces_key_in_any_spelling_and_keeps_other_keys() {
        let origin = ConfigOrigin { listen: Some("flag:1".into()), ..ConfigOrigin::default() };
        let other_keys = "canary = []\nlimits.'Srv-1:/a.b'.iops = 5\n";
        let file_text = format!("{other_keys}LISTEN = 'file:1'\n[Lustre]\nMax-Targets = 1\njob_stats = false");
        let expected = format!("{other_keys}listen = 'flag:1'\n[lustre]\nmax_targets = 2\njob_stats = false");
        assert_eq!(merge_with_max_targets(&origin, &file_text, "2").unwrap(), Config::from_toml(&expected).unwrap());
    }

    #[test]
    fn empty_variable_is_ignored() {
        let config = merge_with_max_targets(&ConfigOrigin::default(), "lustre.max_targets = 1", "").unwrap();
        assert_eq!(config.max_targets, 1);
    }

    #[test]
    fn invalid_value_is_attributed_to_its_layer_even_if_overridden() {
        let origin = ConfigOrigin::default();
        let cause = "lustre.max_targets: \"x\" is not a non-negative integer";
        let file_error = merge_with_max_targets(&origin, "lustre.max_targets = 'x'", "2").unwrap_err();
        assert_eq!(file_error.to_string(), format!("/a.toml: line 1: {cause}"));
        let variable_error = merge_with_max_targets(&origin, "lustre.max_targets = 2", "x").unwrap_err();
        assert_eq!(variable_error.to_string(), format!("IOREGIME_LUSTRE_MAX_TARGETS: {cause}"));
    }

    #[test]
    fn path_flag_with_parent_component_overrides_file() {
        let origin = ConfigOrigin { state_dir: Some("/a/../b".into()), ..ConfigOrigin::default() };
        assert_eq!(merge_with_max_targets(&origin, "state_dir = '/c'", "").unwrap().state_dir, origin.state_dir);
    }
}
