"""Runs one daemon on a compute node that consists of a rig disk and of loads in Slurm's cgroups. Requires root.

The daemon's `--root` is a directory of symbolic links to the live kernel files of that disk and those cgroups, so
several nodes can run at once. `HOST_PATHS`, such as the blocked task count in `proc/stat`, remain those of the host.
"""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from stack import PROJECT_DIRECTORY, MonitoringStack, TargetGroup, wait_until

INSTANCE = "node17"
# The daemon's name for the rig disk. With the name of a loop device, it would not count the bytes of each job.
DISK_NAME = "sda"
# The names of the rig resources. That of a link is part of the names of network namespaces, which are host-wide.
RIG_DISK = "disk"
RIG_LINK = f"link{os.getpid()}"
# A load runs until its job ends. This limit applies only if the test is killed before its cleanup.
MAX_LOAD_SECONDS = 7200
# Limits the error of a rate over one sample to 2%.
DISKSTATS_PERIOD_SECONDS = 0.02
THREAD_LINK_PERIOD_SECONDS = 0.5
HOST_PATHS = [
    *(f"proc/{name}" for name in ("stat", "meminfo", "loadavg", "cpuinfo", "self", "net")),
    "sys/devices/system/cpu",
]

CGROUP_ROOT = Path("/sys/fs/cgroup")
HAS_CGROUP_V1 = (CGROUP_ROOT / "cpuacct").exists()
# The mount points under `CGROUP_ROOT` in which Slurm creates a job, and the path of a job without its ID.
JOB_HIERARCHIES = ["cpuacct", "cpuset", "blkio"] if HAS_CGROUP_V1 else [""]
JOB_PATH_PREFIX = "slurm/uid_0/job_" if HAS_CGROUP_V1 else "system.slice/slurmstepd.scope/job_"
THREAD_FILE_NAME = "tasks" if HAS_CGROUP_V1 else "cgroup.threads"
# The parent of the node's cgroups in each hierarchy. Its I/O pressure in the v2 hierarchy is that of the node.
NODE_CGROUP_NAME = f"ioregime_test_{os.getpid()}"
PRESSURE_CGROUP = CGROUP_ROOT / ("unified" if HAS_CGROUP_V1 else "") / NODE_CGROUP_NAME


def run_rig(arguments: str, cgroups: Iterable[Path] = ()) -> Any:
    """Run `tools/rig` with the space-separated `arguments` in `cgroups`, and return its parsed output."""
    environment = os.environ | {"RIG_DIR": f"/dev/shm/ioregime-fleet-rig-{os.getpid()}"}
    script = "".join(f"echo $$ >{cgroup}/cgroup.procs; " for cgroup in cgroups) + 'exec "$@"'
    command = ["sh", "-ec", script, "sh", str(PROJECT_DIRECTORY / "tools/rig"), *arguments.split()]
    return json.loads(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)


def list_job_cgroups(job_id: int) -> list[Path]:
    """Return the cgroup of the job `job_id` in each of `JOB_HIERARCHIES`."""
    return [CGROUP_ROOT / hierarchy / NODE_CGROUP_NAME / f"{JOB_PATH_PREFIX}{job_id}" for hierarchy in JOB_HIERARCHIES]


def remove_cgroup(path: Path) -> None:
    """Remove the cgroup `path` if it exists, and wait for its killed processes to exit if necessary."""

    def try_remove() -> bool:
        with contextlib.suppress(OSError):
            path.rmdir()
        return not path.exists()

    wait_until(try_remove, f"the removal of the cgroup {path}", timeout_seconds=30)


