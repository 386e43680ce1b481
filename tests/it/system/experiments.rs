//! Runs `qualify` and `sweep` on modelled disks, whose limits are known.

use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;

use super::mounts::{MountGuard, mount_file_system};
use super::rig::RigDisk;
use crate::experiments::{
    create_experiment_command, get_number, get_rendezvous_path, run_experiment, start_experiment, wait_for_test_file,
};
use crate::support::*;

/// The bandwidth limit of the `raid` preset.
const RAID_BYTES_PER_SECOND: f64 = 40e6;

/// Returns whether the disk of `rig` contains only the entries that `tools/rig` creates.
fn is_cleaned_up(rig: &RigDisk) -> bool {
    list_file_names(rig.mount_point.as_ref()) == ["lost+found", "rig-load"]
}

/// Mounts a new ext4 image in `parent` at `mount_point`, through a loop device without direct I/O.
fn mount_image(parent: &Path, mount_point: &Path) -> MountGuard {
    let image_path = parent.join("image");
    std::fs::File::create(&image_path).unwrap().set_len(256 << 20).unwrap();
    run_checked_command(
        Command::new("mkfs.ext4").args(["-q", "-E", "lazy_itable_init=0,lazy_journal_init=0"]).arg(&image_path),
    );
    run_checked_command(Command::new("mount").args(["-o", "loop"]).arg(&image_path).arg(mount_point));
    MountGuard(mount_point.into())
}

#[test]
#[ignore = "needs root and loop devices"]
fn qualify_on_three_nodes_divides_bandwidth_of_limited_disk() {
    let rig = RigDisk::with_options("--preset raid --size-mb 1024");
    let nodes = [0, 1, 2]
        .map(|_| start_experiment("qualify --nodes 3 --streams 2 --size 20m --json", rig.mount_point.as_ref()));
    let outputs = nodes.map(|node| node.wait_for_output(90));
    assert!(
        outputs.iter().all(|output| output.code == 1),
        "expected exit code 1 on all nodes, got (code, stderr): {:#?}",
        outputs.map(|output| (output.code, output.stderr))
    );
    assert!(is_cleaned_up(&rig));
    for (row, node_count) in outputs[0].parse_json()["rows"].as_array().unwrap().iter().zip([1.0, 2.0, 3.0]) {
        for direction in ["write", "read"] {
            let total_rate = get_number(&row[direction], "bytes_per_second_per_core") * 2.0 * node_count;
            let ratio = total_rate / RAID_BYTES_PER_SECOND;
            assert!(
                (0.8..1.1).contains(&ratio),
                "{direction} rate on {node_count} nodes is {ratio} times RAID_BYTES_PER_SECOND, expected 0.8 to 1.1"
            );
        }
    }
}

#[test]
#[ignore = "needs root and loop devices"]
fn rendezvous_on_saturated_disk_has_no_heartbeat_timeout() {
    let rig = RigDisk::with_options("--preset raid --mbps 12");
    let arguments = "qualify --nodes 2 --streams 4 --size 12m --timeout 6";
    for node in [0, 1].map(|_| start_experiment(arguments, rig.mount_point.as_ref())) {
        let output = node.wait_for_output(90);
        assert_eq!(output.code, 1, "exit code of qualify; stderr: {}", output.stderr);
    }
}

#[test]
#[ignore = "needs root and loop devices"]
fn rendezvous_with_killed_node_reports_its_pid_and_removes_files() {
    let rig = RigDisk::new_raid();
    let start_node = || start_experiment("qualify --nodes 3 --timeout 6", rig.mount_point.as_ref());
    for (killed_index, is_worker_killed, expected_message) in
        [(0, true, "timed out: no heartbeat"), (2, true, "timed out: no heartbeat"), (1, false, "has exited")]
    {
        let mut nodes = vec![start_node()];
        wait_until("the leader creates the rendezvous directory", 10, || !is_cleaned_up(&rig));
        nodes.extend([start_node(), start_node()]);
        wait_for_test_file(rig.mount_point.as_ref());
        let killed_node = nodes.remove(killed_index);
        let command_pid = killed_node.get_pid();
        let worker_pid = killed_node.get_worker_pid();
        send_signal(command_pid, Signal::STOP);
        if is_worker_killed {
            send_signal(worker_pid, Signal::KILL);
        }
        drop(killed_node);
        for node in nodes {
            node.wait_for_output(60).assert_fatal_error(&format!("(pid {command_pid}) {expected_message}"));
        }
        assert!(is_cleaned_up(&rig));
    }
}

