//! Tests `ioregime rules` as a command. `tests/fleet` evaluates the rules with Prometheus.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::{assert_contains, assert_matches_golden_file, create_command, run_checked_command, run_command};

#[test]
fn packaged_rules_equal_the_output_without_settings() {
    let rules = run_checked_command(create_command().arg("rules"));
    assert_matches_golden_file(&rules, "packaging/prometheus/ioregime.rules.yml");
}

#[test]
fn output_is_readable_by_prometheus_and_survives_invalid_settings() {
    let directory = tempfile::tempdir().unwrap();
    let [settings_path, rules_path] = ["rules.toml", "rules.yml"].map(|name| directory.path().join(name));
    let write_rules = |settings: &str| {
        fs::write(&settings_path, settings).unwrap();
        run_command(create_command().arg("rules").arg(&settings_path).arg("--output").arg(&rules_path))
    };
    assert_eq!(write_rules("drop_ratio = 0.31").code, 0);
    assert_eq!(write_rules("\u{feff}drop_ratio = 0.32\r\n").code, 0);
    write_rules("drop_ratio = 33").assert_fatal_error("rules.toml: drop_ratio: 33 is not below 1");
    assert_contains(&fs::read_to_string(&rules_path).unwrap(), "< 0.32 *");
    assert_eq!(fs::metadata(&rules_path).unwrap().permissions().mode() & 0o777, 0o644);
}

#[test]
fn output_replaces_other_rules_only_with_force() {
    let directory = tempfile::tempdir().unwrap();
    let rules_path = directory.path().join("rules.yml");
    fs::write(&rules_path, "groups: []").unwrap();
    run_command(create_command().args(["rules", "--output"]).arg(&rules_path)).assert_fatal_error("--force");
    assert_eq!(fs::read_to_string(&rules_path).unwrap(), "groups: []");
    run_checked_command(create_command().args(["rules", "--force", "--output"]).arg(&rules_path));
    assert_contains(&fs::read_to_string(&rules_path).unwrap(), "- alert: IoregimeTargetStalled");
}
