//! Runs commands as root on a node whose daemon has a dedicated service user.

use std::os::unix::fs::{PermissionsExt, chown};

use tempfile::TempDir;

use crate::support::*;

const SERVICE_UID: u32 = 4321;

#[test]
#[ignore = "requires root"]
fn commands_run_as_root_probe_as_service_user() {
    let directory = TempDir::new_in("/var/tmp").unwrap();
    std::fs::set_permissions(&directory, std::fs::Permissions::from_mode(0o755)).unwrap();
    let get_path = |name: &str| directory.path().join(name);
    for name in ["state", "canary"] {
        std::fs::create_dir(get_path(name)).unwrap();
        chown(get_path(name), Some(SERVICE_UID), Some(SERVICE_UID)).unwrap();
    }
    write_file(get_path("config.toml"), &format!("[[canary]]\nname = 'a'\npath = {:?}", get_path("canary")));
    let run_as_root = |arguments: &[&str]| {
        run_command(
            create_command()
                .current_dir(&directory)
                .args(["--config", "config.toml", "--state-dir", "state"])
                .args(arguments),
        )
    };

    let check_output = run_as_root(&["check"]);
    assert_eq!(check_output.code, 0, "expected exit code 0 from `ioregime check`; stdout: {}", check_output.stdout);
    assert_eq!(run_as_root(&["status", "--json", "--root", "/"]).parse_json()["canaries"][0]["success"], true);
    assert_eq!(run_as_root(&["record", "out.tar.zst", "--seconds", "3"]).code, 0);
    assert!(!run_as_root(&["replay", "--json", "out.tar.zst"]).stdout.contains("Canary a fails"));

    chown(get_path("canary"), Some(0), Some(0)).unwrap();
    let check_output = run_as_root(&["check"]);
    assert_eq!(check_output.code, 1);
    assert_contains(&check_output.stdout, "is owned by uid 0 with mode 755, and probes run as uid 4321");
}
