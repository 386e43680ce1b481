//! `ioregime audit`: compares the node with a profile, and prints the findings as a table or as JSON.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, bail};

use super::output_file::run_blocking_with_timeout;
use super::{CommandOutcome, arguments, stdout};
use crate::audit::{self, AuditFinding, AuditProfile};
use crate::config::{Config, SAS_PROFILE_NAME, load_audit_profile};
use crate::output::Severity;
use crate::output::terminal::{TextTable, TextTableRow, get_severity_style};
use crate::sys::file_reader::{FileReader, STARTUP_TIMEOUT};
use crate::sys::rootfs::LiveRootFs;
use crate::util::format::escape_control_characters;

const FIX_HEADER: &str = "# Run these commands as root, in this order. Each value is reset at the next mount; \
                          to make a value permanent, run lctl set_param -P on the MGS.";

/// Runs the audit on the files under `root_path`. Returns an error if no value differs but the audit is incomplete.
pub async fn run_audit(
    options: arguments::AuditArguments,
    config: &Config,
    root_path: &Path,
) -> Result<CommandOutcome> {
    let profile = select_profile(options.profile.as_deref(), config)?;
    let mut findings = collect_tunable_findings(root_path, profile.clone()).await?;
    if let Some(directory) = &options.dir {
        findings.extend(collect_layout_findings(root_path, &std::path::absolute(directory)?, &profile).await?);
    }

    let print_result = if options.json {
        let passed = !findings.is_empty() && findings.iter().all(|finding| finding.is_compliant);
        let report = serde_json::json!({ "passed": passed, "findings": findings, "fix": collect_fix_lines(&findings) });
        writeln!(stdout::open_raw_writer(), "{report}")
    } else {
        stdout::open_styled_writer().write_all(format_report(&findings).as_bytes())
    };
    // The result of the audit takes precedence over a write error, such as a closed pipe.
    if findings.iter().any(AuditFinding::is_mismatch) {
        return Ok(CommandOutcome::CheckFailed);
    }
    if let Some(unreadable) = findings.iter().find(|finding| !finding.is_compliant) {
        bail!("the audit is incomplete: {} could not be read", unreadable.parameter);
    }
    if findings.is_empty() {
        bail!("no audit rule applies: this node has no Lustre role for which the profile has rules");
    }
    print_result?;
    Ok(CommandOutcome::Success)
}

/// Returns the first available profile of: `--profile`, `config.audit_profile`, the built-in `sas` profile.
fn select_profile(name_or_path: Option<&str>, config: &Config) -> Result<AuditProfile> {
    if let (None, Some(profile)) = (name_or_path, &config.audit_profile) {
        return Ok(AuditProfile::clone(profile));
    }
    let mut file_reader = FileReader::with_timeout(STARTUP_TIMEOUT);
    Ok(load_audit_profile(name_or_path.unwrap_or(SAS_PROFILE_NAME), &mut file_reader)?)
}

async fn collect_tunable_findings(root_path: &Path, profile: AuditProfile) -> Result<Vec<AuditFinding>> {
    let mut root_fs = LiveRootFs::new(root_path);
    run_blocking_with_timeout(move || audit::audit_tunables(&mut root_fs, &profile))
        .await
        .with_context(|| format!("cannot read Lustre's tunables under {}", root_path.display()))
}

async fn collect_layout_findings(
    root_path: &Path,
    directory: &Path,
    profile: &AuditProfile,
) -> Result<Vec<AuditFinding>> {
    let mut root_fs = LiveRootFs::new(root_path);
    let owned_directory = directory.to_owned();
    let read_result = run_blocking_with_timeout(move || audit::read_layout(&mut root_fs, &owned_directory)).await;
    let layout = read_result.unwrap_or_else(|timeout_error| Err(timeout_error.into()));
    let findings = audit::audit_layout(directory, &layout, profile);
    if findings.is_empty() {
        bail!("--dir requires a [layout] table in the audit profile to check {}", directory.display());
    }
    Ok(findings)
}

/// Concatenates the fixes of all findings. Consecutive findings with the same fix contribute that fix once.
fn collect_fix_lines(findings: &[AuditFinding]) -> Vec<&String> {
    let mut fixes: Vec<_> = findings.iter().map(|finding| &finding.fix_lines).filter(|fix| !fix.is_empty()).collect();
    fixes.dedup();
    fixes.into_iter().flatten().collect()
}

fn format_report(findings: &[AuditFinding]) -> String {
    let titles = vec!["", "parameter", "expected", "actual", "where"];
    let rows = findings.iter().map(create_table_row).collect();
    let mut text = TextTable { text_column_count: titles.len(), styled_column_index: 0, titles, rows }.render_text();
    let fix_lines = collect_fix_lines(findings);
    if !fix_lines.is_empty() {
        text += &format!("\n{FIX_HEADER}\n");
        text.extend(fix_lines.iter().map(|line| format!("{line}\n")));
    }
    text
}

fn create_table_row(finding: &AuditFinding) -> TextTableRow {
    let (severity, label) = if finding.is_compliant {
        (Severity::Ok, "ok")
    } else if finding.is_mismatch() {
        (Severity::Error, "DIFFERS")
    } else {
        (Severity::Unknown, "UNREAD")
    };
    let actual = finding.actual.as_deref().unwrap_or("?");
    let cells = [label, &finding.parameter, &finding.expected, actual, &format_location(finding)];
    TextTableRow { style: get_severity_style(severity), cells: cells.map(escape_control_characters).to_vec() }
}

/// Formats the `where` column: the devices of `finding`, followed by the read error if there is one.
fn format_location(finding: &AuditFinding) -> String {
    let devices = match finding.device_count {
        0 | 1 => finding.example_device.clone(),
        count => format!("{count} devices, such as {}", finding.example_device),
    };
    match &finding.read_error {
        None => devices,
        Some(error) if devices.is_empty() => error.clone(),
        Some(error) => format!("{devices}: {error}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fix_shared_by_consecutive_findings_is_listed_once() {
        let fixes = [vec!["a".into()], Vec::new(), vec!["a".into()], vec!["b".into(), "c".into()]];
        let findings = fixes.map(|fix_lines| AuditFinding { fix_lines, ..AuditFinding::default() });
        assert_eq!(collect_fix_lines(&findings), ["a", "b", "c"]);
    }

    #[test]
    fn format_location_with_read_error_appends_error_to_devices() {
        let mut finding = AuditFinding { read_error: Some("denied".into()), ..AuditFinding::default() };
        assert_eq!(format_location(&finding), "denied");
        finding.device_count = 2;
        finding.example_device = "fs-OST0000".into();
        assert_eq!(format_location(&finding), "2 devices, such as fs-OST0000: denied");
    }
}
