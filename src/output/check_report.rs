//! Renders the report of `ioregime check` from the configuration and one snapshot, with one row for each checked item.

use std::path::Path;

use crate::canary::status::CanaryStatus;
use crate::canary::{CanarySettings, CanaryTarget};
use crate::config::{Config, ConfigError, ConfigOrigin};
use crate::monitor::Snapshot;
use crate::output::status::CanaryReport;
use crate::output::{Severity, terminal};
use crate::regime;
use crate::source::SourceState;
use crate::source::host::net::LinkLayer;
use crate::util::format::{escape_control_characters, format_byte_rate, format_count, format_duration, format_number};

/// The start column of the `detail` text of a row and of its advice line.
const DETAIL_COLUMN: usize = 27;
/// The column at which the output of a failed command canary starts.
const COMMAND_OUTPUT_COLUMN: usize = DETAIL_COLUMN + 2;

/// The status of one checked item, printed in the first column of its row.
#[derive(Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
enum CheckRowResult {
    Ok,
    #[strum(to_string = "-")]
    Absent,
    Note,
    #[strum(to_string = "FAIL")]
    Fail,
}

/// The text of the report, with ANSI colours. Rows appear in the order in which they are added.
#[derive(Default)]
pub struct CheckReport {
    text: String,
    has_failure: bool,
}

impl CheckReport {
    /// Returns the text of the report.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Returns `true` if any row has `CheckRowResult::Fail`.
    pub fn has_failure(&self) -> bool {
        self.has_failure
    }

    /// Starts the `configuration` section with the effective values of the main configuration keys.
    pub fn add_configuration(&mut self, origin: &ConfigOrigin, config: &Config, snapshot: &Snapshot) {
        self.add_heading("configuration");
        for (key, value) in [
            ("file", format_optional_path(origin.file.as_deref())),
            ("listen", config.listen.clone()),
            ("state_dir", format_optional_path(config.state_dir.as_deref())),
            ("floor_per_core", format_byte_rate(snapshot.get_floor_per_core(&config.get_output_settings()))),
            ("max_devices", config.max_devices.to_string()),
            ("lustre.max_targets", config.max_targets.to_string()),
            ("lustre.job_stats", config.reads_job_stats.to_string()),
            ("jobs.top", config.top_job_count.to_string()),
            ("audit.profile", if config.audit_profile.is_some() { "valid" } else { "none" }.into()),
        ] {
            self.add_row(CheckRowResult::Ok, key, &value);
        }
    }

    /// Adds the row for `web_config_file`, which enables `security_features`.
    pub fn add_web_config(&mut self, config: &Config, security_features: &[&str]) {
        let path = format_optional_path(config.web_config_file.as_deref());
        if security_features.is_empty() {
            self.add_row(CheckRowResult::Note, "web_config_file", &format!("{path}: no TLS and no passwords"));
        } else {
            self.add_row(CheckRowResult::Ok, "web_config_file", &format!("{path}: {}", security_features.join(", ")));
        }
    }

    /// Adds the row for a kernel that does not enforce the sandbox.
    pub fn add_sandbox_warning(&mut self, warning: &str) {
        self.add_row(CheckRowResult::Note, "confinement", warning);
    }

    /// Adds a row for each entry of `[limits]`, with a note if `snapshot` has no resource of that name. Also
    /// adds a note for each physical link whose speed neither the driver nor `[limits]` gives.
    pub fn add_limits(&mut self, config: &Config, snapshot: &Snapshot) {
        for (name, limit) in &config.limits {
            let mut values = Vec::new();
            values.extend(limit.iops.map(|iops| format!("{} operations/s", format_number(iops))));
            values.extend(limit.bandwidth.map(format_byte_rate));
            values.extend(limit.latency.map(format_duration));
            let key = format!("limits.{name}");
            if regime::iter_resource_names(&snapshot.sample).any(|resource_name| resource_name == name) {
                self.add_row(CheckRowResult::Ok, &key, &values.join(", "));
            } else {
                self.add_row(CheckRowResult::Note, &key, &values.join(", "));
                self.add_advice("No disk, link, target or NFS mount in use on this node has this name.");
            }
        }
        self.add_links_without_speed(config, snapshot);
    }

    fn add_links_without_speed(&mut self, config: &Config, snapshot: &Snapshot) {
        let interfaces = snapshot.sample.net.get().into_iter().flat_map(|net| net.iter());
        let rdma_ports = snapshot.sample.infiniband.get().into_iter().flat_map(|ports| ports.iter());
        for (name, link) in interfaces.chain(rdma_ports) {
            let has_limit = config.limits.get(&**name).is_some_and(|limit| limit.bandwidth.is_some());
            if link.attributes.layer == LinkLayer::Physical && link.attributes.speed.is_none() && !has_limit {
                self.add_row(CheckRowResult::Note, &format!("limits.{name}"), "the driver reports no link speed");
                self.add_advice(
                    "Set this link's `bandwidth` under [limits]. Without it, the link is never reported as full.",
                );
            }
        }
    }

    /// Adds the row for the service's `uid`. `config_error` is the error from loading the configuration as that user.
    pub fn add_service_user(&mut self, uid: u32, config_error: Option<ConfigError>) {
        match config_error {
            Some(error) => {
                self.add_row(CheckRowResult::Fail, "user", &format!("uid {uid}: {error}"));
                self.add_advice("Grant the service user read permission on the configuration file.");
            }
            None => self.add_row(CheckRowResult::Ok, "user", &format!("probes run as the service's uid {uid}")),
        }
    }

