//! Checks the exposition with `promtool`, and scrapes the daemon with a real Prometheus server.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};

use crate::support::*;

/// Asserts that `promtool check metrics` accepts `exposition` without any warning.
pub fn assert_promtool_accepts(exposition: &str) {
    let directory = create_temp_dir();
    let path = directory.path().join("metrics");
    write_file(&path, exposition);
    let output =
        run_command(Command::new("promtool").args(["check", "metrics"]).stdin(std::fs::File::open(path).unwrap()));
    assert_eq!(output.stdout + &output.stderr, "", "expected no output from `promtool check metrics`");
    assert_eq!(output.code, 0);
}

/// A Prometheus server process, which is killed when the value is dropped.
struct PrometheusProcess(Child);

impl Drop for PrometheusProcess {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

#[test]
#[ignore = "requires prometheus"]
fn exposition_passes_promtool_and_is_queryable_in_prometheus() {
    let daemon = DaemonProcess::start_with_config("");
    daemon.wait_for_value("canary_success", &[], 1.0);
    assert_promtool_accepts(&daemon.scrape_metrics().text);
    assert_promtool_accepts(&MockNode::new_lustre_client().advance_and_scrape(2).text);
    assert_promtool_accepts(&MockNode::new_lustre_server().advance_and_scrape(7).text);

    let config = format!(
        "scrape_configs: [{{job_name: a, scrape_interval: 1s, static_configs: [{{targets: ['{}']}}]}}]",
        daemon.address
    );
    write_file(daemon.get_path("prometheus.yml"), &config);
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut server_command = Command::new("prometheus");
    server_command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
    server_command.arg(format!("--web.listen-address={address}")).current_dir(&daemon.directory);
    let _server = PrometheusProcess(server_command.stderr(Stdio::null()).spawn().unwrap());
    for query in [
        "up == 1",
        "sum(ioregime_regime) == 1",
        "sum(rate(ioregime_regime_seconds_total[1m])) > 0",
        "ioregime_canary_duration_seconds_bucket{op='write',le='+Inf'} > 0",
    ] {
        let mut query_command = Command::new("promtool");
        query_command.args(["query", "instant", &format!("http://{address}"), query]).env("NO_PROXY", "*");
        wait_until(&format!("the query {query:?} returns a series"), CONDITION_TIMEOUT_SECONDS, || {
            run_command(&mut query_command).stdout.contains("=>")
        });
    }
}
