//! `ioregime check`: loads the configuration, reads each source and probes each canary once, and prints the results.

use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use super::sample_stream::SampleStream;
use super::{CommandOutcome, stdout};
use crate::canary::status::CanaryStatus;
use crate::canary::{CanarySet, CanarySettings};
use crate::config::{Config, ConfigError, ConfigFiles, ConfigOrigin};
use crate::http::web_config;
use crate::output::check_report::CheckReport;
use crate::service::ServiceMode;
use crate::sys::file_reader::{FileReader, STARTUP_TIMEOUT};
use crate::sys::sandbox::{self, SandboxProfile, UserIdentity};
use crate::util::format::escape_control_characters;

const PROBE_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Runs `ioregime check`. Returns `CheckFailed` if any row of the report is `FAIL`.
pub async fn run_check(origin: &ConfigOrigin, config: &Config, root_directory: &Path) -> Result<CommandOutcome> {
    let policy = sandbox::run_sandboxed(SandboxProfile::UserFiles, || {
        Ok(web_config::load_policy(config, &mut FileReader::with_timeout(STARTUP_TIMEOUT)))
    })??;
    let mut snapshot =
        SampleStream::start_sampling(config, root_directory, ServiceMode::ReadOnly)?.receive_sample().await.snapshot;
    let canaries = config.list_canaries();
    let service_user = config.find_service_user();
    snapshot.canaries = probe_canaries_once(&canaries, service_user.clone()).await;

    let mut report = CheckReport::default();
    report.add_configuration(origin, config, &snapshot);
    if let Some(policy) = policy {
        report.add_web_config(config, &policy.list_security_features());
    }
    if let Some(warning) = sandbox::get_sandbox_warning() {
        report.add_sandbox_warning(warning);
    }
    report.add_limits(config, &snapshot);
    if let Some(user) = &service_user {
        report.add_service_user(user.uid, find_config_error_as_user(user, origin)?);
    }
    report.add_sources(&snapshot);
    report.add_canaries(&canaries, &snapshot);

    let text = format_file_list(&config.files, origin) + report.as_str();
    let print_result = stdout::open_styled_writer().write_all(text.as_bytes());
    // `CheckFailed` takes precedence over a broken pipe error in `print_result`.
    if report.has_failure() {
        return Ok(CommandOutcome::CheckFailed);
    }
    print_result?;
    Ok(CommandOutcome::Success)
}

/// Returns the section that lists `files`. It is empty if there is only the main file, which `CheckReport` prints.
fn format_file_list(files: &ConfigFiles, origin: &ConfigOrigin) -> String {
    if files.merged_paths == origin.file.as_slice() && files.ignored_paths.is_empty() {
        return String::new();
    }
    let format_path = |path: &Path| escape_control_characters(&path.to_string_lossy());
    let mut text = String::from("files, in merge order\n");
    for (number, path) in (1..).zip(&files.merged_paths) {
        text += &format!("  {number:<4}  {}\n", format_path(path));
    }
    for path in &files.ignored_paths {
        text += &format!("  -     {} is ignored, because its name does not end in .toml\n", format_path(path));
    }
    text + "\n"
}

/// Runs one probe of each of `canaries` as `user`, without `per_ost`, and returns their statuses.
async fn probe_canaries_once(canaries: &[CanarySettings], user: Option<UserIdentity>) -> Vec<CanaryStatus> {
    let canary_set = CanarySet::new(user);
    // Command output may contain credentials, so it is captured only for a terminal, not for a pipe or file.
    let captures_output = io::stdout().is_terminal();
    canary_set.apply_settings(
        canaries.iter().map(|canary| CanarySettings { per_ost: false, captures_output, ..canary.clone() }).collect(),
    );
    while !canary_set.has_all_first_results() {
        tokio::time::sleep(PROBE_POLL_INTERVAL).await;
    }
    let statuses = canary_set.collect_statuses();
    canary_set.stop_canaries().await;
    statuses
}

/// Loads the system's configuration and web configuration as `user`, and returns the error, if any. Root can read
/// files whose permissions would prevent the service from starting.
fn find_config_error_as_user(user: &UserIdentity, origin: &ConfigOrigin) -> io::Result<Option<ConfigError>> {
    if !origin.is_system_default() {
        return Ok(None);
    }
    sandbox::run_sandboxed(SandboxProfile::UserFiles, || {
        user.apply_to_thread()?;
        let mut reader = FileReader::with_timeout(STARTUP_TIMEOUT);
        Ok(origin.load_config(&mut reader).and_then(|config| web_config::load_policy(&config, &mut reader)).err())
    })
}
