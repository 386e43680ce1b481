#!/usr/bin/env python3
"""Compare ioregime's CPU time and memory, including child processes, with node_exporter and GSI's lustre_exporter.

All are scraped with gzip every 15 s. ioregime samples every second and runs its default canary.
The exit status is 1 if ioregime's CPU or memory, as a ratio of its peers' total, exceeds the target.
The CPU time includes the scrapes; scrape latency is reported and has no target.

The targets of the Lustre cases are ratios of both peers together. Without --lustre-exporter, those
cases are compared with node_exporter alone, and their targets are not checked.
"""

import argparse
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from nodes import (
    SCRAPE_INTERVAL_SECONDS,
    ExporterCommand,
    ExporterCost,
    build_daemon_command,
    create_work_directory,
    measure_costs,
    print_table_header,
    print_table_row,
    reserve_address,
    simulate_node,
)

NODE_EXPORTER_COLLECTORS = ("cpu", "diskstats", "netdev", "pressure", "loadavg", "meminfo", "infiniband")


@dataclass(frozen=True)
class BenchmarkCase:
    """A node preset, and ioregime's maximum CPU time and peak RSS as ratios of the peer exporters' totals."""

    preset: str
    max_cpu_ratio: float
    max_memory_ratio: float
    has_lustre: bool = True
    scale: float = 1
    max_targets: int | None = None


@dataclass(frozen=True)
class CaseMeasurement:
    """Each exporter's cost in one case. `read_cpu_ms_per_s` is the CPU time of `reading-limit`, which only reads."""

    ioregime: ExporterCost
    node_exporter: ExporterCost
    lustre_exporter: ExporterCost | None
    read_cpu_ms_per_s: float


CASES = {
    # The only peer is node_exporter. The CPU limit per ioregime sample is 1/6 of one node_exporter scrape.
    "real": BenchmarkCase("real", max_cpu_ratio=SCRAPE_INTERVAL_SECONDS / 6, max_memory_ratio=0.6, has_lustre=False),
    "small": BenchmarkCase("small", max_cpu_ratio=1 / 3, max_memory_ratio=1 / 3),
    "large": BenchmarkCase("large", max_cpu_ratio=1 / 10, max_memory_ratio=1 / 6),
    "large-all": BenchmarkCase("large", max_cpu_ratio=1 / 5, max_memory_ratio=1 / 4, max_targets=10_000),
    "oss": BenchmarkCase("oss", max_cpu_ratio=1 / 500, max_memory_ratio=1 / 20, scale=0.1),
}


def build_ioregime_command(program: Path, case: BenchmarkCase, root: Path, work_directory: Path) -> ExporterCommand:
    """Return the command that runs ioregime in the default configuration, except for `case.max_targets`."""
    command = build_daemon_command(program, root, work_directory)
    if case.max_targets:
        return command._replace(argv=["env", f"IOREGIME_LUSTRE_MAX_TARGETS={case.max_targets}", *command.argv])
    return command


def build_node_exporter_command(root: Path) -> ExporterCommand:
    """Return the command that runs node_exporter on `root` with only its storage-related collectors."""
    address = reserve_address()
    argv = [
        "prometheus-node-exporter",
        f"--web.listen-address={address}",
        f"--path.procfs={root / 'proc'}",
        f"--path.sysfs={root / 'sys'}",
        "--no-collector.netdev.netlink",
        "--collector.disable-defaults",
        *(f"--collector.{name}" for name in NODE_EXPORTER_COLLECTORS),
    ]
    return ExporterCommand(address, argv)


def build_lustre_exporter_command(program: Path, root: Path, work_directory: Path) -> ExporterCommand:
    """Return the command that runs lustre_exporter on `root`.

    lustre_exporter has no option for a root, so `root` is bind-mounted in a private mount namespace. The exporter also
    exits unless lctl and sudo are in PATH, although it runs neither with these options, so stubs are created for them.
    """
    for name in ("lctl", "sudo"):
        (work_directory / name).symlink_to("/bin/false")
    address = reserve_address()
    script = 'mount --bind "$1/proc/fs" /proc/fs && mount --bind "$1/sys" /sys && shift && exec "$@"'
    argv = ["unshare", "--mount", "sh", "-c", script, "-", str(root)]
    argv += ["env", f"PATH={work_directory}:{os.environ['PATH']}"]
    argv += [str(program.resolve()), f"--web.listen-address={address}", "--collector.mdt=core"]
    return ExporterCommand(address, argv)


