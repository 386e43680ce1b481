#!/usr/bin/env python3
"""Tests `tools/demo` through its stdin and stdout, with the commands that docs/demo.md recommends."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from stack import BINARY_DIRECTORY, PROJECT_DIRECTORY, is_ready, wait_until

DEMO_COMMAND = [sys.executable, "-u", str(PROJECT_DIRECTORY / "tools/demo")]
OUTPUT_TIMEOUT_SECONDS = 120


def test_missing_programs_are_named_with_their_packages() -> None:
    """Run the demo with an empty PATH."""
    result = subprocess.run(DEMO_COMMAND, env={"PATH": ""}, capture_output=True, text=True, check=False)
    assert result.returncode == 2, f"expected exit status 2, got {result}"
    for expected_text in ("rustup.rs", "package prometheus,", "package prometheus-alertmanager"):
        assert expected_text in result.stderr, f"expected {expected_text!r} in {result.stderr!r}"


def test_flood_prints_page_and_eof_cleans_up(target_directory: Path) -> None:
    """Type an invalid fault, a flood, `top` and `job`, and close stdin. `target_directory` must be empty."""
    (target_directory / "debug").symlink_to(BINARY_DIRECTORY)
    output_path = target_directory / "output"
    with output_path.open("w") as output_file:
        demo = subprocess.Popen(
            [*DEMO_COMMAND, "--no-build"],
            env=os.environ | {"CARGO_TARGET_DIR": str(target_directory)},
            stdin=subprocess.PIPE,
            stdout=output_file,
            text=True,
        )

    def check_response(command: str, pattern: str) -> None:
        offset = len(output_path.read_text())
        print(command, file=demo.stdin, flush=True)
        wait_until(
            lambda: re.search(pattern, output_path.read_text()[offset:]),
            f"{pattern!r} after the command {command!r}",
            OUTPUT_TIMEOUT_SECONDS,
        )

    try:
        check_response("kill oss99", "one of the servers mds0, mds1, oss0")
        check_response("flood scratch-OST0003", r"\[page\] IoregimeTargetSlow is firing\n.*scratch-OST0003")
        check_response("top", "scratch-OST0003.*oss0.*9001")
        check_response("job 5001", "(?s)scratch-OST0003.*9001")
        demo.communicate(timeout=30)
    finally:
        demo.send_signal(signal.SIGTERM)
        demo.wait()
        print(output_path.read_text(), flush=True)
    assert demo.returncode == 0, f"expected exit status 0 after EOF, got {demo.returncode}"
    addresses = re.findall(r"(?:Prometheus|Alertmanager) +http://(.*)/", output_path.read_text())
    assert [is_ready(address) for address in addresses] == [False, False], f"expected no server at {addresses}"
    remaining_names = sorted(path.name for path in target_directory.iterdir())
    assert remaining_names == ["debug", "output"], f"expected no file of the demo, got {remaining_names}"


def main() -> None:
    """Run the tests in sequence."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    test_missing_programs_are_named_with_their_packages()
    with tempfile.TemporaryDirectory(dir=BINARY_DIRECTORY.parent, prefix="demo.") as directory:
        test_flood_prints_page_and_eof_cleans_up(Path(directory))


if __name__ == "__main__":
    main()
