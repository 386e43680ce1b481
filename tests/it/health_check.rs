//! Tests the conditions under which a node is drained: the scope of a stall, `status --fail-on` and the Slurm script.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use ioregime::regime::{Regime, ResourceScope};

use crate::support::*;

const MOUNT_TABLE: &str = "20 1 8:0 / / rw - ext4 /dev/sda rw\n31 20 0:51 / /home rw - nfs4 server:/home rw\n";

#[test]
fn stalled_disk_has_node_scope_only_if_known_to_be_local() {
    for (name, files, expected_scope) in [
        ("sdb", &[][..], ResourceScope::Node),
        ("loop0", &[("sys/block/loop0/loop/backing_file", "/var/app.sif")], ResourceScope::Node),
        ("loop0", &[("sys/block/loop0/loop/backing_file", "/home/app.sif")], ResourceScope::Shared),
        ("rbd0", &[], ResourceScope::Shared),
        ("nbd0", &[], ResourceScope::Shared),
        ("dm-0", &[], ResourceScope::Shared),
        ("nvme0n1", &[("sys/block/nvme0n1/device/transport", "rdma")], ResourceScope::Shared),
        (
            "sdb",
            &[("sys/class/iscsi_host/host3/netdev", ""), ("sys/block/sdb/device/scsi_disk/3:0:0:0/uevent", "")],
            ResourceScope::Shared,
        ),
    ] {
        let mut node = MockNode::with_files(files);
        node.root_fs.set_file("proc/self/mountinfo", MOUNT_TABLE);
        let stalled_line = format_diskstats_line(name, 1, 1, 3, 1).replacen("8 0", "250 0", 1);
        node.root_fs.set_file("proc/diskstats", format_diskstats_line("sda", 1, 1, 0, 1) + &stalled_line);
        node.advance_and_sample(6);
        assert_eq!(
            (node.get_verdict().regime, node.get_verdict().scope),
            (Regime::Stalled, expected_scope),
            "regime and scope of device {name} with files {files:?}"
        );
    }
}

#[test]
fn loop_device_with_ambiguous_backing_path_is_shared_during_shared_stall() {
    let format_stalled_line = |name| format_diskstats_line(name, 1, 1, 3, 1).replacen("8 0", "250 0", 1);
    let mut lustre_client = MockNode::new_lustre_client();
    lustre_client.replace_in_file(&["OST0001", "rpc_stats"], "read RPCs in flight:  0", "read RPCs in flight:  8");
    for (mut node, other_line) in
        [(lustre_client, String::new()), (MockNode::with_files(&[]), format_stalled_line("rbd0"))]
    {
        node.root_fs.set_file("proc/self/mountinfo", MOUNT_TABLE);
        node.root_fs.set_file("sys/block/loop0/loop/backing_file", "/images/app.sif");
        node.root_fs.set_file(
            "proc/diskstats",
            format_diskstats_line("sda", 1, 1, 0, 1) + &format_stalled_line("loop0") + &other_line,
        );
        assert_eq!(
            node.advance_and_scrape(20).sum_series("resource_info", &["regime=stalled", "scope=shared"]),
            Some(2.0)
        );
    }
}

#[test]
fn fail_on_with_for_flag_fails_only_after_min_duration() {
    let root_directory = create_temp_dir();
    write_file(root_directory.path().join("proc/diskstats"), &format_diskstats_line("sdb", 1, 1, 3, 1));
    let daemon =
        DaemonProcess::start_with_options("canary = []", |command| command.arg("--root").arg(root_directory.path()));
    daemon.wait_for_metric("regime", &["regime=stalled"], |stalled| stalled == 1.0);
    let create_status_command = |duration| {
        let mut command = create_command();
        command.args(["status", "--fail-on", "stalled", "--for", duration]);
        command
    };
    assert_eq!(run_command(create_status_command("1m").args(["--listen", &daemon.address])).code, 0);
    wait_until("`status --for 2s` exits with 1", 20, || {
        run_command(create_status_command("2s").args(["--listen", &daemon.address])).code == 1
    });
    // Without a daemon, `status` extends its 7 s sampling period until the stall has lasted the `--for` value, 6 s.
    assert_eq!(run_command(create_status_command("6s").arg("--root").arg(root_directory.path())).code, 1);
}

#[test]
fn status_of_unreachable_remote_daemon_exits_with_2() {
    // 127.0.0.2 is reachable but not assigned to an interface, so `status` treats the address as remote.
    // `listener` keeps the port bound, so that no other process can use the port.
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("127.0.0.2:{}", listener.local_addr().unwrap().port());
    run_command(create_command().args(["status", "--listen", &address]))
        .assert_fatal_error(&format!("cannot query the daemon at {address}"));
}