#[test]
#[ignore = "needs root and loop devices"]
fn qualify_on_paused_disk_reports_timeout_and_cleans_up_after_resume() {
    let rig = RigDisk::new_raid();
    let qualify = start_experiment("qualify --timeout 5", rig.mount_point.as_ref());
    wait_for_test_file(rig.mount_point.as_ref());
    rig.run_command("pause a");
    qualify.wait_for_output(20).assert_fatal_error("timed out after");
    rig.run_command("resume a");
    wait_until("the worker removes its directory", 30, || is_cleaned_up(&rig));
}

#[test]
#[ignore = "needs root and loop devices"]
fn qualify_with_fsync_longer_than_timeout_continues_and_detects_changed_data() {
    const OFFSET: u64 = 12345;
    let rig = RigDisk::with_options("--preset raid --mbps 8");
    let qualify = start_experiment("qualify --streams 1 --size 64m --timeout 4", rig.mount_point.as_ref());
    let file =
        std::fs::File::options().read(true).write(true).open(wait_for_test_file(rig.mount_point.as_ref())).unwrap();
    let mut buffer = [0; 8];
    wait_until("the stream writes past the offset", 10, || {
        file.read_exact_at(&mut buffer, OFFSET).is_ok() && buffer != [0; 8]
    });
    file.write_all_at(b"changed", OFFSET).unwrap();
    qualify.wait_for_output(40).assert_fatal_error("data mismatch");
}

#[test]
#[ignore = "needs root"]
fn overlay_on_tmpfs_is_rejected_as_memory_backed() {
    let directory = create_temp_dir();
    let _tmpfs_guard = mount_file_system("-t tmpfs", directory.path());
    let [lower, upper, work, merged] = ["lower", "upper", "work", "merged"].map(|name| directory.path().join(name));
    [&lower, &upper, &work].iter().for_each(|path| std::fs::create_dir(path).unwrap());
    let layers = format!("lowerdir={},upperdir={},workdir={}", lower.display(), upper.display(), work.display());
    let _overlay_guard = mount_file_system(&format!("-t overlay -o {layers}"), &merged);
    run_checked_command(&mut Command::new("sync"));
    for arguments in ["qualify --size 128m", "sweep --jobs 8 --buffer 1m --mode direct --seconds 1"] {
        run_experiment(arguments, &merged).assert_fatal_error("would measure only memory");
    }
}

#[test]
#[ignore = "needs root and loop devices"]
fn sweep_on_raid_model_reproduces_liverpool_results() {
    let rig = RigDisk::new_raid();
    let report =
        run_experiment("sweep --jobs 1,48 --buffer 4k,64k --seconds 4 --json", rig.mount_point.as_ref()).parse_json();
    let points = report["points"].as_array().unwrap();
    let [one_job, many_jobs, one_job_large_buffer, _, one_job_staged, many_jobs_staged, ..] = &points[..] else {
        panic!("expected at least 6 points in {report}")
    };
    let compute_ratio = |point: &Value, reference: &Value, key| get_number(point, key) / get_number(reference, key);
    assert_eq!([&one_job["regime"], &many_jobs["regime"]], ["latency", "iops"], "regimes at 1 and 48 jobs in {report}");
    assert!(compute_ratio(many_jobs, one_job, "efficiency") < 0.25);
    assert!(compute_ratio(one_job_large_buffer, one_job, "bytes_per_second") > 8.0);
    assert!(compute_ratio(one_job_large_buffer, one_job, "efficiency") < 1.1);
    assert!(compute_ratio(one_job_staged, one_job, "efficiency") > 2.0);
    assert!(compute_ratio(many_jobs_staged, many_jobs, "events_per_second") > 2.0);
    assert_eq!(report["conclusion"]["staging_wins"], true);
    assert!(is_cleaned_up(&rig));
}