def measure_case(case: BenchmarkCase, arguments: argparse.Namespace) -> CaseMeasurement:
    """Run ioregime, its peers and `reading-limit` concurrently on the node of `case`."""
    with simulate_node(case.preset, case.scale) as root, create_work_directory() as work_directory:
        commands = [
            build_ioregime_command(arguments.program, case, root, work_directory),
            build_node_exporter_command(root),
        ]
        if arguments.lustre_exporter and case.has_lustre:
            commands.append(build_lustre_exporter_command(arguments.lustre_exporter, root, work_directory))
        reader_command = [arguments.reading_limit, root, str(arguments.seconds)]
        with subprocess.Popen(reader_command, stdout=subprocess.PIPE) as reader:
            ioregime_cost, node_exporter_cost, *other_costs = measure_costs(commands, arguments.seconds)
            reader_output, _ = reader.communicate()
    return CaseMeasurement(
        ioregime=ioregime_cost,
        node_exporter=node_exporter_cost,
        lustre_exporter=other_costs[0] if other_costs else None,
        read_cpu_ms_per_s=float(reader_output),
    )


def report_case(name: str, case: BenchmarkCase, measurement: CaseMeasurement) -> list[str]:
    """Print the table row of the case `name`, and return a message for each ratio above its limit in `case`."""
    ioregime_cost = measurement.ioregime
    peer_costs = [cost for cost in (measurement.node_exporter, measurement.lustre_exporter) if cost]
    peer_cpu_ms_per_s = sum(cost.cpu_ms_per_s for cost in peer_costs)
    peer_rss_mib = sum(cost.peak_rss_mib for cost in peer_costs)
    cpu_ratio = ioregime_cost.cpu_ms_per_s / peer_cpu_ms_per_s
    memory_ratio = ioregime_cost.peak_rss_mib / peer_rss_mib
    has_all_peers = measurement.lustre_exporter is not None or not case.has_lustre

    def format_ratio(ratio: float, max_ratio: float) -> str:
        return f"{ratio:.3g} ({max_ratio:.3g})" if has_all_peers else f"{ratio:.3g} (not checked)"

    print_table_row(
        name if measurement.lustre_exporter else f"{name}, against node_exporter alone",
        ioregime_cost.series,
        f"{ioregime_cost.cpu_ms_per_s:.2f}",
        f"{measurement.read_cpu_ms_per_s:.2f}",
        f"{peer_cpu_ms_per_s:.2f}",
        format_ratio(cpu_ratio, case.max_cpu_ratio),
        f"{ioregime_cost.peak_rss_mib:.1f}",
        f"{peer_rss_mib:.0f}",
        format_ratio(memory_ratio, case.max_memory_ratio),
        f"{ioregime_cost.latency_median_ms:.2f}",
        f"{measurement.node_exporter.latency_median_ms:.1f}",
    )
    failures = []
    if has_all_peers and cpu_ratio > case.max_cpu_ratio:
        failures.append(f"{name}: CPU ratio {cpu_ratio:.3g} exceeds the target of {case.max_cpu_ratio:.3g}")
    if has_all_peers and memory_ratio > case.max_memory_ratio:
        failures.append(f"{name}: memory ratio {memory_ratio:.3g} exceeds the target of {case.max_memory_ratio:.3g}")
    return failures


def main() -> int:
    """Measure each of --cases, and return 1 if a ratio exceeds `max_cpu_ratio` or `max_memory_ratio`."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=int, default=300, help="duration of each case (default 300)")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES), help="cases to run (default all)")
    parser.add_argument("--lustre-exporter", type=Path, help="path of GSI's lustre_exporter")
    parser.add_argument("program", type=Path, help="path of a release build of ioregime")
    parser.add_argument("reading_limit", type=Path, help="path of the reading-limit binary of the xtask package")
    arguments = parser.parse_args()
    print_table_header(
        "case", "series", "CPU ms/s", "reading alone", "peers", "ratio (target)",
        "MiB", "peers", "ratio (target)", "scrape ms", "node_exporter scrape ms",
    )  # fmt: skip
    failures = []
    for name in arguments.cases:
        failures += report_case(name, CASES[name], measure_case(CASES[name], arguments))
    unchecked_names = [name for name in arguments.cases if CASES[name].has_lustre and not arguments.lustre_exporter]
    if unchecked_names:
        print(f"skipped the ratio checks of {', '.join(unchecked_names)}: --lustre-exporter is unset", file=sys.stderr)
    for failure in failures:
        print(failure, file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