class RigNode:
    """The disk, the jobs and the root directory of one node. `stack` removes them. A process can have one node."""

    def __init__(self, stack: MonitoringStack, disk_options: str) -> None:
        self.stack = stack
        self.root = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm", prefix="ioregime-node.")))
        self.load_pids_by_job: dict[int, list[int]] = defaultdict(list)
        # The callbacks run in reverse order, so the loads are killed before their cgroups are removed.
        self.cgroup_cleanup = stack.enter_context(contextlib.ExitStack())
        stack.callback(run_rig, "down")
        self.device_directory = Path("/sys/block", Path(run_rig(f"disk {RIG_DISK} {disk_options}")["device"]).name)
        self.device_number = (self.device_directory / "dev").read_text().strip()

        for path in HOST_PATHS:
            self.create_link(path, Path("/", path))
        self.create_link(f"sys/block/{DISK_NAME}", self.device_directory)
        self.create_node_cgroups()
        self.write_diskstats()
        self.start_periodic_task(self.write_diskstats, DISKSTATS_PERIOD_SECONDS)
        self.start_periodic_task(self.link_job_threads, THREAD_LINK_PERIOD_SECONDS)

    def create_link(self, relative_path: str, target: Path) -> None:
        """Create a symbolic link to `target` at `relative_path` under `root`."""
        path = self.root / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(target)

    def create_cgroup(self, path: Path) -> None:
        """Create the cgroup `path` and its missing ancestors, with the cpuset and I/O controllers."""
        if path.exists():
            return
        self.create_cgroup(path.parent)
        if not HAS_CGROUP_V1:
            (path.parent / "cgroup.subtree_control").write_text("+cpuset +io")
        path.mkdir()
        self.cgroup_cleanup.callback(remove_cgroup, path)
        for file_name in ("cpuset.cpus", "cpuset.mems"):
            if HAS_CGROUP_V1 and (path / file_name).exists():
                (path / file_name).write_text((path.parent / file_name).read_text())

    def create_node_cgroups(self) -> None:
        """Create the parent of the jobs in each hierarchy, and link it under `root` as the root of that hierarchy."""
        self.create_cgroup(PRESSURE_CGROUP)
        self.create_link("proc/pressure/io", PRESSURE_CGROUP / "io.pressure")
        for hierarchy in JOB_HIERARCHIES:
            cgroup = CGROUP_ROOT / hierarchy / NODE_CGROUP_NAME
            self.create_cgroup(cgroup)
            self.create_link(f"sys/fs/cgroup/{hierarchy}", cgroup)
        if HAS_CGROUP_V1:
            # Recent kernels count the requests to a device only after a limit has been written. 0 means no limit.
            limit_path = CGROUP_ROOT / "blkio" / NODE_CGROUP_NAME / "blkio.throttle.read_bps_device"
            limit_path.write_text(f"{self.device_number} 0")

    def start_periodic_task(self, task: Callable[[], None], period_seconds: float) -> None:
        """Call `task` every `period_seconds` in a thread, until `stack` exits. An exception of `task` fails the test."""
        stop_event = threading.Event()

        def run_loop() -> None:
            while not stop_event.wait(period_seconds):
                task()

        executor = self.stack.enter_context(ThreadPoolExecutor(max_workers=1))
        self.stack.callback(executor.submit(run_loop).result)
        self.stack.callback(stop_event.set)

    def write_diskstats(self) -> None:
        """Replace `proc/diskstats` with the current line of the rig disk."""
        counters = (self.device_directory / "stat").read_text()
        temporary_path = self.root / "diskstats.tmp"
        temporary_path.write_text(f"{self.device_number.replace(':', ' ')} {DISK_NAME} {counters}")
        temporary_path.replace(self.root / "proc/diskstats")

    def link_job_threads(self) -> None:
        """Link `proc/THREAD_ID` for each thread of a job, because the daemon samples the states of those threads."""
        for job_id in list(self.load_pids_by_job):
            # The job can end at any time.
            with contextlib.suppress(OSError):
                for thread_id in (list_job_cgroups(job_id)[0] / THREAD_FILE_NAME).read_text().split():
                    if not (self.root / "proc" / thread_id).is_symlink():
                        self.create_link(f"proc/{thread_id}", Path("/proc", thread_id))

    def add_link(self, megabits: int) -> None:
        """Give the node a rig link with a speed of `megabits` per second. Must precede `start_daemon`."""
        client = run_rig(f"link {RIG_LINK} --mbit {megabits}")["client"]
        # `/proc/PID/net` shows the network namespace of that process.
        process = self.stack.spawn_process("nsenter", f"--net=/run/netns/{client['namespace']}", "sleep", "infinity")
        (self.root / "proc/net").unlink()
        self.create_link("proc/net", Path(f"/proc/{process.pid}/net"))
        # A veth reports a constant speed, so these files describe a physical interface with the shaped rate.
        interface_directory = self.root / "sys/class/net" / client["interface"]
        (interface_directory / "device").mkdir(parents=True)
        (interface_directory / "speed").write_text(f"{megabits}\n")

    def start_daemon(self) -> TargetGroup:
        """Start the daemon, and return its scrape target. It has no canary, which would probe the host's disk."""
        return self.stack.start_daemon(INSTANCE, "--root", self.root, config="canary = []")

    def start_load(self, job_id: int, load_options: str, resource: str = RIG_DISK) -> None:
        """Start `rig load` with `load_options` in the job `job_id`. A new job is allocated one CPU."""
        cgroups = list_job_cgroups(job_id)
        host_cpus = sorted(os.sched_getaffinity(0))
        for cgroup in cgroups:
            self.create_cgroup(cgroup)
            if (cgroup / "cpuset.cpus").exists():
                (cgroup / "cpuset.cpus").write_text(str(host_cpus[job_id % len(host_cpus)]))
        if HAS_CGROUP_V1:
            cgroups.append(PRESSURE_CGROUP)
        load = run_rig(f"load {resource} {load_options} --seconds {MAX_LOAD_SECONDS} --background", cgroups)
        self.load_pids_by_job[job_id].append(load["pid"])

    def end_job(self, job_id: int) -> None:
        """Kill the loads of the job `job_id`, and remove its cgroups."""
        for pid in self.load_pids_by_job.pop(job_id):
            os.killpg(pid, signal.SIGKILL)
        for cgroup in list_job_cgroups(job_id):
            remove_cgroup(cgroup)
