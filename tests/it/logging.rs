//! Tests `--log.level` and `--log.format`.

use serde_json::Value;

use crate::support::*;

/// Parses each newline-terminated line of `log` as JSON. Panics if a line is not valid JSON.
fn parse_json_lines(log: &str) -> Vec<Value> {
    let complete_lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    complete_lines
        .map(|line| {
            serde_json::from_str(line).unwrap_or_else(|error| panic!("log line {line:?} is not valid JSON: {error}"))
        })
        .collect()
}

/// Waits until the JSON log of `daemon` has an event whose message starts with `prefix`, and returns that event.
fn wait_for_event(daemon: &DaemonProcess, prefix: &str) -> Value {
    let find_event = || {
        let events = parse_json_lines(&daemon.read_log());
        events.into_iter().find(|event| event["message"].as_str().unwrap().starts_with(prefix))
    };
    wait_until(prefix, 30, || find_event().is_some());
    find_event().unwrap()
}

#[test]
fn json_format_has_structured_fields_and_covers_notices() {
    let root_directory = create_temp_dir();
    let device_name = "sd\"\x1b[2J";
    write_file(root_directory.path().join("proc/diskstats"), &format_diskstats_line(device_name, 1, 1, 3, 1));
    let daemon = DaemonProcess::spawn_process("canary = []", LogDestination::File, |command| {
        command.args(["--log.format=json", "--root"]).arg(root_directory.path()).env("IOREGIME_LISEN", "x")
    });
    assert_eq!(wait_for_event(&daemon, "IOREGIME_LISEN")["level"], "WARN");
    assert_eq!(wait_for_event(&daemon, "source cpu ")["source"], "cpu");
    let event = wait_for_event(&daemon, "regime stalled ");
    let values = ["level", "regime", "cause", "resource", "confidence"].map(|field| &event[field]);
    assert_eq!(values, ["WARN", "stalled", "no_response", device_name, "firm"]);
    assert!(!daemon.read_log().contains('\x1b'));
}

#[test]
fn debug_level_logs_rule_and_features_of_node_and_most_severe_resources() {
    let root_directory = create_temp_dir();
    let diskstats: String = (0..20).map(|index| format_diskstats_line(&format!("vd{index}a"), 1, 1, 3, 1)).collect();
    write_file(root_directory.path().join("proc/diskstats"), &diskstats);
    let mut daemon = DaemonProcess::spawn_process("canary = []", LogDestination::File, |command| {
        command.args(["--log.format=json", "--log.level=debug", "--root"]).arg(root_directory.path())
    });
    wait_for_event(&daemon, "regime stalled ");
    daemon.terminate_process();

    let events = parse_json_lines(&daemon.read_log());
    let is_stalled_node = |event: &&Value| event["message"] == "classified the node" && event["regime"] == "stalled";
    let node_event = events.iter().find(is_stalled_node).unwrap();
    assert_eq!(node_event["resource_count"], 20);
    let sample_events = Vec::from_iter(events.iter().filter(|event| event["time_ms"] == node_event["time_ms"]));
    assert_eq!(sample_events.len(), 5, "expected events for the node and 4 resources: {sample_events:?}");
    for event in sample_events {
        assert_eq!([&event["level"], &event["cause"]], ["DEBUG", "no_response"]);
        assert!(event["rule"].is_string(), "expected a rule in {event}");
        let features: Value = serde_json::from_str(event["features"].as_str().unwrap()).unwrap();
        assert!(features.is_object(), "expected a JSON object in the field features of {event}");
    }
}

#[test]
fn fatal_error_with_json_variable_is_one_json_line() {
    let output = run_command(create_command().args(["--root", "/no/such\nroot"]).env("IOREGIME_LOG_FORMAT", "json"));
    assert_eq!(output.code, 2);
    let events = parse_json_lines(&output.stderr);
    assert_eq!(events.len(), 1, "number of JSON log events in stderr: {}", output.stderr);
    assert_eq!(events[0]["level"], "ERROR");
    assert_eq!(events[0]["message"], "--root: /no/such\nroot has neither proc/ nor sys/");
}

#[test]
fn requests_are_logged_without_query_only_at_debug_level() {
    // An empty environment variable selects the default log level, `info`.
    for (level, expected_count) in [("debug", 1), ("", 0)] {
        let mut daemon =
            DaemonProcess::start_with_options("canary = []", |command| command.env("IOREGIME_LOG_LEVEL", level));
        daemon.send_request("/nothing?token=sesame", &[]);
        daemon.terminate_process();
        let log = daemon.read_log();
        assert_eq!(
            log.matches("method=GET path=\"/nothing\" status=404").count(),
            expected_count,
            "number of log lines for GET /nothing in: {log}"
        );
        assert_eq!(log.contains("classified the node"), level == "debug", "verdict traces in: {log}");
        assert!(!log.contains("sesame"), "expected no query parameter value `sesame` in the log: {log}");
    }
}

#[test]
fn warn_level_omits_info_events() {
    let root_directory = create_temp_dir();
    write_file(root_directory.path().join("proc/diskstats"), &format_diskstats_line("sdb", 1, 1, 3, 1));
    let mut daemon = DaemonProcess::spawn_process("canary = []", LogDestination::File, |command| {
        command.args(["--log.level=warn", "--root"]).arg(root_directory.path())
    });
    daemon.wait_for_log("WARN regime stalled ");
    daemon.terminate_process();
    assert!(!daemon.read_log().contains("INFO"));
}
