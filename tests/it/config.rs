//! Tests the configuration file, the `IOREGIME_*` variables and the flags.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use ioregime::canary::CanarySettings;
use ioregime::config::Config;
use rustix::fs::{CWD, Mode, OFlags, mkfifoat};
use rustix::io::Errno;
use rustix::process::Signal;

use crate::support::*;

fn read_example_config() -> String {
    std::fs::read_to_string(get_project_path("config.example.toml")).unwrap()
}

#[test]
fn example_config_and_empty_config_equal_defaults() {
    assert_eq!(Config::from_toml(&read_example_config()), Ok(Config::default()));
    assert_eq!(Config::from_toml(""), Ok(Config::default()));
}

#[test]
fn example_config_with_all_keys_uncommented_is_valid_and_complete() {
    let is_setting = |line: &&str| !line.starts_with([' ', '#']);
    let example = read_example_config();
    let text: String =
        example.split_inclusive('\n').map(|line| line.strip_prefix('#').filter(is_setting).unwrap_or(line)).collect();
    let canaries = Config::from_toml(&text).unwrap().canaries.unwrap();
    assert_eq!(canaries[0].interval, CanarySettings::DEFAULT_INTERVAL);
    assert_eq!(canaries[0].timeout, CanarySettings::DEFAULT_TIMEOUT);
    assert_eq!(canaries[0].stream, Some(CanarySettings::DEFAULT_STREAM));
    for table in ["", "[[canary]]", "[lustre]", "[jobs]", "[incidents]", "[audit]", "[limits.a]"] {
        let message = Config::from_toml(&format!("{table}\nzzzz = 1")).unwrap_err().to_string();
        for key in message.split_once("valid names are ").unwrap().1.split(", ") {
            let has_key = text.contains(&format!("\n{key} = ")) || text.contains(&format!("[{key}"));
            assert!(has_key, "config.example.toml is missing the key {key}");
        }
    }
}

#[test]
fn config_with_crlf_bom_or_other_spelling_equals_canonical_config() {
    let canonical = "floor_per_core = \"64MiB\"\n[lustre]\nmax_targets = 8\n";
    for text in [
        &canonical.replace('\n', "\r\n"),
        &format!("\u{feff}{canonical}"),
        "Floor-Per-Core = ' 64 mB '\n[LUSTRE]\nMAX_TARGETS = '8'",
    ] {
        assert_eq!(Config::from_toml(text), Config::from_toml(canonical), "Config parsed from {text:?}");
    }
}

#[test]
fn rate_has_binary_prefix_for_bytes_and_decimal_prefix_for_bits() {
    let parse_rate = |text: &str| Config::from_toml(&format!("floor_per_core = {text}")).unwrap().floor_per_core;
    for text in ["'4k'", "'4K'", "'4KiB'", "'4kB'", "'4 kB'", "'4 KB/s'", "'4kBps'", "4096", "'4096B'"] {
        assert_eq!(parse_rate(text), 4096.0, "floor_per_core parsed from {text}");
    }
    assert_eq!(parse_rate("'1.5G'"), f64::from(3 << 29));
    assert_eq!([parse_rate("'10 Gbit/s'"), parse_rate("'10Gbps'")], [1.25e9; 2]);
}

