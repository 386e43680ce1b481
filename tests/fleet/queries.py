#!/usr/bin/env python3
"""Tests that every dashboard query returns data from a Prometheus server, and that the panels show injected faults."""

import subprocess
import time
from pathlib import Path

import job_dashboard
from panels import DashboardSession, QueryResult, load_dashboard, run_dashboard_queries
from stack import PROJECT_DIRECTORY, MonitoringStack, TargetGroup, wait_until

SCALE_BY_PRESET = {"small": 1, "large": 0.05, "oss": 0.01}
SPEED = 5
NODE_COUNT = 20
# A job of the simulated fleet, its nodes, and the job that the simulator's `flood` command starts.
VICTIM_JOB_ID = "5001"
VICTIM_NODES = {"node0008", "node0009"}
FLOODING_JOB_ID = "9001"
# The job on the synthetic nodes, which has I/O counters for a local disk.
DISK_JOB_ID = "42"
# Gives the annotations a warning to show, because no injected fault causes one within the duration of the test.
WARNING_RULE_GROUP = """
  - name: test-warning
    interval: 3s
    rules:
      - alert: IoregimeTestWarning
        expr: up{instance="node0008"}
        labels: {severity: warning, fs: scratch}
"""


class StackWithWarning(MonitoringStack):
    """A stack whose rules also have `WARNING_RULE_GROUP`."""

    def write_config_files(self, targets: list[TargetGroup], webhook_address: str) -> None:
        """Write the packaged configuration, and append the group to its rules."""
        super().write_config_files(targets, webhook_address)
        with (self.directory / "ioregime.rules.yml").open("a") as rules_file:
            rules_file.write(WARNING_RULE_GROUP)


def write_tree(root: Path, uptime_seconds: float) -> None:
    """Write the `tools/mktree` preset that has the name of `root`, and add an NFS mount and a job with disk I/O."""
    options = ["--scale", str(SCALE_BY_PRESET[root.name]), "--uptime", str(uptime_seconds)]
    subprocess.run([PROJECT_DIRECTORY / "tools/mktree", *options, root.name, root], check=True)
    call_count = int(uptime_seconds * 10)
    byte_count = call_count * 4096
    (root / "proc/self/mountstats").write_text(
        "device filer:/home mounted on /home with fstype nfs4\n"
        "\tevents:\t1\n"
        f"\tbytes:\t0 0 0 0 {byte_count} 0 0 0\n"
        f"\txprt:\ttcp 1 0 1 0 0 {call_count} {call_count} 0 {call_count} 0\n"
        f"\tREAD: {call_count} {call_count} 0 0 {byte_count} 0 {call_count} {call_count}\n"
    )
    cgroup = root / f"sys/fs/cgroup/system.slice/slurmstepd.scope/job_{DISK_JOB_ID}"
    cgroup.mkdir(parents=True, exist_ok=True)
    (cgroup / "cpu.stat").write_text(f"usage_usec {int(uptime_seconds * 1e6)}\n")
    device_number = min(root.glob("sys/block/*/dev")).read_text().strip()
    (cgroup / "io.stat").write_text(f"{device_number} rbytes={byte_count} wbytes=0 rios={call_count} wios=0\n")


def update_trees(roots: list[Path], duration_seconds: float) -> None:
    """Rewrite the counters of `roots` about every 3 s, for at least `duration_seconds`."""
    deadline = time.monotonic() + duration_seconds
    while time.monotonic() < deadline:
        for root in roots:
            write_tree(root, time.monotonic())
        time.sleep(3)


def open_dashboard(stack: MonitoringStack, uid: str) -> DashboardSession:
    """Load the dashboard `uid` for the victim job, one of its nodes, and its file system."""
    selected_values = {"instance": min(VICTIM_NODES), "fs": "scratch", "jobid": VICTIM_JOB_ID}
    return DashboardSession(stack, load_dashboard(uid), selected_values)


def wait_for_stat(stack: MonitoringStack, uid: str, title: str, expected: float | str) -> None:
    """Wait until the headline figure `title` shows `expected`. A scrape can time out on a loaded machine."""
    wait_until(
        lambda: open_dashboard(stack, uid).fetch_stat(title) == expected,
        f"{title} on {uid} to show {expected}",
        timeout_seconds=30,
    )


