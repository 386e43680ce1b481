//! Tests the series, such as `resource_info`, with which the alert rules identify a shared storage resource.

use ioregime::canary::status::CanaryStatus;
use ioregime::sys::mounts::Mount;

use super::*;
use crate::support::MockNode;

#[test]
fn stalled_ost_is_exported_with_file_system_and_server() {
    let mut simulation = NodeSimulation::with_osts(RAID, 40);
    simulation.get_queue_mut(33).set_load(SimulatedLoad::from_job_count(1));
    simulation.collect_verdicts(5);
    simulation.get_queue_mut(33).set_frozen(true);
    simulation.assert_regime_within(10, &[Regime::Stalled]);
    let labels = ["resource=fs-OST0021", "regime=stalled", "scope=shared", "fs=fs", "server=10.0.0.4@tcp"];
    let scrape = simulation.advance_and_scrape();
    assert_eq!(scrape.sum_series("resource_info", &labels), Some(1.0));
    assert_eq!(scrape.find_series("resource_info", &[]).len(), 1);
}

#[test]
fn disconnected_import_is_reported_unless_idle_or_deactivated() {
    for max_targets in [1, 32] {
        let mut node = MockNode::new_lustre_client();
        node.config.max_targets = max_targets;
        for (target, state) in [("OST0001", "IDLE"), ("OST0002", "DISCONN"), ("OST0003", "DISCONN")] {
            node.replace_in_file(&[target, "import"], "state: FULL", &format!("state: {state}"));
        }
        node.replace_in_file(&["OST0003", "import"], "import_flags: [", "import_flags: [ deactive,");
        let scrape = node.advance_and_scrape(2);
        let labels = ["kind=ost", "resource=lustre-OST0002", "fs=lustre"];
        assert_eq!(scrape.sum_series("lustre_import_lost", &labels), Some(1.0));
        assert_eq!(scrape.sum_series("lustre_import_lost", &[]), Some(1.0));
    }
}

#[test]
fn canary_on_shared_storage_is_exported_with_file_system_or_server() {
    let mut simulation = NodeSimulation::with_disk(RAID);
    for (fs_type, source) in [("lustre", "10.0.0.1@tcp:/scratch"), ("nfs4", "filer:/home"), ("xfs", "/dev/sda")] {
        let mount = Some(Mount { fs_type: fs_type.into(), source: source.into(), ..Mount::default() });
        simulation.inputs.canaries.push(CanaryStatus { name: fs_type.into(), mount, ..CanaryStatus::default() });
    }
    assert_eq!(
        simulation.advance_and_scrape().find_series("canary_storage_info", &[]),
        [
            (r#"canary_storage_info{canary="lustre",fs="scratch",server=""}"#, 1.0),
            (r#"canary_storage_info{canary="nfs4",fs="",server="filer"}"#, 1.0)
        ]
    );
}

#[test]
fn outstanding_rpcs_are_exported_while_other_rpcs_complete() {
    let mut node = MockNode::new_lustre_client();
    node.replace_in_file(&["OST0000", "import"], "inflight: 0", "inflight: 8");
    for read_count in 100..112 {
        let stats = format!("ost_read {read_count} samples [usecs] 1 1 {read_count} 1\n");
        *node.get_file_mut(&["/osc/", "OST0000", "/stats"]) = stats;
        assert_eq!(node.advance_and_scrape(1).sum_series("lustre_rpcs_outstanding", &["target=OST0000"]), Some(8.0));
    }
}

/// Returns the `mountstats` entry of a mount that has sent two RPCs to `server` and received one reply.
fn format_stalled_nfs_mount(server: &str) -> String {
    format!(
        "device {server}:/x mounted on /{server} with fstype nfs\n\txprt:\ttcp 1 0 1 0 1 2 1 0 1 0 2 0 0\n\
         \tREAD: 1 1 0 1 1 1 1 1\n"
    )
}

#[test]
fn series_count_of_stalled_nfs_mounts_is_bounded() {
    let mut node = MockNode::with_files(&[]);
    let mountstats: String = (0..100).map(|index| format_stalled_nfs_mount(&format!("s{index}"))).collect();
    node.root_fs.set_file("proc/self/mountstats", mountstats);
    let scrape = node.advance_and_scrape(40);
    assert_eq!(scrape.sum_series("resources", &["kind=nfs", "regime=stalled"]), Some(100.0));
    assert_eq!(scrape.sum_series("resource_regime", &[]), Some(32.0));
}