#[test]
#[ignore = "needs root"]
fn rendezvous_directory_of_another_user_is_skipped_unmodified() {
    let directory = create_disk_backed_dir();
    let other_user_path = get_rendezvous_path(directory.path(), 0);
    write_file(other_user_path.join("ioregime-leader"), "unrelated");
    std::os::unix::fs::chown(&other_user_path, Some(12345), None).unwrap();
    let arguments = "qualify --nodes 2 --streams 1 --size 2m --floor 1KiB";
    for node in [0, 1].map(|_| start_experiment(arguments, directory.path())) {
        let output = node.wait_for_output(60);
        assert_eq!(output.code, 0, "exit code of qualify; stderr: {}", output.stderr);
        assert_contains(&output.stderr, "uid 12345");
    }
    assert_eq!(list_file_names(&other_user_path), ["ioregime-leader"]);
}

#[test]
#[ignore = "needs root and loop devices"]
fn default_qualify_with_slow_commits_reaches_bandwidth_limit() {
    // An fsync issues several sequential writes of 300 ms each, so a pass has a fixed overhead of about 1 s.
    let rig = RigDisk::with_options("--preset raid --write-ms 300 --units 128 --mbps 6 --size-mb 2048");
    let report = run_experiment("qualify --streams 4 --json", rig.mount_point.as_ref()).parse_json();
    assert!(
        get_number(&report["write"], "bytes_per_second") > 0.94 * 6e6,
        "expected write.bytes_per_second above 94% of 6 MB/s in {report}"
    );
}

#[test]
#[ignore = "needs root and loop devices"]
fn loop_image_on_tmpfs_is_rejected_as_storage_and_as_scratch() {
    let tmpfs_directory = create_temp_dir();
    let mount_point = create_temp_dir();
    let disk_directory = create_disk_backed_dir();
    let _tmpfs_guard = mount_file_system("-t tmpfs", tmpfs_directory.path());
    let _image_guard = mount_image(tmpfs_directory.path(), mount_point.path());
    let sweep_arguments = "sweep --jobs 1 --buffer 4k --file-size 1m --seconds 0.5";
    for arguments in ["qualify --size 16m", sweep_arguments] {
        run_experiment(arguments, mount_point.path()).assert_fatal_error("which is memory");
    }
    let mut command = create_experiment_command(sweep_arguments, disk_directory.path());
    run_command(command.arg("--scratch").arg(mount_point.path())).assert_fatal_error("which is memory");
}

#[test]
#[ignore = "needs root and loop devices"]
fn loop_image_on_limited_disk_reports_rate_of_disk() {
    let rig = RigDisk::new_raid();
    let mount_point = create_temp_dir();
    let _image_guard = mount_image(rig.mount_point.as_ref(), mount_point.path());
    let qualify_report = run_experiment("qualify --streams 2 --size 24m --json", mount_point.path()).parse_json();
    let sweep_arguments = "sweep --jobs 4 --buffer 64k --mode direct --seconds 2 --json";
    let sweep_report = run_experiment(sweep_arguments, mount_point.path()).parse_json();
    for result in [&qualify_report["write"], &qualify_report["read"], &sweep_report["points"][0]] {
        assert!(
            get_number(result, "bytes_per_second") < 1.1 * RAID_BYTES_PER_SECOND,
            "expected bytes_per_second below 1.1 times {RAID_BYTES_PER_SECOND} in {result}"
        );
    }
}