#[test]
fn rate_with_ambiguous_unit_or_rounded_to_zero_is_rejected() {
    let parse_rate =
        |text: &str| Config::from_toml(&format!("floor_per_core = '{text}'")).map(|config| config.floor_per_core);
    for text in ["100mB", "100miB/s", "100m/s", "100MB/s", "100 MIB/SEC", "100MBps", "100MiBps"] {
        assert_eq!(parse_rate(text), Ok(f64::from(100 << 20)), "floor_per_core parsed from {text}");
    }
    for text in ["800Mbps", "800mbps", "800 mbit/s", "800MBIT", "800 Mbits/sec"] {
        assert_eq!(parse_rate(text), Ok(1e8), "floor_per_core parsed from {text}");
    }
    for text in ["800Mb", "800Mb/s", "800mb", "800mb/s", "800Mib/s", "800mib/sec", "800MBPS"] {
        assert_contains(
            &parse_rate(text).unwrap_err().to_string(),
            "has an ambiguous unit (bits or bytes); write \"800Mbit\" or \"800MiB\"",
        );
    }
    for text in ["0.4", "0.4B", "1e-9M", "0.4bit"] {
        assert_contains(&parse_rate(text).unwrap_err().to_string(), "would be rounded to 0");
    }
    assert_contains(&parse_rate("1_000").unwrap_err().to_string(), "has no unit");
    assert_eq!(["0", "0.0 MiB/s", "100Bps"].map(parse_rate), [Ok(0.0), Ok(0.0), Ok(100.0)]);
}

#[test]
fn interval_with_upper_case_m_is_in_minutes() {
    let canaries = Config::from_toml("[[canary]]\nname = 'a'\npath = '/a'\ninterval = '1M'").unwrap().list_canaries();
    assert_eq!(canaries[0].interval, Duration::from_secs(60));
}

#[test]
fn empty_canary_list_disables_default_canary() {
    assert_eq!(Config::from_toml("state_dir = '/a'").unwrap().list_canaries().len(), 1);
    assert_eq!(Config::from_toml("state_dir = '/a'\ncanary = []").unwrap().list_canaries(), []);
}

#[test]
fn invalid_config_error_names_key_and_cause() {
    let format_canary = |keys| format!("[[canary]]\nname = 'a'\n{keys}");
    for (text, expected) in [
        ("flor_per_core = 1".into(), "flor_per_core: unknown key; did you mean `floor_per_core`?"),
        ("[lustre]\nmax_target = 1".into(), "lustre.max_target: unknown key; did you mean `max_targets`?"),
        ("[lustre]\nmax_targets = true".into(), "lustre.max_targets: expected an integer, found a boolean"),
        ("[lustre]\nmax_targets = -1".into(), "lustre.max_targets: \"-1\" is not a non-negative integer"),
        ("lustre = 1".into(), "lustre: expected a table, found a number"),
        ("floor_per_core = 100".into(), "floor_per_core: 100 has no unit"),
        ("floor_per_core = '1,5G'".into(), "floor_per_core: \"1,5G\" is not a size"),
        (
            "limits.eth0.bandwidth = '10Gb/s'".into(),
            "limits.eth0.bandwidth: \"10Gb/s\" has an ambiguous unit (bits or bytes)",
        ),
        ("limits.sda.iops = nan".into(), "limits.sda.iops: \"NaN\" is not a positive number"),
        ("listen = 'http://a:1'".into(), "listen: \"http://a:1\" is not HOST:PORT"),
        ("listen = ':1'\nListen = ':2'".into(), "listen: duplicate key"),
        ("listen = ".into(), "line 1"),
        (format_canary(""), "canary \"a\": exactly one of `path` and `command` must be set"),
        (format_canary("path = '~/a'"), "canary \"a\": path: \"~/a\" must be an absolute path"),
        (format_canary("command = 'ls /'"), "canary \"a\": command: expected a list"),
        (format_canary("path = '/a'\ninterval = 5"), "canary \"a\": interval: 5 has no unit"),
        (format_canary("path = '/a'\ntimeout = '0s'"), "canary \"a\": timeout: \"0s\" is not between"),
        (format_canary("path = '/a'\n").repeat(2), "canary 2: name: duplicate canary name \"a\""),
        (format_canary("path = '/a'\n").repeat(65), "canary count 65 exceeds the limit of 64"),
        (format!("a = {}", "[".repeat(100_000)), "line 1"),
    ] {
        assert_contains(&Config::from_toml(&text).unwrap_err().to_string(), expected);
    }
}