    /// Adds the `sources` section.
    pub fn add_sources(&mut self, snapshot: &Snapshot) {
        self.add_heading("sources");
        for (name, health) in snapshot.iter_source_health() {
            match health.error.as_deref() {
                None => self.add_row(CheckRowResult::Ok, name, ""),
                Some(error) if error.state == SourceState::Absent => {
                    self.add_row(CheckRowResult::Absent, name, "not on this node");
                }
                Some(error) => {
                    let result = if error.state.is_unreadable() { CheckRowResult::Fail } else { CheckRowResult::Note };
                    self.add_row(result, name, &error.detail);
                    self.add_advice(error.advice);
                }
            }
            if let Some(bad_line) = health.latest_bad_line.as_deref() {
                let count = format_count(health.bad_line_count, "malformed line");
                let detail = format!("skipped {count}, the last in /{}: {}", bad_line.path, bad_line.excerpt);
                self.add_row(CheckRowResult::Note, name, &detail);
            }
        }
    }

    /// Adds the `canaries` section: the result in `snapshot` for each of `canaries`, and the mounts without a canary.
    pub fn add_canaries(&mut self, canaries: &[CanarySettings], snapshot: &Snapshot) {
        self.add_heading("canaries");
        if canaries.is_empty() {
            self.add_row(CheckRowResult::Absent, "none", "");
        }
        for canary in canaries {
            match snapshot.canaries.iter().find(|status| status.name == canary.name) {
                Some(status) => self.add_canary_result(canary, status, snapshot),
                None => {
                    let detail = format!("{} is memory-backed and is not probed", describe_canary_target(canary));
                    self.add_row(CheckRowResult::Absent, &canary.name, &detail);
                }
            }
        }
        for mount in snapshot.find_mounts_without_canary() {
            self.add_row(CheckRowResult::Note, &mount.point, &format!("no canary covers this {} mount", mount.fs_type));
            self.add_advice(
                "Add a [[canary]] with a `path` on this mount, to detect blocked I/O while the mount is idle.",
            );
        }
    }

    fn add_canary_result(&mut self, canary: &CanarySettings, status: &CanaryStatus, snapshot: &Snapshot) {
        let file_system = status.mount.as_ref().map(|mount| format!(" on {}", mount.fs_type)).unwrap_or_default();
        let detail = format!(
            "{}{file_system}, every {}: {}",
            describe_canary_target(canary),
            format_duration(canary.interval.as_secs_f64()),
            CanaryReport::from_snapshot(status, snapshot).summary
        );
        let Some(error_kind) = status.get_error_kind() else {
            return self.add_row(CheckRowResult::Ok, &canary.name, &detail);
        };
        self.add_row(CheckRowResult::Fail, &canary.name, &detail);
        match status.output.as_deref() {
            Some(output) => self.add_command_output(output),
            None => self.add_advice(error_kind.get_advice()),
        }
    }

    fn add_command_output(&mut self, output: &str) {
        self.add_advice(if output.trim().is_empty() {
            "The command printed no output."
        } else {
            "The command printed:"
        });
        for line in output.lines() {
            self.text += &format!("{:COMMAND_OUTPUT_COLUMN$}{}\n", "", escape_control_characters(line));
        }
    }

    fn add_heading(&mut self, title: &str) {
        if !self.text.is_empty() {
            self.text.push('\n');
        }
        self.text += &format!("{title}\n");
    }

    fn add_row(&mut self, result: CheckRowResult, name: &str, detail: &str) {
        self.has_failure |= result == CheckRowResult::Fail;
        let style = terminal::get_severity_style(match result {
            CheckRowResult::Ok => Severity::Ok,
            CheckRowResult::Absent => Severity::Neutral,
            CheckRowResult::Note => Severity::Warning,
            CheckRowResult::Fail => Severity::Error,
        });
        let name = escape_control_characters(name);
        let detail = escape_control_characters(detail);
        self.text += format!("  {style}{result:4}{style:#}  {name:18} {detail}").trim_end();
        self.text.push('\n');
    }

    /// Adds `advice` below the last row, unless `advice` is empty.
    fn add_advice(&mut self, advice: &str) {
        if !advice.is_empty() {
            self.text += &format!("{:DETAIL_COLUMN$}{advice}\n", "");
        }
    }
}

fn format_optional_path(path: Option<&Path>) -> String {
    path.map_or("none".into(), |path| path.display().to_string())
}

/// Returns the path that `canary` probes, or the name of its program. Arguments may contain credentials and are
/// omitted.
fn describe_canary_target(canary: &CanarySettings) -> String {
    match &canary.target {
        CanaryTarget::Directory(path) | CanaryTarget::File(path) | CanaryTarget::OstFiles(path) => {
            path.display().to_string()
        }
        CanaryTarget::Command { program, .. } => crate::workload::redact_program_name(program),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failed_row_sets_failure_and_aligns_escaped_command_output() {
        let mut report = CheckReport::default();
        report.add_row(CheckRowResult::Note, "a", "");
        assert!(!report.has_failure());
        report.add_row(CheckRowResult::Fail, "b\n", "exit 1");
        report.add_command_output("\x07denied");
        assert!(report.has_failure());
        let expected_lines = [
            "  note  a",
            "  FAIL  b\\n                exit 1",
            "                           The command printed:",
            "                             \\u{7}denied",
        ];
        let text = anstream::adapter::strip_str(report.as_str()).to_string();
        assert_eq!(Vec::from_iter(text.lines()), expected_lines);
    }
}
