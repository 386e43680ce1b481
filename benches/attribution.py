#!/usr/bin/env python3
"""Check lost CPU time, consumers and incidents with fio jobs in real cgroups on a modelled disk. Requires root.

lost-cpu     Each job does the same work without and with a flood. The difference of its run times is its true loss.
equal-jobs   50 equal jobs saturate the disk, and none may be named. A flooding job that joins them must be named.
incident     After a flood, a restart and ten quiet minutes, one incident must be listed and replay to the same verdicts.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from job_cgroups import JobCgroups
from nodes import (
    HTTP_OPENER,
    RigDisk,
    create_rig_disk,
    create_work_directory,
    print_table_header,
    print_table_row,
    reserve_address,
    run_json_command,
    wait_until_ready,
)

# A verdict of the status document or of `replay --json`.
Verdict = dict[str, Any]

DISK_OPTIONS = ("--preset", "raid", "--read-ms", 20, "--units", 8)
FLOOD_THREAD_COUNT = 48
FLOOD_JOB_ID = "9000"
LIGHT_JOB_ID = "9099"
# The approximate latency of the flooded disk, from which the work of a job is derived.
FLOODED_LATENCY_MS = 140
MAX_LOSS_ERROR_RATIO = 0.15
EQUAL_JOB_COUNT = 50
# Exceeds the period of 5 s at which the daemon reads the batch jobs.
JOB_READ_DELAY_SECONDS = 7
DISKSTATS_PERIOD_SECONDS = 0.01
DISKSTATS_LINE_LENGTH = 256
UNSATURATED_REGIMES = {"idle", "healthy", "latency", "unknown"}


class JobModel(NamedTuple):
    """A job whose threads each read 4 KiB and then sleep for `think_ms`. `cpus` is its cpuset, if it has one."""

    name: str
    thread_count: int
    cpus: str | None
    think_ms: int


JOB_MODELS = (
    JobModel("1 thread on 1 CPU, sleeps 20 ms", 1, "0", 20),
    JobModel("1 thread on 2 CPUs, sleeps 20 ms", 1, "0-1", 20),
    JobModel("1 thread on 2 CPUs, sleeps 100 ms", 1, "0-1", 100),
    JobModel("2 threads on 2 CPUs, sleep 5 ms", 2, "0-1", 5),
    JobModel("4 threads without a cpuset, sleep 60 ms", 4, None, 60),
)


@contextmanager
def mirror_diskstats(disk: RigDisk, path: Path) -> Iterator[None]:
    """Keep the line of `disk` from /proc/diskstats in the file `path`, which is overwritten in place."""
    stop_event = threading.Event()
    with path.open("wb") as mirror_file:

        def copy_line() -> None:
            lines = Path("/proc/diskstats").read_text().splitlines()
            (line,) = (line for line in lines if f" {disk.device.name} " in line)
            os.pwrite(mirror_file.fileno(), f"{line:{DISKSTATS_LINE_LENGTH}}\n".encode(), 0)

        def copy_line_periodically() -> None:
            while not stop_event.wait(DISKSTATS_PERIOD_SECONDS):
                copy_line()

        copy_line()
        copy_thread = threading.Thread(target=copy_line_periodically)
        copy_thread.start()
        try:
            yield
        finally:
            stop_event.set()
            copy_thread.join()


class LiveNode(ExitStack):
    """A modelled disk, the cgroups of jobs, and a daemon that sees no other disk. The context's exit removes them."""

    def __init__(self, program: Path) -> None:
        super().__init__()
        self.program = program.resolve()
        self.address = reserve_address()

    def create_resources(self) -> None:
        """Create the disk and the cgroups, and start the daemon."""
        self.directory = self.enter_context(create_work_directory())
        # The default canary would probe the disk of the state directory.
        (self.directory / "config.toml").write_text(f'listen = "{self.address}"\ncanary = []\n')
        self.disk = self.enter_context(create_rig_disk(*DISK_OPTIONS))
        self.enter_context(mirror_diskstats(self.disk, self.directory / "diskstats"))
        self.cgroups = self.enter_context(JobCgroups())
        self.cgroups.create_scheduler(self.disk.device)
        self.start_daemon()

    def spawn_process(self, argv: list[str]) -> subprocess.Popen[bytes]:
        """Start `argv` with a pipe as its stdout. The process is killed when the context exits."""
        process = self.enter_context(subprocess.Popen(argv, stdout=subprocess.PIPE))
        self.callback(process.kill)
        return process

    def build_command(self, *arguments: str) -> list[str]:
        """Return the command line of ioregime with `arguments`, for this node's daemon."""
        options = [f"--config={self.directory}/config.toml", f"--state-dir={self.directory}/state"]
        return [str(self.program), *arguments, *options]

    def start_daemon(self) -> None:
        """Start the daemon in a mount namespace in which /proc/diskstats has only the modelled disk."""
        script = 'mount --bind "$0" /proc/diskstats && exec "$@"'
        prefix = ["unshare", "--mount", "sh", "-c", script, str(self.directory / "diskstats")]
        self.daemon = self.spawn_process([*prefix, *self.build_command("run", "--log.level=warn")])
        wait_until_ready(self.daemon, self.address)

    def start_job(self, job_id: str, thread_count: int, *options: str) -> subprocess.Popen[bytes]:
        """Start synchronous random reads in the cgroups of `job_id`, with the further fio `options`."""
        fio_command = [
            "fio", "--name=job", f"--filename={self.disk.mount_point}/rig-load", "--rw=randread", "--bs=4k",
            "--direct=1", "--thread", f"--numjobs={thread_count}", "--output-format=json", *options,
        ]  # fmt: skip
        return self.spawn_process(self.cgroups.build_job_command(job_id, fio_command))

    def start_flood(self) -> subprocess.Popen[bytes]:
        """Start the job that saturates the disk until it is killed."""
        self.cgroups.create_job(FLOOD_JOB_ID, cpus=None)
        return self.start_job(FLOOD_JOB_ID, FLOOD_THREAD_COUNT, "--time_based", "--runtime=3600")

    def fetch_text(self, path: str) -> str:
        """Return the daemon's response for `path`."""
        with HTTP_OPENER.open(f"http://{self.address}{path}", timeout=30) as response:
            return str(response.read().decode())

    def collect_verdicts(self, seconds: float) -> list[Verdict]:
        """Poll the daemon for `seconds`, and return its verdicts in time order."""
        verdicts_by_time = {}
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            verdict = json.loads(self.fetch_text("/api/v1/status"))
            verdicts_by_time[verdict["time_ms"]] = verdict
            time.sleep(0.3)
        return list(verdicts_by_time.values())

    def fetch_lost_seconds(self, job_id: str) -> float:
        """Return the CPU time that `job_id` has lost to saturated or stalled storage."""
        pattern = rf'^ioregime_batch_job_lost_cpu_seconds_total{{.*jobid="{job_id}".*regime="(\w+)".*}} (\S+)$'
        series = re.findall(pattern, self.fetch_text("/metrics"), re.MULTILINE)
        return sum(float(value) for regime, value in series if regime not in UNSATURATED_REGIMES)


