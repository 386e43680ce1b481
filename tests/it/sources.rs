//! Tests the sources for locks, grant, cgroup limits and md arrays on real files, and the list of unprobed mounts.

use std::ops::ControlFlow;

use ioregime::monitor::Snapshot;
use ioregime::recording::replay_recording;

use crate::support::*;

fn replay_snapshots(recording_name: &str) -> Vec<Snapshot> {
    let bytes = std::fs::read(get_project_path(&format!("recordings/{recording_name}.tar.zst"))).unwrap();
    let mut snapshots = Vec::new();
    replay_recording(bytes.as_slice(), |snapshot| {
        snapshots.push(snapshot);
        ControlFlow::Continue(())
    })
    .unwrap();
    snapshots
}

#[test]
fn recorded_host_has_cgroup_at_its_limit_and_then_md_check() {
    let snapshots = replay_snapshots("host-cgroups-a");
    let get_sample =
        |unix_ms| &snapshots.iter().find(|snapshot| snapshot.sample.time.unix_ms >= unix_ms).unwrap().sample;

    let samples = [1_799_424_746_000, 1_799_424_766_000].map(get_sample);
    let [first, last] = samples.map(|sample| sample.io_limits.get().unwrap().iter().next().unwrap());
    assert_eq!(&*last.cgroup_path, "/sys/fs/cgroup/system.slice/slurmstepd.scope/job_4711");
    assert_eq!(last.max_operations_per_second.read, Some(30.0));
    let read_rate = (last.operations.read - first.operations.read) as f64 / (last.read_seconds - first.read_seconds);
    assert_eq!(read_rate.round(), 30.0);
    let (disk_name, _) = samples[1].disks.get().unwrap().find_disk_by_device_number(&last.device_number).unwrap();
    assert_eq!(&**disk_name, "vdb");

    for (unix_ms, expected_action) in [(1_799_424_766_000, None), (1_799_424_769_000, Some("check"))] {
        let array = get_sample(unix_ms).raid.get().unwrap().iter_arrays().next().unwrap();
        assert_eq!((&*array.name, array.sync_action), ("md0", expected_action));
        assert_eq!(array.members, ["vdc", "vdd"]);
    }
}

#[test]
fn recorded_lustre_client_has_blocking_callbacks_and_grant() {
    let snapshots = replay_snapshots("lustre-client-locks-a");
    let sample = &snapshots.iter().find(|snapshot| snapshot.sample.time.unix_ms >= 1_799_425_449_000).unwrap().sample;
    assert_eq!(sample.lustre_locks.get().unwrap().count_blocking_callbacks(), 2051);
    let ost =
        sample.lustre_targets.get().unwrap().targets.iter().find(|target| target.get_label() == "OST0000").unwrap();
    assert_eq!((ost.rpcs.get_sync_rpcs().count, ost.rpcs.count_size_requests()), (110, 48));
    assert!(ost.sum_gauges().grant_bytes.is_some_and(|bytes| bytes > 0));
}

#[test]
fn raid_action_has_series_only_while_it_runs() {
    let mut node = MockNode::with_files(&[]);
    for (action, expected) in [("idle", None), ("check", Some(1.0)), ("frozen", None)] {
        node.root_fs.set_file("sys/block/md0/md/sync_action", action);
        assert_eq!(node.advance_and_scrape(1).find_value("raid_sync_action", &["device=md0"]), expected);
    }
}

#[test]
fn mounts_without_canary_include_only_shared_writable_unmeasured_storage() {
    let mountinfo = "1 1 0:50 / /gpfs rw - gpfs fs1 rw\n\
                     2 1 0:51 / /cvmfs/a ro - fuse cvmfs2 ro,user_id=0,allow_other\n\
                     3 1 0:52 / /home/a/remote rw - fuse.sshfs host: rw,user_id=1000\n\
                     4 1 0:53 / /var/lib/lxcfs rw - fuse.lxcfs lxcfs rw,user_id=0,allow_other\n";
    let scrape = MockNode::with_files(&[("proc/self/mountinfo", mountinfo)]).advance_and_scrape(1);
    assert_eq!(scrape.get_value("mount_without_canary", &["fstype=gpfs"]), 1.0);
    assert_eq!(scrape.sum_series("mount_without_canary", &[]), Some(1.0));
}
