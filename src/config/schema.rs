//! The keys of the configuration file with their types and defaults, and their conversion to a [`Config`].

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;

use super::canary_table::{CanaryTable, check_canary_names, convert_canary_tables};
use super::incidents_table::IncidentsTable;
use super::values::{AbsolutePath, BaselineLatency, ListenAddress};
use super::{
    Config, ConfigFiles, DEFAULT_FLOOR_PER_CORE, DEFAULT_TOP_JOB_COUNT, SAS_PROFILE_NAME, SYSTEM_STATE_DIRECTORY,
    load_audit_profile,
};
use crate::audit::AuditProfile;
use crate::regime::ResourceLimit;
use crate::sys::file_reader::FileReader;
use crate::util::document::DocumentError;
use crate::util::document::scalars::{ByteRate, NonEmptyString, PositiveNumber, UnsignedInteger};

/// The top level of the configuration file. `config.example.toml` documents each key.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ConfigDocument {
    listen: ListenAddress,
    web_config_file: Option<AbsolutePath>,
    floor_per_core: ByteRate,
    state_dir: Option<AbsolutePath>,
    max_devices: UnsignedInteger,
    canary: Option<Vec<CanaryTable>>,
    lustre: LustreTable,
    jobs: JobsTable,
    incidents: IncidentsTable,
    audit: AuditTable,
    limits: BTreeMap<String, LimitTable>,
}

/// The `[lustre]` table.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct LustreTable {
    max_targets: UnsignedInteger,
    job_stats: bool,
}

/// The `[jobs]` table.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct JobsTable {
    top: UnsignedInteger,
}

/// The `[audit]` table.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct AuditTable {
    profile: Option<NonEmptyString>,
}

/// A `[limits.NAME]` table.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LimitTable {
    iops: Option<PositiveNumber>,
    bandwidth: Option<ByteRate>,
    latency: Option<BaselineLatency>,
}

impl Default for ConfigDocument {
    fn default() -> Self {
        Self {
            listen: ListenAddress("127.0.0.1:10469".into()),
            web_config_file: None,
            floor_per_core: ByteRate(DEFAULT_FLOOR_PER_CORE),
            state_dir: find_default_state_directory().map(AbsolutePath),
            max_devices: UnsignedInteger(100),
            canary: None,
            lustre: LustreTable::default(),
            jobs: JobsTable::default(),
            incidents: IncidentsTable::default(),
            audit: AuditTable::default(),
            limits: BTreeMap::new(),
        }
    }
}

impl Default for LustreTable {
    fn default() -> Self {
        Self { max_targets: UnsignedInteger(32), job_stats: true }
    }
}

impl Default for JobsTable {
    fn default() -> Self {
        Self { top: UnsignedInteger(DEFAULT_TOP_JOB_COUNT) }
    }
}

fn find_default_state_directory() -> Option<PathBuf> {
    let read_absolute_path = |variable| std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    if let Some(directory) = read_absolute_path("STATE_DIRECTORY") {
        Some(directory)
    } else if let Some(state_home) = read_absolute_path("XDG_STATE_HOME") {
        Some(state_home.join("ioregime"))
    } else if rustix::process::geteuid().is_root() {
        Some(SYSTEM_STATE_DIRECTORY.into())
    } else {
        Some(read_absolute_path("HOME")?.join(".local/state/ioregime"))
    }
}

impl ConfigDocument {
    /// Checks the number and the names of the canaries, which need not be complete in one file.
    pub(super) fn check_canary_names(&self) -> Result<(), DocumentError> {
        check_canary_names(self.canary.as_deref().unwrap_or_default()).map_err(|error| error.with_key("canary"))
    }

    /// Returns whether the document sets `audit.profile`.
    pub(super) fn has_audit_profile(&self) -> bool {
        self.audit.profile.is_some()
    }

    /// Like `into_config`, and also reads `audit.profile` through `file_reader`.
    pub(super) fn load_config(self, file_reader: &mut FileReader) -> Result<Config, DocumentError> {
        let audit_profile = self.audit.load_profile(file_reader)?;
        Ok(Config { audit_profile: audit_profile.map(Arc::new), ..self.into_config()? })
    }

    /// Validates the document, and converts it to a `Config` without an audit profile. Reads no file.
    pub(super) fn into_config(self) -> Result<Config, DocumentError> {
        let canaries = self.canary.map(convert_canary_tables).transpose().map_err(|error| error.with_key("canary"))?;
        self.audit.check_profile_name()?;
        let mut limits = BTreeMap::new();
        for (name, table) in self.limits {
            let limit = table.into_limit().map_err(|error| error.with_key(name.escape_debug()).with_key("limits"))?;
            limits.insert(name, limit);
        }
        Ok(Config {
            listen: self.listen.0,
            web_config_file: self.web_config_file.map(|path| path.0),
            floor_per_core: self.floor_per_core.0,
            state_dir: self.state_dir.map(|path| path.0),
            canaries,
            max_targets: self.lustre.max_targets.0,
            max_devices: self.max_devices.0,
            reads_job_stats: self.lustre.job_stats,
            top_job_count: self.jobs.top.0,
            limits,
            audit_profile: None,
            incidents: self.incidents.into_settings()?,
            files: ConfigFiles::default(),
        })
    }
}

impl AuditTable {
    const PROFILE_KEY: &str = "audit.profile";

    fn check_profile_name(&self) -> Result<(), DocumentError> {
        let Some(NonEmptyString(name)) = &self.profile else { return Ok(()) };
        if name.starts_with('/') || name.eq_ignore_ascii_case(SAS_PROFILE_NAME) {
            return Ok(());
        }
        Err(DocumentError::from_key(Self::PROFILE_KEY, format!("{name:?} is neither `sas` nor an absolute path")))
    }

    fn load_profile(&self, file_reader: &mut FileReader) -> Result<Option<AuditProfile>, DocumentError> {
        let Some(NonEmptyString(name)) = &self.profile else { return Ok(None) };
        load_audit_profile(name, file_reader)
            .map(Some)
            .map_err(|error| DocumentError::from_key(Self::PROFILE_KEY, error))
    }
}

impl LimitTable {
    fn into_limit(self) -> Result<ResourceLimit, DocumentError> {
        let bandwidth = self.bandwidth.map(|rate| rate.0);
        if bandwidth == Some(0.0) {
            return Err(DocumentError::from_key("bandwidth", "the rate must be greater than 0 B/s"));
        }
        Ok(ResourceLimit {
            iops: self.iops.map(|number| number.0),
            bandwidth,
            latency: self.latency.map(|duration| duration.0.as_secs_f64()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_keep_spelling_of_resource_names() {
        let text = "[limits.fs-OST0001]\nIOPS = 5\nbandwidth = '8 Mbit'\nlatency = '2ms'\n[limits.fs_ost0001]";
        let limit = ResourceLimit { iops: Some(5.0), bandwidth: Some(1e6), latency: Some(0.002) };
        let expected = BTreeMap::from([("fs-OST0001".into(), limit), ("fs_ost0001".into(), ResourceLimit::default())]);
        assert_eq!(Config::from_toml(text).unwrap().limits, expected);
    }

    #[test]
    fn zero_bandwidth_and_relative_profile_path_are_rejected() {
        for (text, expected) in [
            ("limits.a.bandwidth = 0", "limits.a.bandwidth: the rate must be greater than 0 B/s"),
            ("audit.profile = 'a.toml'", "audit.profile: \"a.toml\" is neither `sas` nor an absolute path"),
        ] {
            assert_eq!(Config::from_toml(text).unwrap_err().to_string(), expected);
        }
    }
}
