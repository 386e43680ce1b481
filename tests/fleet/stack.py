"""Runs Prometheus and Alertmanager on loopback with the packaged configuration, and a webhook receiver."""

import atexit
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.parse
import urllib.request
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

# One entry of a Prometheus `file_sd_configs` file: the keys are "targets" and "labels".
TargetGroup = dict[str, Any]

PROJECT_DIRECTORY = Path(__file__).resolve().parents[2]
PACKAGING_DIRECTORY = PROJECT_DIRECTORY / "packaging"
TARGET_DIRECTORY = Path(os.environ.get("CARGO_TARGET_DIR", PROJECT_DIRECTORY / "target")).resolve()
BINARY_DIRECTORY = TARGET_DIRECTORY / "debug"
# Debian renames the program.
ALERTMANAGER_PROGRAM = "alertmanager" if shutil.which("alertmanager") else "prometheus-alertmanager"
# Matches a duration in a PromQL range, after `offset`, or as the value of a YAML key.
DURATION_PATTERN = re.compile(r"(?P<prefix>\[|offset |(?:for|interval|wait): )(?P<count>\d+)(?P<unit>[smh])\b")
SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86400}
# Added to a page's timeout in an accelerated run, because the daemon's detection time is not scaled.
DETECTION_MARGIN_SECONDS = 20
ANNOTATION_NAMES = ["summary", "description", "dashboard_url", "runbook_url"]
# Ignores the proxy environment variables, because every request goes to a loopback address.
HTTP_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def reserve_address() -> str:
    """Return a loopback host:port that the kernel assigns to no other socket until this process exits.

    The reserving socket is bound with SO_REUSEADDR and does not listen, so a server can still listen on the address.
    """
    reserving_socket = socket.socket()
    reserving_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reserving_socket.bind(("127.0.0.1", 0))
    atexit.register(reserving_socket.close)
    _, port = reserving_socket.getsockname()
    return f"127.0.0.1:{port}"


def wait_until(condition: Callable[[], object], description: str, timeout_seconds: float) -> None:
    """Poll `condition` until its result is true. Fail, with `description`, after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"timed out after {timeout_seconds:.0f} s waiting for {description}"
        time.sleep(0.2)


def is_ready(address: str) -> bool:
    """Return whether a request for /-/ready at `address` succeeds."""
    try:
        HTTP_OPENER.open(f"http://{address}/-/ready", timeout=10).close()
    except OSError:
        return False
    return True


@dataclass
class Notification:
    """One webhook request from Alertmanager. `received_at` is a monotonic time."""

    received_at: float
    receiver: str
    status: str
    alerts: list[dict[str, Any]]

    def get_alert_names(self, status: str) -> set[str]:
        """Return the names of the alerts that have `status`, "firing" or "resolved"."""
        return {alert["labels"]["alertname"] for alert in self.alerts if alert["status"] == status}

    def format_text(self) -> str:
        """Return the receiver, and the name, the status and the annotations of each alert."""
        lines = []
        for alert in self.alerts:
            lines.append(f"[{self.receiver}] {alert['labels']['alertname']} is {alert['status']}")
            # A resolved alert repeats the annotations of its last firing evaluation, which are out of date.
            for name in ANNOTATION_NAMES if alert["status"] == "firing" else ["summary"]:
                if name in alert["annotations"]:
                    lines.append(f"  {name}: {alert['annotations'][name]}")
        return "\n".join(lines)


@dataclass
class FleetSimulator:
    """A running `fleet` process, and the scrape targets of its nodes."""

    process: subprocess.Popen[str]
    targets: list[TargetGroup]

    def send_command(self, command: str) -> None:
        """Write `command`, such as "kill oss1" or "heal", to the simulator's stdin."""
        print(command, file=self.process.stdin, flush=True)