#[test]
fn startup_with_missing_or_invalid_file_exits_with_status_2() {
    let directory = create_temp_dir();
    let file = directory.path().join("config.toml");
    for (text, expected) in [
        (None, "No such file"),
        (Some("lisen = ':1'"), "did you mean `listen`?"),
        (Some(&*"#".repeat(2 << 20)), "limit of 1 MiB"),
    ] {
        if let Some(text) = text {
            write_file(&file, text);
        }
        let output = run_command(create_command().arg("--config").arg(&file));
        assert_eq!((output.code, &*output.stdout), (2, ""));
        assert_contains(&output.stderr, expected);
        assert_contains(&output.stderr, file.to_str().unwrap());
    }
}

#[test]
fn flags_override_variables_and_variables_override_file() {
    let directory = create_temp_dir();
    let file = directory.path().join("config.toml");
    write_file(&file, "listen = 'file:1'\nfloor_per_core = '1MiB'\ncanary = []\njobs.top = 5");
    let mut command = create_command();
    command.arg("check").arg("--config").arg(&file);
    assert_contains(&run_command(&mut command).stdout, "file:1");
    command.envs([("IOREGIME_LISTEN", "variable:2"), ("IOREGIME_FLOOR_PER_CORE", "2M"), ("IOREGIME_JOB_TOP", "6")]);
    let output = run_command(&mut command);
    for expected in ["variable:2", "2 MiB/s", " 5\n"] {
        assert_contains(&output.stdout, expected);
    }
    assert_contains(&output.stderr, "IOREGIME_JOB_TOP is ignored; did you mean `IOREGIME_JOBS_TOP`?");
    assert_contains(&run_command(command.args(["--listen", "flag:3"])).stdout, "flag:3");
    assert_contains(
        &run_command(command.env("IOREGIME_LUSTRE_MAX_TARGETS", "x")).stderr,
        "IOREGIME_LUSTRE_MAX_TARGETS: lustre.max_targets",
    );
}

/// A command line that reads `fifo`, to simulate a file on unresponsive storage.
struct BlockedCommand {
    arguments: Vec<String>,
    fifo: PathBuf,
}

/// Creates one command for each kind of file that is read at startup, each with its own FIFO under `directory`.
fn create_blocked_commands(directory: &Path) -> Vec<BlockedCommand> {
    let command_lines = [
        "run --config DIR/fifo",
        "run --web.config.file DIR/fifo",
        "run --web.config.file DIR/web.yml",
        "run --config DIR/config.toml",
        "metrics --config DIR/fifo",
        "check --web.config.file DIR/fifo",
        "audit --profile DIR/fifo",
        "replay --serve DIR/web.yml --web.config.file DIR/fifo",
    ];
    let mut commands = Vec::new();
    for (index, command_line) in command_lines.into_iter().enumerate() {
        let directory = directory.join(index.to_string());
        let fifo = directory.join("fifo");
        write_file(directory.join("web.yml"), "tls_server_config: {cert_file: fifo, key_file: fifo}");
        write_file(directory.join("config.toml"), &format!("audit.profile = {fifo:?}"));
        mkfifoat(CWD, &fifo, Mode::RWXU).unwrap();
        let words = command_line.split(' ').chain(["--listen", "127.0.0.1:0"]);
        let arguments = words.map(|word| word.replace("DIR", directory.to_str().unwrap())).collect();
        commands.push(BlockedCommand { arguments, fifo });
    }
    commands
}

/// Opens `fifo` for writing with `O_NONBLOCK`. Returns `None` if no process has `fifo` open for reading (`ENXIO`).
fn open_fifo_writer(fifo: &Path) -> Option<File> {
    match rustix::fs::open(fifo, OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()) {
        Err(Errno::NXIO) => None,
        descriptor => Some(descriptor.unwrap().into()),
    }
}