def run_jobs(node: LiveNode, job_ids: list[str], flood_seconds: int) -> list[float]:
    """Run all `JOB_MODELS` at once, and return the sum of the run times of the threads of each, in seconds."""
    processes = []
    for job_id, model in zip(job_ids, JOB_MODELS, strict=True):
        request_count = flood_seconds * 1000 // (FLOODED_LATENCY_MS + model.think_ms)
        options = [f"--io_size={4 * request_count}k", f"--thinktime={model.think_ms}ms"]
        processes.append(node.start_job(job_id, model.thread_count, *options))
    reports = [json.loads(process.communicate()[0]) for process in processes]
    return [sum(thread["job_runtime"] for thread in report["jobs"]) / 1000 for report in reports]


def check_lost_cpu_time(node: LiveNode, arguments: argparse.Namespace) -> bool:
    """Print each job's true and reported loss, and return whether all errors are within `MAX_LOSS_ERROR_RATIO`."""
    job_ids = [str(9001 + index) for index in range(len(JOB_MODELS))]
    for job_id, model in zip(job_ids, JOB_MODELS, strict=True):
        node.cgroups.create_job(job_id, model.cpus)
    unloaded_times = run_jobs(node, job_ids, arguments.flood_seconds)
    time.sleep(JOB_READ_DELAY_SECONDS)
    initial_losses = [node.fetch_lost_seconds(job_id) for job_id in job_ids]
    initial_pressures = [node.cgroups.read_pressure_seconds(job_id) for job_id in job_ids]
    flood = node.start_flood()
    flooded_times = run_jobs(node, job_ids, arguments.flood_seconds)
    flood.kill()
    time.sleep(JOB_READ_DELAY_SECONDS)

    print_table_header("job", "true loss", "I/O pressure", "reported loss", "error")
    error_ratios = []
    for index, (job_id, model) in enumerate(zip(job_ids, JOB_MODELS, strict=True)):
        true_seconds = flooded_times[index] - unloaded_times[index]
        pressure_seconds = node.cgroups.read_pressure_seconds(job_id) - initial_pressures[index]
        reported_seconds = node.fetch_lost_seconds(job_id) - initial_losses[index]
        error_ratios.append(reported_seconds / true_seconds - 1)
        durations = [f"{seconds:.0f} s" for seconds in (true_seconds, pressure_seconds, reported_seconds)]
        print_table_row(model.name, *durations, f"{error_ratios[-1]:+.0%}")
    return all(abs(ratio) <= MAX_LOSS_ERROR_RATIO for ratio in error_ratios)