def test_flood_names_victim_and_flooding_job(stack: MonitoringStack) -> None:
    """While scratch-OST0001 is flooded, the fleet and file system dashboards name the flooding job."""

    def is_flooding_job_named() -> bool:
        sessions = [open_dashboard(stack, uid) for uid in ("ioregime-fleet", "ioregime-file-system")]
        return all(FLOODING_JOB_ID in session.fetch_label_values("Top consumers", "jobid") for session in sessions)

    wait_until(is_flooding_job_named, f"job {FLOODING_JOB_ID} in the tables of top consumers", timeout_seconds=60)
    victims = open_dashboard(stack, "ioregime-fleet").fetch_label_values("Jobs that lost most", "jobid")
    assert VICTIM_JOB_ID in victims, f"expected {VICTIM_JOB_ID} among the jobs that lost most, got {victims}"


def test_headline_figures_show_dead_server(stack: MonitoringStack) -> None:
    """After the flood and the loss of oss1, the headline figures show that state."""
    wait_for_stat(stack, "ioregime-fleet", "Unreachable", 1)
    wait_for_stat(stack, "ioregime-node", "Current regime", "stalled")
    wait_for_stat(stack, "ioregime-job", "Outcome", "Held back")
    wait_for_stat(stack, "ioregime-job", "Nodes", len(VICTIM_NODES))


def test_job_dashboard_shows_past_flood(stack: MonitoringStack) -> None:
    """The job dashboard names the flooded target, the flooding job and the victim's nodes."""
    session = open_dashboard(stack, "ioregime-job")
    resources = session.fetch_label_values("CPUs lost by limiting resource", "resource")
    assert "scratch-OST0001" in resources, f"expected scratch-OST0001 among the limiting resources, got {resources}"
    consumers = session.fetch_label_values("Top consumers of those resources", "consumer")
    assert FLOODING_JOB_ID in consumers, f"expected {FLOODING_JOB_ID} among the consumers, got {consumers}"
    nodes = session.fetch_label_values("Regime by node", "instance")
    assert nodes == VICTIM_NODES, f"expected the nodes {VICTIM_NODES}, got {nodes}"


def run_synthetic_node_queries(stack: MonitoringStack) -> list[QueryResult]:
    """Run the dashboards of the nodes, the file system and the job that are not part of the simulated fleet."""
    selections = [("ioregime-node", {"instance": instance}) for instance in (*SCALE_BY_PRESET, "replay", "host")]
    selections += [("ioregime-file-system", {"fs": "lustre"}), ("ioregime-job", {"jobid": DISK_JOB_ID})]
    sessions = [DashboardSession(stack, load_dashboard(uid), selected_values) for uid, selected_values in selections]
    return [result for session in sessions for result in session.run_all_queries()]


def main() -> None:
    """Scrape simulated, synthetic, replayed and real nodes, inject two faults, and run every query."""
    with StackWithWarning(SPEED) as stack:
        roots = [stack.directory / preset for preset in SCALE_BY_PRESET]
        update_trees(roots, 0.1)
        simulator = stack.start_simulator(NODE_COUNT, sample_period="1s")
        recording_path = PROJECT_DIRECTORY / "recordings/lustre-client-faults.tar.zst"
        targets = [
            *simulator.targets,
            *(stack.start_daemon(root.name, "--root", root, config="[audit]\nprofile = 'sas'") for root in roots),
            stack.start_daemon("replay", "replay", recording_path, "--serve", "--speed", 2),
            stack.start_daemon("host", config=f"[[canary]]\nname = 'disk'\npath = '{stack.directory}'"),
        ]
        stack.start_servers(targets)
        update_trees(roots, 25)
        simulator.send_command("flood scratch-OST0001")
        update_trees(roots, 20)
        test_flood_names_victim_and_flooding_job(stack)
        # A table shows only the present, and the flood's consumer is no longer named once the clients are stalled.
        results = run_dashboard_queries(stack, {"instance": "oss0", "fs": "scratch"})
        simulator.send_command("kill oss1")
        update_trees(roots, 40)
        stall_alert = 'ALERTS{alertname="IoregimeServerStalled", alertstate="firing"} offset 5s'
        wait_until(lambda: stack.run_query(stall_alert), "IoregimeServerStalled to fire", timeout_seconds=60)

        test_headline_figures_show_dead_server(stack)
        test_job_dashboard_shows_past_flood(stack)
        results += run_dashboard_queries(stack, {"instance": min(VICTIM_NODES), "fs": "scratch"})
        results += run_synthetic_node_queries(stack)
        queries = {result.query for result in results}
        assert queries, "expected at least 1 query from run_dashboard_queries, got 0"
        empty_queries = queries - {result.query for result in results if result.has_data}
        assert not empty_queries, f"expected data for at least 1 instance, got none from the queries {empty_queries}"
        stack.assert_no_rule_failures()
        print(f"all {len(queries)} dashboard queries returned data")


if __name__ == "__main__":
    job_dashboard.main()
    main()