#[test]
fn startup_with_blocked_file_terminates_on_signal_and_closes_fifo() {
    for stop_signal in [Signal::TERM, Signal::INT] {
        let directory = create_temp_dir();
        for BlockedCommand { arguments, fifo } in create_blocked_commands(directory.path()) {
            // The test process may inherit `SIG_IGN` for SIGINT, because a shell sets that for background jobs.
            let mut command = Command::new("env");
            command.env_clear().envs(create_command().get_envs().filter_map(|(name, value)| Some((name, value?))));
            let process =
                BackgroundCommand::spawn_process(command.args(["--default-signal=INT", PROGRAM_PATH]).args(&arguments));
            let mut writer = None;
            wait_until("the command opens the FIFO", 8, || {
                writer = open_fifo_writer(&fifo);
                writer.is_some()
            });
            send_signal(process.get_pid(), stop_signal);
            let output = process.wait_for_output(5);
            assert_eq!(
                (output.code, &*output.stderr),
                (-1, ""),
                "exit code and stderr of {arguments:?} after {stop_signal:?}"
            );
            wait_until("the FIFO has no reader", 5, || open_fifo_writer(&fifo).is_none());
        }
    }
}

#[test]
fn startup_with_blocked_file_times_out_with_status_2() {
    let directory = create_temp_dir();
    let commands = create_blocked_commands(directory.path());
    let processes: Vec<_> = commands
        .iter()
        .map(|command| BackgroundCommand::spawn_process(create_command().args(&command.arguments)))
        .collect();
    for (command, process) in commands.iter().zip(processes) {
        process
            .wait_for_output(30)
            .assert_fatal_error(&format!("cannot read {}: timed out after 10 s", command.fifo.display()));
    }
}

#[test]
fn status_with_blocked_config_times_out_and_queries_daemon() {
    let daemon = DaemonProcess::start_with_config("canary = []");
    mkfifoat(CWD, daemon.get_path("fifo"), Mode::RWXU).unwrap();
    let mut command = create_command();
    command.args(["status", "--json", "--fail-on", "stalled", "--listen", &daemon.address]);
    let output =
        BackgroundCommand::spawn_process(command.arg("--config").arg(daemon.get_path("fifo"))).wait_for_output(30);
    assert!(
        output.code == 0 && output.parse_json()["regime"].is_string(),
        "expected exit status 0 and a regime, got status {}: {}{}",
        output.code,
        output.stdout,
        output.stderr
    );
    assert_contains(&output.stderr, "ignoring the configuration file");
    assert_contains(&output.stderr, "timed out after 3 s");
}

#[test]
fn config_from_inherited_descriptor_is_read() {
    let script = "echo 'lisen = 1' | \"$0\" check --config /dev/fd/7 7<&0 </dev/null";
    run_command(Command::new("sh").args(["-c", script, PROGRAM_PATH])).assert_fatal_error("did you mean `listen`?");
}

#[test]
fn rate_with_lower_case_b_is_rejected_at_startup() {
    let directory = create_temp_dir();
    write_file(directory.path().join("config.toml"), "limits.eth0.bandwidth = '10gb/s'");
    let output = run_command(create_command().args(["metrics", "--config", "config.toml"]).current_dir(&directory));
    output.assert_fatal_error("\"10gb/s\" has an ambiguous unit (bits or bytes); write \"10Gbit\" or \"10GiB\"");
}

#[test]
fn file_above_nesting_or_expansion_limit_is_rejected_with_status_2() {
    let alias_levels =
        (1..10).map(|level| format!("k{level}: &a{level} [{}]\n", format!("*a{},", level - 1).repeat(9)));
    let nested_toml = format!("client = {}1{}", format!("{{{}a = ", "a.".repeat(70)).repeat(70), "}".repeat(70));
    let directory = create_temp_dir();
    for (command_line, text, expected) in [
        ("check --web.config.file", "- ".repeat(200_000), "limit of 16 levels"),
        ("check --config", nested_toml.clone(), "limit of 16 levels"),
        ("audit --profile", nested_toml, "limit of 16 levels"),
        ("audit --profile", format!("[client.{}]\na = 1", "x".repeat(1000)), "limit of 255 bytes"),
        ("check --web.config.file", format!("k0: &a0 x\n{}", alias_levels.collect::<String>()), "limit of 50000"),
    ] {
        write_file(directory.path().join("file"), &text);
        let mut command = create_command();
        command.args(command_line.split(' ')).arg(directory.path().join("file"));
        BackgroundCommand::spawn_process(&mut command).wait_for_output(20).assert_fatal_error(expected);
    }
}

