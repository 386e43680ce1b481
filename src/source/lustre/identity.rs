//! Reads `version` and `health_check` in `/sys/fs/lustre`, and yields Lustre's version and self-reported health.

use crate::source::{ReadContext, Source, SourceError};

/// The read period in seconds, so that a failed health check is reported within 15 s.
const PERIOD_SECONDS: f64 = 10.0;
/// The maximum length of the version label, in characters.
const MAX_VERSION_LENGTH: usize = 64;

/// Lustre's version and the result of its health check.
#[derive(Clone, Debug, Default)]
pub struct LustreInfo {
    /// The Lustre version from `/sys/fs/lustre/version`, such as `2.17.0`.
    pub version: Option<String>,
    /// Whether `health_check` contains `healthy`. Lustre also reports `healthy` while a backend disk is stalled.
    pub is_healthy: Option<bool>,
    /// Whether `health_check` contains `LBUG`, which follows a failed assertion and lasts until a reboot.
    pub has_failed_assertion: bool,
}

impl Source for LustreInfo {
    const NAME: &'static str = "lustre";

    fn get_period_seconds(&self) -> f64 {
        PERIOD_SECONDS
    }

    fn update_from_files(&mut self, context: &mut ReadContext) -> Result<(), SourceError> {
        // `version` and `health_check` are in sysfs in every release. The `health_check` in debugfs has a different
        // format.
        let version = context.read_file("sys/fs/lustre/version").map_err(SourceError::map_missing_to_absent);
        let health = read_health_check(context);
        self.version = version.as_ref().ok().map(|text| text.trim().chars().take(MAX_VERSION_LENGTH).collect());
        let result = health.as_ref().ok().map(|text| text.trim()).filter(|text| !text.is_empty());
        self.is_healthy = result.map(|text| text == "healthy");
        self.has_failed_assertion = result.is_some_and(|text| text.contains("LBUG"));
        match (version, health) {
            (Err(error), Err(_)) => return Err(error),
            (Err(error), _) | (_, Err(error)) if error.state.is_unreadable() => {
                context.record_partial_error(&error.into())
            }
            _ => {}
        }
        Ok(())
    }
}

/// Reads `health_check`, except on an OSS with `enable_health_write=1`. From Lustre 2.16, that setting makes each
/// read perform a synchronous write on every OST of the node.
fn read_health_check(context: &mut ReadContext) -> Result<String, SourceError> {
    let is_write_enabled =
        context.read_optional_value::<u8>("sys/fs/lustre/enable_health_write")?.is_some_and(|flag| flag != 0);
    if is_write_enabled && !context.list_directory("sys/fs/lustre/obdfilter")?.is_empty() {
        return Err(SourceError::new_absent());
    }
    context.read_file("sys/fs/lustre/health_check").map_err(SourceError::map_missing_to_absent)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::lustre::test_support::{create_root_fs, run_source};

    #[test]
    fn health_check_on_oss_with_health_write_is_skipped() {
        for (flag, expected_health) in [("0\n", Some(false)), ("1\n", None)] {
            let mut root_fs = create_root_fs(&[
                ("sys/fs/lustre/version", "2.17.0\n"),
                ("sys/fs/lustre/health_check", "NOT HEALTHY\n"),
                ("sys/fs/lustre/enable_health_write", flag),
                ("sys/fs/lustre/obdfilter/fs-OST0000/uuid", ""),
            ]);
            let mut info = LustreInfo::default();
            let (_, health) = run_source(&mut root_fs, 0.0, |context| info.update_from_files(context));
            assert_eq!(health.error, None);
            assert_eq!(info.version.as_deref(), Some("2.17.0"));
            assert_eq!(info.is_healthy, expected_health);
        }
    }
}
