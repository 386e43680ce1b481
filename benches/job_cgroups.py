"""Creates the cgroups of Slurm jobs on a host with cgroup v2, alone or beside the v1 controllers."""

import os
from contextlib import ExitStack
from pathlib import Path

CGROUP_ROOT = Path("/sys/fs/cgroup")
HAS_CGROUP_V1 = (CGROUP_ROOT / "unified").exists()


class JobCgroups(ExitStack):
    """The cgroups of one scheduler. The context's exit removes them, so their processes must have exited."""

    def __init__(self) -> None:
        super().__init__()
        name = f"bench{os.getpid()}_slurmstepd.scope"
        self.v2_scope, self.cpuset_scope, self.io_scope = (
            CGROUP_ROOT / (hierarchy if HAS_CGROUP_V1 else "") / name for hierarchy in ("unified", "cpuset", "blkio")
        )

    def create_cgroup(self, path: Path) -> None:
        """Create the cgroup `path`, unless it exists."""
        if not path.exists():
            path.mkdir()
            self.callback(path.rmdir)

    def create_cpuset(self, path: Path, cpus: str) -> None:
        """Create the cgroup `path` with `cpus` and all memory nodes."""
        self.create_cgroup(path)
        (path / "cpuset.cpus").write_text(cpus)
        (path / "cpuset.mems").write_text((path.parent / "cpuset.mems").read_text())

    def create_scheduler(self, device: Path) -> None:
        """Create the parent of the jobs, whose children then count their requests to `device`."""
        self.create_cgroup(self.v2_scope)
        if HAS_CGROUP_V1:
            self.create_cgroup(self.io_scope)
            self.create_cpuset(self.cpuset_scope, (self.cpuset_scope.parent / "cpuset.cpus").read_text())
            # Recent kernels count requests in cgroup v1 only after a limit has been set for the device; 0 is no limit.
            device_number = Path("/sys/block", device.name, "dev").read_text().strip()
            (self.io_scope / "blkio.throttle.read_bps_device").write_text(f"{device_number} 0")
        else:
            for path in (CGROUP_ROOT, self.v2_scope):
                (path / "cgroup.subtree_control").write_text("+cpuset +io")

    def create_job(self, job_id: str, cpus: str | None) -> None:
        """Create the cgroups of `job_id`. With `cpus`, such as "0-1", the job has that allocation."""
        for scope in (self.v2_scope, self.io_scope):
            self.create_cgroup(scope / f"job_{job_id}")
        if cpus:
            self.create_cpuset(self.cpuset_scope / f"job_{job_id}", cpus)

    def build_job_command(self, job_id: str, argv: list[str]) -> list[str]:
        """Return a command that runs `argv` in the cgroups of `job_id`."""
        paths = {scope / f"job_{job_id}/cgroup.procs" for scope in (self.v2_scope, self.cpuset_scope, self.io_scope)}
        script = "".join(f"echo $$ >{path} && " for path in paths if path.exists())
        return ["sh", "-c", f'{script}exec "$@"', "-", *argv]

    def read_pressure_seconds(self, job_id: str) -> float:
        """Return the `some` total of `io.pressure` of `job_id`."""
        some_line = (self.v2_scope / f"job_{job_id}/io.pressure").read_text().splitlines()[0]
        return int(some_line.rpartition("=")[2]) / 1e6