class MonitoringStack(ExitStack):
    """Owns the processes of one test, and kills them when the context exits or on SIGTERM.

    Every duration in the packaged files is divided by `speed`. A `nominal_seconds` parameter is a duration at speed 1.
    """

    def __init__(self, speed: float) -> None:
        super().__init__()
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        self.speed = speed
        temporary_directory = tempfile.TemporaryDirectory(dir=TARGET_DIRECTORY, prefix="fleet.")
        self.directory = Path(self.enter_context(temporary_directory))
        self.log_path = self.directory / "log"
        self.prometheus_address = reserve_address()
        self.alertmanager_address = reserve_address()
        self.notifications: list[Notification] = []
        self.daemons_by_instance: dict[str, subprocess.Popen[str]] = {}
        self.push(self.print_log_on_failure)

    def print_log_on_failure(self, exception_type: type[BaseException] | None, *_: object) -> None:
        """Print the last 6,000 characters of `log_path` if the context exits with an error, as opposed to a signal."""
        if exception_type and issubclass(exception_type, Exception) and self.log_path.exists():
            print(self.log_path.read_text()[-6000:], file=sys.stderr)

    def spawn_process(self, *command: object, **popen_options: Any) -> subprocess.Popen[str]:
        """Start `command` in `directory`, with only PATH and XDG_STATE_HOME set and stderr in `log_path`."""
        log_file = self.enter_context(self.log_path.open("a"))
        environment = {"PATH": os.environ["PATH"], "XDG_STATE_HOME": str(self.directory)}
        argv = [str(argument) for argument in command]
        child = subprocess.Popen(argv, cwd=self.directory, env=environment, stderr=log_file, text=True, **popen_options)
        self.enter_context(child)
        self.callback(child.kill)
        return child

    def start_daemon(self, instance: str, *arguments: object, config: str = "") -> TargetGroup:
        """Start ioregime with `arguments` and the TOML text `config`, and return its scrape target."""
        address = reserve_address()
        config_path = self.directory / f"{instance}.toml"
        config_path.write_text(config)
        command = (BINARY_DIRECTORY / "ioregime", *arguments, "--config", config_path, "--listen", address)
        self.daemons_by_instance[instance] = self.spawn_process(*command)
        return {"targets": [address], "labels": {"instance": instance, "rack": "real"}}

    def restart_daemon(self, instance: str, nominal_down_seconds: float) -> None:
        """Stop the daemon `instance` with SIGTERM, and start the same command after `nominal_down_seconds`."""
        daemon = self.daemons_by_instance[instance]
        daemon.terminate()
        daemon.wait(timeout=30)
        self.sleep_scaled_seconds(nominal_down_seconds)
        assert isinstance(daemon.args, list), f"expected a list of arguments, got {daemon.args!r}"
        self.daemons_by_instance[instance] = self.spawn_process(*daemon.args)

    def start_simulator(self, node_count: int, sample_period: str) -> FleetSimulator:
        """Start a simulated fleet of `node_count` nodes. `sample_period` is a duration such as "1s"."""
        command = (BINARY_DIRECTORY / "fleet", "--nodes", node_count, "--period", sample_period)
        process = self.spawn_process(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert process.stdout, "expected a pipe as the fleet simulator's stdout, got None"
        return FleetSimulator(process, targets=json.loads(process.stdout.readline()))

    def write_config_files(self, targets: list[TargetGroup], webhook_address: str) -> None:
        """Copy the packaged configuration with scaled durations and this stack's addresses and `targets`."""
        address_replacements = {"127.0.0.1:9093": self.alertmanager_address, "127.0.0.1:5001": webhook_address}
        alertmanager_config_path = PACKAGING_DIRECTORY / "alertmanager/alertmanager.yml"
        for path in [*PACKAGING_DIRECTORY.glob("prometheus/*.yml"), alertmanager_config_path]:
            text = self.scale_durations(path.read_text())
            for packaged_address, test_address in address_replacements.items():
                text = text.replace(packaged_address, test_address)
            (self.directory / path.name).write_text(text)
        (self.directory / "ioregime.targets.yml").write_text(json.dumps(targets))

    def start_servers(self, targets: list[TargetGroup]) -> None:
        """Start the webhook receiver, Alertmanager and Prometheus, and wait until all `targets` are up."""
        self.write_config_files(targets, self.start_webhook_receiver())
        self.spawn_process(
            ALERTMANAGER_PROGRAM,
            "--config.file=alertmanager.yml",
            "--storage.path=silences",
            "--cluster.listen-address=",
            f"--web.listen-address={self.alertmanager_address}",
        )
        self.prometheus_process = self.spawn_process(
            "prometheus",
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            f"--web.listen-address={self.prometheus_address}",
        )
        wait_until(
            lambda: is_ready(self.alertmanager_address) and is_ready(self.prometheus_address),
            "Alertmanager and Prometheus to be ready",
            timeout_seconds=60,
        )
        wait_until(
            lambda: len(self.run_query("up == 1")) == len(targets),
            f"Prometheus to scrape all {len(targets)} targets",
            timeout_seconds=90,
        )

    def scale_durations(self, text: str) -> str:
        """Divide each duration in the YAML or PromQL `text` by `speed`."""

        def scale_match(match: re.Match[str]) -> str:
            milliseconds = int(match["count"]) * SECONDS_PER_UNIT[match["unit"]] * 1000
            return f"{match['prefix']}{round(milliseconds / self.speed)}ms"

        return DURATION_PATTERN.sub(scale_match, text)

    def start_webhook_receiver(self) -> str:
        """Start an HTTP server that appends each request to `notifications`, and return its address."""
        notifications = self.notifications

        class WebhookHandler(BaseHTTPRequestHandler):
            """Handles Alertmanager's webhook requests."""

            def do_POST(self) -> None:
                """Record the notification in the request body."""
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                notifications.append(Notification(time.monotonic(), body["receiver"], body["status"], body["alerts"]))
                self.send_response(200)
                self.end_headers()

            def log_message(self, *_: object) -> None:
                """Suppress the access log."""

        server = self.enter_context(HTTPServer(("127.0.0.1", 0), WebhookHandler))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.callback(server.shutdown)
        return f"127.0.0.1:{server.server_port}"

    def fetch_text(self, path: str, **parameters: object) -> str:
        """Request `path` from Prometheus with the query `parameters`, and return the response body."""
        url = f"http://{self.prometheus_address}/{path}?{urllib.parse.urlencode(parameters)}"
        with HTTP_OPENER.open(url, timeout=60) as response:
            return str(response.read().decode())

    def call_api(self, endpoint: str, **parameters: object) -> Any:
        """Call `endpoint` of Prometheus's HTTP API, and return the `data` field of the response."""
        return json.loads(self.fetch_text(f"api/v1/{endpoint}", **parameters))["data"]

    def run_query(self, expression: str) -> Any:
        """Evaluate the instant query `expression`, and return the list of series."""
        return self.call_api("query", query=expression)["result"]

    def query_value(self, expression: str) -> float:
        """Evaluate the instant query `expression`, which must return exactly one series, and return its value."""
        series = self.run_query(expression)
        assert len(series) == 1, f"expected one series from {expression}, got {series}"
        _timestamp, value = series[0]["value"]
        return float(value)

    def sum_prometheus_metric(self, name: str) -> float:
        """Return the sum of all series of `name` on Prometheus's own /metrics endpoint."""
        values = re.findall(rf"^{name}(?:{{.*}})? (.*)$", self.fetch_text("metrics"), re.MULTILINE)
        return sum(float(value) for value in values)

    def sleep_scaled_seconds(self, nominal_seconds: float) -> None:
        """Sleep for `nominal_seconds` divided by `speed`."""
        time.sleep(nominal_seconds / self.speed)

    def list_pages(self, start_time: float) -> list[Notification]:
        """Return the notifications that the receiver `page` has received since the monotonic time `start_time`."""
        return [
            notification
            for notification in self.notifications
            if notification.receiver == "page" and notification.received_at >= start_time
        ]

    def wait_for_page(self, alert_name: str, status: str, start_time: float, nominal_seconds: float) -> Notification:
        """Return the first page since `start_time` with `alert_name` in `status`, and print its delay.

        Fail if the delay exceeds `nominal_seconds / self.speed`, plus `DETECTION_MARGIN_SECONDS` if `self.speed` > 1.
        """
        timeout_seconds = nominal_seconds / self.speed + (DETECTION_MARGIN_SECONDS if self.speed > 1 else 0)

        def list_matching_pages() -> list[Notification]:
            return [page for page in self.list_pages(start_time) if alert_name in page.get_alert_names(status)]

        remaining_seconds = start_time + timeout_seconds + 1 - time.monotonic()
        wait_until(list_matching_pages, f"a page with {alert_name} {status}", remaining_seconds)
        page = list_matching_pages()[0]
        delay_seconds = page.received_at - start_time
        assert delay_seconds <= timeout_seconds, (
            f"{alert_name} {status}: page delay of {delay_seconds:.1f} s exceeds the timeout of {timeout_seconds:.1f} s"
        )
        alert = next(alert for alert in page.alerts if alert["labels"]["alertname"] == alert_name)
        print(f"{alert_name} {status} after {delay_seconds:.0f} s: {alert['annotations']['summary']}", flush=True)
        return page

    def assert_no_rule_failures(self) -> None:
        """Fail if Prometheus could not evaluate a rule or expand a template."""
        for name in ("prometheus_rule_evaluation_failures_total", "prometheus_template_text_expansion_failures_total"):
            failure_count = self.sum_prometheus_metric(name)
            assert failure_count == 0, f"{name} is {failure_count:g}, expected 0"