fn write_script(path: &Path, body: &str) {
    write_file(path, &format!("#!/bin/sh\n{body}\n"));
    std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o755)).unwrap();
}

/// Runs the health check script as slurmd does, with Slurm installed outside `PATH`. `status_script` mocks `ioregime`,
/// and `node_description` is the output of `scontrol show`. Returns the arguments of `scontrol update`, if any.
fn run_health_check(status_script: &str, node_description: &str) -> String {
    let install_prefix = create_temp_dir();
    let get_path = |name: &str| install_prefix.path().join(name);
    write_script(&get_path("mock/ioregime"), status_script);
    write_file(get_path("description"), node_description);
    write_script(
        &get_path("bin/scontrol"),
        r#"cd "${SLURM_CONF%/*}" && if [ "$1" = show ]; then cat description; else echo "$@" >update; fi"#,
    );
    // A copy of the shell mocks slurmd, because the script locates `scontrol` relative to its parent's executable.
    std::fs::create_dir(get_path("sbin")).unwrap();
    run_checked_command(Command::new("cp").arg("/bin/sh").arg(get_path("sbin/slurmd")));
    let mut slurmd = Command::new(get_path("sbin/slurmd"));
    slurmd.args(["-c", r#"env -i SLURMD_NODENAME=node1 PATH="$1:/usr/bin:/bin" "$0"; exit $?"#]);
    slurmd
        .arg(get_project_path("packaging/slurm/health-check"))
        .arg(get_path("mock"))
        .env("SLURM_CONF", get_path("slurm.conf"));
    run_checked_command(&mut slurmd);
    std::fs::read_to_string(get_path("update")).unwrap_or_default()
}

#[test]
fn health_check_script_drains_on_persistent_stall_and_preserves_operator_drain() {
    const IN_SERVICE: &str = "NodeName=node1\n   State=MIXED ThreadsPerCore=1\n";
    const DRAINED_BY_SCRIPT: &str =
        "   State=IDLE+DRAIN ThreadsPerCore=1\n   Reason=ioregime: local storage stalled [root@now]\n";
    const DRAINED_BY_OPERATOR: &str = "   State=IDLE+DRAIN ThreadsPerCore=1\n   Reason=replace DIMM [root@now]\n";
    // Shell scripts that mock `ioregime status`, one for each node state.
    const HEALTHY: &str = r#"echo '{"canaries":[{"name":"home","scope":"shared","success":false}]}'"#;
    const DISK_FAILED: &str = r#"echo '{"canaries":[{"name":"state","scope":"node","success":false}]}'"#;
    const BRIEF_STALL: &str = "case $* in *--for*) exit 0;; esac; exit 1";
    const LONG_STALL: &str = "echo 'node1: stalled on sda'; exit 1";
    let drain_arguments =
        "update nodename=node1 state=drain reason=ioregime: local storage stalled (node1: stalled on sda)\n";
    for (status_script, description, expected) in [
        (LONG_STALL, IN_SERVICE, drain_arguments),
        (BRIEF_STALL, IN_SERVICE, ""),
        (HEALTHY, IN_SERVICE, ""),
        (HEALTHY, DRAINED_BY_SCRIPT, "update nodename=node1 state=undrain\n"),
        (BRIEF_STALL, DRAINED_BY_SCRIPT, ""),
        (DISK_FAILED, DRAINED_BY_SCRIPT, ""),
        (LONG_STALL, DRAINED_BY_OPERATOR, ""),
        (HEALTHY, DRAINED_BY_OPERATOR, ""),
    ] {
        assert_eq!(
            run_health_check(status_script, description),
            expected,
            "scontrol update arguments for status_script {status_script:?} and description {description:?}"
        );
    }
}

#[test]
fn failed_canary_in_status_json_has_scope_directly_before_success() {
    let daemon = DaemonProcess::start_with_config("[[canary]]\nname = 'a'\npath = '{}/absent'\nread_only = true");
    daemon.wait_for_metric("canary_success", &["canary=a"], |success| success == 0.0);
    let scope =
        if daemon.scrape_metrics().sum_series("canary_local", &["canary=a"]) == Some(1.0) { "node" } else { "shared" };
    let json = run_checked_command(create_command().args(["status", "--json", "--listen", &daemon.address]));
    assert_contains(&json, &format!(r#""scope":"{scope}","success":false"#));
}
