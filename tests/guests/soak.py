"""Records mixed, unconstrained work on Lustre and NFS at once, together with the server's counters."""

import dataclasses
import json
import logging
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from .bed import Bed
from .counters import format_figures, read_counters
from .paths import SCENARIO_DIRECTORY
from .recorder import Product, install_product, record_guest
from .runner import prepare_bed, run_phase
from .scenario import FIRST_JOB_ID, Phase, read_scenario

CLIENT_RECORDING_NAME = "client.tar.zst"
SERVER_COUNTERS_NAME = "server-counters.jsonl"
SAMPLE_INTERVAL_SECONDS = 2
MIN_STEP_SECONDS = 20
MAX_STEP_SECONDS = 70

logger = logging.getLogger(__name__)


def run_steps(bed: Bed, pools: list[Phase], seed: int, seconds: int) -> None:
    """Run steps of random duration for `seconds`. Each runs one random load from each of `pools`."""
    generator = random.Random(seed)
    deadline = time.monotonic() + seconds
    while (remaining_seconds := round(deadline - time.monotonic())) > 0:
        loads = [generator.choice(pool.loads) for pool in pools]
        step_seconds = min(remaining_seconds, generator.randint(MIN_STEP_SECONDS, MAX_STEP_SECONDS))
        measurement = run_phase(bed, Phase("A step of the soak.", accept=[], loads=loads, limits=[]), step_seconds)
        logger.info("%s", format_figures(measurement.load_figures | measurement.guest_figures))


def sample_server(bed: Bed, output_path: Path, stop_event: threading.Event) -> None:
    """Write a reading of the server's counters to `output_path` periodically, until `stop_event` is set."""
    # The readings are stamped on the client's clock, like the verdicts.
    offset_ms = read_counters(bed, bed.guests["client"]).time_ms - time.time() * 1000
    with output_path.open("w") as file:
        while not stop_event.is_set():
            reading = read_counters(bed, bed.guests["server"])
            reading = dataclasses.replace(reading, time_ms=time.time() * 1000 + offset_ms)
            print(json.dumps(dataclasses.asdict(reading)), file=file, flush=True)
            stop_event.wait(SAMPLE_INTERVAL_SECONDS)


def record_soak(bed: Bed, product: Product, seed: int, seconds: int, output_directory: Path) -> None:
    """Run the soak for `seconds`, and write its recordings and the server's counters to `output_directory`."""
    scenario = read_scenario(SCENARIO_DIRECTORY / "soak.toml", seed, bed.mounts, bed.interface)
    # All loads of a pool share one batch job.
    pools = [
        dataclasses.replace(pool, loads=[dataclasses.replace(load, job_id=job_id) for load in pool.loads])
        for job_id, pool in enumerate(scenario.phases, FIRST_JOB_ID)
    ]
    output_directory.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        stack.enter_context(prepare_bed(bed, pools))
        for name in ("client", "server"):
            install_product(bed.guests[name], product)

        stop_event = threading.Event()
        executor = stack.enter_context(ThreadPoolExecutor())
        sampler = executor.submit(sample_server, bed, output_directory / SERVER_COUNTERS_NAME, stop_event)
        stack.callback(sampler.result)
        stack.callback(stop_event.set)
        stack.enter_context(record_guest(bed, bed.guests["server"], [], output_directory / "server.tar.zst"))
        client_path = output_directory / CLIENT_RECORDING_NAME
        stack.enter_context(record_guest(bed, bed.guests["client"], scenario.canaries, client_path))
        run_steps(bed, pools, seed, seconds)