#[test]
fn check_merges_drop_ins_in_name_order_and_lists_files() {
    let directory = create_temp_dir();
    for (name, text) in [
        ("config.toml", "listen = 'main:1'\nmax_devices = 71\njobs.top = 72\ncanary = []"),
        ("config.d/20-node.toml", "listen = 'node:3'\njobs.top = 73"),
        ("config.d/10-site.toml", "listen = 'site:2'"),
        ("config.d/30-old.toml.rpmsave", "invalid"),
        ("config.d/.40-hidden.toml", "invalid"),
    ] {
        write_file(directory.path().join(name), text);
    }
    let mut command = create_command();
    command.args(["check", "--config", "config.toml"]).env("IOREGIME_JOBS_TOP", "74").current_dir(&directory);
    let report = run_command(&mut command).stdout.replace(directory.path().to_str().unwrap(), "");
    let words = report.split_whitespace().collect::<Vec<_>>().join(" ");
    for expected in [
        "1 /config.toml 2 /config.d/10-site.toml 3 /config.d/20-node.toml - /config.d/30-old.toml.rpmsave is ignored",
        "listen node:3",
        "max_devices 71",
        "jobs.top 74",
    ] {
        assert_contains(&words, expected);
    }
}

#[test]
fn invalid_drop_in_error_names_file_and_line() {
    let directory = create_temp_dir();
    write_file(directory.path().join("config.toml"), "[[canary]]\nname = 'a'\npath = '/a'");
    write_file(directory.path().join("config.d/z.toml"), "jobs.top = 1");
    for (text, expected) in [
        ("\n[jobs]\ntop = 'x'", "line 3: jobs.top: \"x\" is not a non-negative integer"),
        ("\n\nlisten = ", "TOML parse error at line 3"),
        ("\n[[canary]]\nname = 'b'\npath = '/a'", "line 2: canary \"b\": `path` or `command` duplicates"),
        ("\naudit.profile = '/missing.toml'", "line 2: audit.profile: cannot read /missing.toml"),
    ] {
        write_file(directory.path().join("config.d/a.toml"), text);
        run_command(create_command().args(["check", "--config", "config.toml"]).current_dir(&directory))
            .assert_fatal_error(&format!("/config.d/a.toml: {expected}"));
    }
}

#[test]
fn dangling_drop_in_symlink_fails_startup_but_not_status() {
    let daemon = DaemonProcess::start_with_config("canary = []");
    std::fs::create_dir(daemon.get_path("config.d")).unwrap();
    std::os::unix::fs::symlink("missing", daemon.get_path("config.d/a.toml")).unwrap();
    let run_subcommand = |name| {
        let mut command = create_command();
        run_command(command.args([name, "--listen", &daemon.address, "--config"]).arg(daemon.get_path("config.toml")))
    };
    run_subcommand("check").assert_fatal_error("config.d/a.toml: No such file");
    let output = run_subcommand("status");
    assert_eq!(output.code, 0, "exit status of status; stderr: {}", output.stderr);
    assert_contains(&output.stderr, "ignoring the configuration file");
}

#[test]
fn invalid_node_name_variable_exits_with_status_2() {
    run_command(create_command().arg("check").env("IOREGIME_NODE_NAME", ".."))
        .assert_fatal_error("IOREGIME_NODE_NAME: \"..\" must start with a letter or a digit");
}