def list_consumer_names(verdicts: list[Verdict]) -> list[str]:
    """Return the distinct consumers that `verdicts` name."""
    return sorted({consumer["name"] for verdict in verdicts for consumer in verdict["top_consumers"]})


def learn_baseline(node: LiveNode) -> None:
    """Start a job with a light load, and wait until the daemon knows the latency of the unloaded disk."""
    node.cgroups.create_job(LIGHT_JOB_ID, cpus="0")
    node.start_job(LIGHT_JOB_ID, 1, "--thinktime=50ms", "--time_based", "--runtime=3600")
    time.sleep(20)


def check_equal_jobs(node: LiveNode, _: argparse.Namespace) -> bool:
    """Return whether the equal jobs saturate the disk without being named, and a flood among them is named."""
    learn_baseline(node)
    for job_id in map(str, range(9100, 9100 + EQUAL_JOB_COUNT)):
        node.cgroups.create_job(job_id, cpus=None)
        node.start_job(job_id, 1, "--time_based", "--runtime=3600")
    verdicts = node.collect_verdicts(40)
    saturated_count = sum(verdict["cause"] == "own_load" for verdict in verdicts)
    names = list_consumer_names(verdicts)
    node.start_flood()
    flood_names = list_consumer_names(node.collect_verdicts(15))
    print(f"{saturated_count} saturated verdicts name {names}; with a flooding job, they name {flood_names}")
    return saturated_count >= len(verdicts) / 2 and not names and flood_names == [FLOOD_JOB_ID]


def get_diagnosis(verdict: Verdict) -> list[object]:
    """Return the fields of `verdict` that are not moving averages."""
    return [*(verdict[key] for key in ("regime", "cause", "resource", "confidence")), list_consumer_names([verdict])]


def check_incident(node: LiveNode, arguments: argparse.Namespace) -> bool:
    """Return whether a flood is one incident after a restart, and its recording gives the daemon's verdicts."""
    learn_baseline(node)
    flood = node.start_flood()
    verdicts = node.collect_verdicts(40)
    flood.kill()
    verdicts += node.collect_verdicts(25)
    node.daemon.terminate()
    node.daemon.wait()
    node.start_daemon()
    print(f"the daemon has restarted; the disk is quiet for {arguments.quiet_seconds} s", flush=True)
    time.sleep(arguments.quiet_seconds)
    subprocess.run(node.build_command("incidents"), check=True)
    incidents = run_json_command(*node.build_command("incidents", "--json"))["incidents"]
    if len(incidents) != 1:
        return False
    (incident,) = incidents
    replay_output = subprocess.check_output(node.build_command("replay", "--json", incident["recording"]))
    replayed = {verdict["time_ms"]: get_diagnosis(verdict) for verdict in map(json.loads, replay_output.splitlines())}
    compared = [verdict for verdict in verdicts if incident["start_ms"] <= verdict["time_ms"] <= incident["end_ms"]]
    equal_count = sum(replayed.get(verdict["time_ms"]) == get_diagnosis(verdict) for verdict in compared)
    print(f"{equal_count} of {len(compared)} verdicts of the incident replay to the same diagnosis")
    return 0 < equal_count == len(compared) and list_consumer_names([incident]) == [FLOOD_JOB_ID]


CHECKS = {"lost-cpu": check_lost_cpu_time, "equal-jobs": check_equal_jobs, "incident": check_incident}


def main() -> int:
    """Run the checks, each with a new disk and daemon, and return 1 if one fails."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--check", choices=CHECKS, action="append", help="run only this check (default all)")
    parser.add_argument("--flood-seconds", type=int, default=100, help="run time of a job in lost-cpu (default 100)")
    parser.add_argument("--quiet-seconds", type=int, default=600, help="quiet time in incident (default 600)")
    parser.add_argument("program", type=Path, help="path of a build of ioregime")
    arguments = parser.parse_args()
    exit_status = 0
    for name in arguments.check or CHECKS:
        with LiveNode(arguments.program) as node:
            node.create_resources()
            has_passed = CHECKS[name](node, arguments)
        print(f"{name}: {'passed' if has_passed else 'FAILED'}", flush=True)
        exit_status |= not has_passed
    return exit_status


if __name__ == "__main__":
    sys.exit(main())
