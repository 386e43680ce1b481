//! Loads the configuration from its layers (defaults, files, `IOREGIME_*` variables, flags), and watches its files.

mod canary_table;
mod error;
mod error_line;
mod files;
mod incidents_table;
mod layers;
mod merge;
mod schema;
mod service_user;
mod values;
mod watch;

pub use error::ConfigError;
pub use files::ConfigFiles;
pub use incidents_table::IncidentSettings;
pub use layers::{ConfigOrigin, iter_unknown_variable_warnings};
pub use values::ListenAddress;
pub use watch::{ConfigWatcher, spawn_watcher};

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::audit::AuditProfile;
use crate::canary::CanarySettings;
use crate::regime::ResourceLimits;
use crate::sys::file_reader::FileReader;
use crate::util::document::DocumentError;
use merge::MergedLayers;
use schema::ConfigDocument;

/// The default throughput target per core in bytes per second, which is the rate that SAS requires.
pub const DEFAULT_FLOOR_PER_CORE: f64 = 100.0 * crate::util::format::MIB;
/// The default of `jobs.top`.
pub const DEFAULT_TOP_JOB_COUNT: usize = 20;
/// The name that selects the built-in audit profile, in any letter case.
pub const SAS_PROFILE_NAME: &str = "sas";
/// The state directory of the systemd unit, and the default for root.
pub const SYSTEM_STATE_DIRECTORY: &str = "/var/lib/ioregime";

/// The validated configuration, with all layers applied.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// The `HOST:PORT` address of the HTTP server.
    pub listen: String,
    /// The path of the YAML file with the TLS and authentication settings.
    pub web_config_file: Option<PathBuf>,
    /// The throughput target per physical core, in bytes per second.
    pub floor_per_core: f64,
    /// The directory of `baselines.json`, the incidents and the default canary. `None` if the key is unset and the environment
    /// provides no default, such as `$HOME`.
    pub state_dir: Option<PathBuf>,
    /// The configured canaries, or `None` if no file has a `canary` key.
    pub canaries: Option<Vec<CanarySettings>>,
    /// The maximum number of OSTs, or MDTs, in one file system for which per-target series are exported.
    pub max_targets: usize,
    /// The maximum number of devices of each kind for which per-device series are exported.
    pub max_devices: usize,
    /// Whether `job_stats` is read on a Lustre server.
    pub reads_job_stats: bool,
    /// The number of top-ranked jobs for which per-job series are exported (`jobs.top`).
    pub top_job_count: usize,
    /// The IOPS, bandwidth and latency values of the `[limits.NAME]` tables, by resource name.
    pub limits: ResourceLimits,
    /// The profile with which the daemon compares the Lustre tunables.
    pub audit_profile: Option<Arc<AuditProfile>>,
    /// The values of the `[incidents]` table.
    pub incidents: IncidentSettings,
    /// The files from which the configuration was loaded.
    pub files: ConfigFiles,
}

/// The subset of `Config` that controls how a snapshot is rendered, and the status of the last reload.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct OutputSettings {
    /// The throughput target per physical core, in bytes per second.
    pub floor_per_core: f64,
    /// The value of [`Config::max_targets`].
    pub max_targets: usize,
    /// The value of [`Config::max_devices`].
    pub max_devices: usize,
    /// The number of top-ranked jobs for which per-job series are exported (`jobs.top`).
    pub top_job_count: usize,
    /// Whether the last reloads of the configuration and of the web configuration both succeeded.
    pub last_reload_succeeded: bool,
}

impl Default for Config {
    fn default() -> Self {
        ConfigDocument::default().into_config().expect("`ConfigDocument::default()` should convert to a valid `Config`")
    }
}

impl Config {
    /// Parses the text of a configuration file, without variables and flags. Reads the audit profile that `text` names.
    pub fn from_toml(text: &str) -> Result<Self, DocumentError> {
        let mut layers = MergedLayers::default();
        layers.add_file(text)?;
        layers.load_config(&mut FileReader::default())
    }

    /// Returns the configured canaries, or the default canary in `state_dir` if no file has a `canary` key.
    pub fn list_canaries(&self) -> Vec<CanarySettings> {
        match &self.canaries {
            Some(canaries) => canaries.clone(),
            None => self.state_dir.iter().map(|directory| CanarySettings::from_state_directory(directory)).collect(),
        }
    }

    /// Returns the output settings, with `last_reload_succeeded` set to `true`.
    pub fn get_output_settings(&self) -> OutputSettings {
        OutputSettings {
            floor_per_core: self.floor_per_core,
            max_targets: self.max_targets,
            max_devices: self.max_devices,
            top_job_count: self.top_job_count,
            last_reload_succeeded: true,
        }
    }
}

/// Returns the built-in audit profile if `name_or_path` is `SAS_PROFILE_NAME`, and otherwise reads that file.
pub fn load_audit_profile(name_or_path: &str, file_reader: &mut FileReader) -> Result<AuditProfile, ConfigError> {
    if name_or_path.eq_ignore_ascii_case(SAS_PROFILE_NAME) {
        return Ok(AuditProfile::new_sas());
    }
    let path = Path::new(name_or_path);
    let text = file_reader.read_text(path).map_err(ConfigError::UnreadableProfile)?;
    AuditProfile::from_toml(&text).map_err(|error| ConfigError::InvalidFile(path.into(), error))
}
