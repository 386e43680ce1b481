//! Tests the stability of configuration keys and enum values: `ioregime check` rejects unknown names.

use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::{assert_matches_golden_file, read_fixture};
use crate::support::{assert_contains, create_command, create_temp_dir, run_command, write_file};

/// Creates a directory with an empty `proc/`, a self-signed `cert.pem` and its `key.pem`.
fn create_test_directory() -> TempDir {
    let directory = create_temp_dir();
    std::fs::create_dir(directory.path().join("proc")).unwrap();
    let certified_key = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    write_file(directory.path().join("cert.pem"), &certified_key.cert.pem());
    write_file(directory.path().join("key.pem"), &certified_key.signing_key.serialize_pem());
    directory
}

fn build_check_command(directory: &Path, config: &str) -> Command {
    let config_path = directory.join("config.toml");
    write_file(&config_path, &config.replace("@DIRECTORY@", directory.to_str().unwrap()));
    let mut command = create_command();
    command.arg("check").arg("--root").arg(directory).env("IOREGIME_CONFIG", config_path);
    command
}

/// Returns the report of `ioregime check`. The exit code is 1 for the empty `proc/`, and 2 for an invalid config.
#[track_caller]
fn run_check(command: &mut Command) -> String {
    let output = run_command(command);
    assert_eq!(output.code, 1, "exit status of check; output: {}{}", output.stdout, output.stderr);
    output.stdout
}

#[test]
fn check_with_all_keys_prints_expected_rows() {
    let directory = create_test_directory();
    write_file(directory.path().join("web.yml"), &read_fixture("all-keys-web.yml"));
    write_file(directory.path().join("profile.toml"), &read_fixture("all-keys-profile.toml"));
    let report = run_check(&mut build_check_command(directory.path(), &read_fixture("all-keys-config.toml")));

    // The `confinement` row depends on the kernel, and the `canaries` section on the file system.
    let mut rows = String::new();
    for line in report.lines().take_while(|line| *line != "canaries") {
        let is_row = line.starts_with("  ") && !line.starts_with("   ");
        let result_and_name: Vec<_> = line.split_whitespace().take(2).collect();
        if is_row && result_and_name[1] != "confinement" {
            rows += &format!("{}\n", result_and_name.join(" "));
        }
    }
    assert_matches_golden_file(&rows, "check-rows.txt");
}

#[test]
fn environment_variables_without_flag_set_their_keys() {
    let directory = create_test_directory();
    let mut command = build_check_command(directory.path(), "canary = []");
    command.env("IOREGIME_FLOOR_PER_CORE", "51MiB");
    command.env("IOREGIME_LUSTRE_MAX_TARGETS", "52");
    command.env("IOREGIME_JOBS_TOP", "53");
    let report = run_check(&mut command).split_whitespace().collect::<Vec<_>>().join(" ");
    for expected in ["floor_per_core 51 MiB/s", "lustre.max_targets 52", "jobs.top 53"] {
        assert_contains(&report, expected);
    }
}

#[test]
fn web_config_with_inline_pem_and_each_enum_value_loads() {
    let directory = create_test_directory();
    // A JSON string is also a YAML scalar.
    let quote_file = |name| serde_json::Value::from(std::fs::read_to_string(directory.path().join(name)).unwrap());
    let certificate = quote_file("cert.pem");
    let key = quote_file("key.pem");
    for settings in [
        "min_version: TLS10, client_auth_type: NoClientCert".to_owned(),
        "min_version: TLS11, client_auth_type: RequestClientCert".to_owned(),
        format!("min_version: TLS12, client_auth_type: VerifyClientCertIfGiven, client_ca: {certificate}"),
        format!("min_version: TLS13, client_auth_type: RequireAndVerifyClientCert, client_ca: {certificate}"),
    ] {
        let web_config = format!("tls_server_config: {{cert: {certificate}, key: {key}, {settings}}}");
        write_file(directory.path().join("web.yml"), &web_config);
        let config = "canary = []\nweb_config_file = \"@DIRECTORY@/web.yml\"";
        assert_contains(&run_check(&mut build_check_command(directory.path(), config)), "web_config_file");
    }
}
