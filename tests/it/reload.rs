//! Tests configuration reloads in a running daemon. `config::watch` has unit tests of debouncing and spurious events.

use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;

use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::process::Signal;

use crate::support::*;

const VALID_PROFILE: &str = "layout.stripe_count = 1";

fn format_floor_setting(mib: u32) -> String {
    format!("floor_per_core = '{mib}MiB'\n")
}

#[track_caller]
fn wait_for_floor(daemon: &DaemonProcess, mib: u32) {
    daemon.wait_for_metric("floor_per_core_bytes_per_second", &[], |floor| floor == f64::from(mib << 20));
}

#[test]
fn config_changed_by_write_rename_or_symlink_swap_is_reloaded() {
    let daemon = DaemonProcess::start_with_config("");
    let file = daemon.get_path("config.toml");
    let temporary_file = daemon.get_path("temporary");
    write_file(&file, &format_floor_setting(1));
    wait_for_floor(&daemon, 1);
    for mib in [2, 3] {
        write_file(&temporary_file, &format_floor_setting(mib));
        fs::rename(&temporary_file, &file).unwrap();
        wait_for_floor(&daemon, mib);
    }
    // As in a Kubernetes ConfigMap, `config.toml` links to `data/config.toml`, and the symlink `data` is swapped.
    for mib in [4, 5] {
        write_file(daemon.get_path(&format!("{mib}/config.toml")), &format_floor_setting(mib));
        symlink(mib.to_string(), &temporary_file).unwrap();
        fs::rename(&temporary_file, daemon.get_path("data")).unwrap();
        if mib == 4 {
            symlink("data/config.toml", &temporary_file).unwrap();
            fs::rename(&temporary_file, &file).unwrap();
        }
        wait_for_floor(&daemon, mib);
    }
    write_file(daemon.get_path("5/config.toml"), &format_floor_setting(6));
    wait_for_floor(&daemon, 6);
    wait_until("the log has one line for each of the 6 reloads", 20, || {
        daemon.read_log().matches("reloaded").count() == 6
    });
}

#[test]
fn drop_in_added_edited_renamed_or_removed_is_reloaded() {
    // The main file is empty, and `config.d` does not exist at the start.
    let daemon = DaemonProcess::start_with_config("");
    let get_drop_in_path = |name: &str| daemon.get_path("config.d").join(name);
    for (name, mib) in [("20.toml", 1), ("30.toml", 2), ("30.toml", 3)] {
        write_file(get_drop_in_path(name), &format_floor_setting(mib));
        wait_for_floor(&daemon, mib);
    }
    fs::rename(get_drop_in_path("30.toml"), get_drop_in_path("10.toml")).unwrap();
    wait_for_floor(&daemon, 1);
    fs::remove_file(get_drop_in_path("20.toml")).unwrap();
    wait_for_floor(&daemon, 3);
    fs::remove_dir_all(daemon.get_path("config.d")).unwrap();
    wait_for_floor(&daemon, 100);
    write_file(get_drop_in_path("10.toml"), &format_floor_setting(4));
    wait_for_floor(&daemon, 4);
}

#[test]
fn drop_in_directory_with_config_map_layout_is_reloaded() {
    let daemon = DaemonProcess::start_with_config("");
    let get_volume_path = |name: &str| daemon.get_path("config.d").join(name);
    // The kubelet writes a hidden directory, swaps the symlink `..data`, and then updates the visible symlinks.
    let mut previous_name = None;
    for (name, mib) in [("a.toml", 1), ("a.toml", 2), ("b.toml", 3)] {
        write_file(get_volume_path(&format!("..{mib}/{name}")), &format_floor_setting(mib));
        symlink(format!("..{mib}"), get_volume_path("..data_tmp")).unwrap();
        fs::rename(get_volume_path("..data_tmp"), get_volume_path("..data")).unwrap();
        if previous_name != Some(name) {
            symlink(format!("..data/{name}"), get_volume_path(name)).unwrap();
            if let Some(previous_name) = previous_name.replace(name) {
                fs::remove_file(get_volume_path(previous_name)).unwrap();
            }
        }
        wait_for_floor(&daemon, mib);
    }
}

#[test]
fn reload_of_invalid_or_truncated_drop_in_keeps_previous_config() {
    let daemon = DaemonProcess::start_with_config("");
    let file = daemon.get_path("config.d/a.toml");
    write_file(&file, &format_floor_setting(9));
    wait_for_floor(&daemon, 9);
    for (text, cause) in [("\nlisen = 1", "line 2: lisen: unknown key"), ("", "the configuration file is empty")] {
        write_file(&file, text);
        daemon.wait_for_log(&format!("config.d/a.toml: {cause}"));
        assert_eq!(daemon.scrape_metrics().sum_series("config_last_reload_successful", &[]), Some(0.0));
        wait_for_floor(&daemon, 9);
    }
    fs::remove_file(&file).unwrap();
    wait_for_floor(&daemon, 100);
    assert_eq!(daemon.scrape_metrics().sum_series("config_last_reload_successful", &[]), Some(1.0));
}

#[test]
fn config_edited_during_startup_is_reloaded() {
    let directory = create_temp_dir();
    let file = directory.path().join("config.toml");
    let profile = directory.path().join("profile");
    write_file(&file, &format!("{}audit.profile = {profile:?}", format_floor_setting(1)));
    mkfifoat(CWD, &profile, Mode::RWXU).unwrap();
    let edited_file = file.clone();
    std::thread::spawn(move || {
        // `open` returns after the daemon has read `config.toml`. Startup then blocks until `pipe` is closed.
        let mut pipe = fs::File::create(profile).unwrap();
        write_file(edited_file, &format_floor_setting(2));
        pipe.write_all(VALID_PROFILE.as_bytes()).unwrap();
    });
    wait_for_floor(&DaemonProcess::start_with_options("", |command| command.arg("--config").arg(&file)), 2);
}

#[test]
fn config_from_pipe_is_applied_and_not_reloaded() {
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(format_floor_setting(3).as_bytes()).unwrap();
    drop(writer);
    let daemon =
        DaemonProcess::start_with_options("", |command| command.args(["--config", "/dev/stdin"]).stdin(reader));
    // A second read of the pipe would return EOF. Sampling for 3 s exceeds the debounce interval.
    daemon.wait_for_metric("regime_seconds_total", &[], |seconds| seconds >= 3.0);
    wait_for_floor(&daemon, 3);
    assert!(
        !daemon.read_log().contains("reload"),
        "expected no reload of --config /dev/stdin in the log: {}",
        daemon.read_log()
    );
}

#[test]
fn audit_profile_change_triggers_reload() {
    let directory = create_temp_dir();
    let profile = directory.path().join("profile.toml");
    write_file(&profile, VALID_PROFILE);
    let daemon = DaemonProcess::start_with_config(&format!("audit.profile = {profile:?}"));
    for (text, expected) in [("layout.stripe_cont = 1", 0.0), (VALID_PROFILE, 1.0)] {
        write_file(&profile, text);
        daemon.wait_for_metric("config_last_reload_successful", &[], |value| value == expected);
    }
}

#[test]
fn sighup_reloads_change_without_inotify_event() {
    let daemon = DaemonProcess::start_with_config("");
    let unwatched_directory = create_temp_dir();
    fs::hard_link(daemon.get_path("config.toml"), unwatched_directory.path().join("link")).unwrap();
    write_file(unwatched_directory.path().join("link"), &format_floor_setting(7));
    daemon.send_signal(Signal::HUP);
    wait_for_floor(&daemon, 7);
}

#[test]
fn reload_of_invalid_empty_or_missing_file_keeps_previous_config() {
    let daemon = DaemonProcess::start_with_config(&format_floor_setting(9));
    let file = daemon.get_path("config.toml");
    for (text, cause) in [
        (Some("floor_per_core = '1MiB'\nlisen = 1"), "did you mean"),
        (Some("\n"), "the configuration file is empty"),
        (None, "No such file"),
    ] {
        match text {
            Some(text) => write_file(&file, text),
            None => fs::remove_file(&file).unwrap(),
        }
        daemon.wait_for_log(cause);
        assert_eq!(daemon.scrape_metrics().sum_series("config_last_reload_successful", &[]), Some(0.0));
        wait_for_floor(&daemon, 9);
    }
    write_file(&file, &format_floor_setting(10));
    wait_for_floor(&daemon, 10);
    assert_eq!(daemon.scrape_metrics().sum_series("config_last_reload_successful", &[]), Some(1.0));
}

#[test]
fn reload_keeps_canary_counters_and_logs_key_that_needs_restart() {
    let format_canary = |name, interval| {
        format!("[[canary]]\nname = '{name}'\ncommand = ['true', '{name}']\ninterval = '{interval}'\n")
    };
    let daemon = DaemonProcess::start_with_config(&(format_canary("kept", "100ms") + &format_canary("dropped", "1s")));
    daemon.wait_for_metric("canary_probes_total", &["canary=kept"], |probe_count| probe_count >= 10.0);
    let initial_scrape = daemon.scrape_metrics();
    write_file(
        daemon.get_path("config.toml"),
        &format!("state_dir = '/elsewhere'\n{}{}", format_canary("kept", "1h"), format_canary("new", "1s")),
    );
    daemon.wait_for_metric("canary_success", &["canary=new"], |success| success == 1.0);
    let final_scrape = daemon.scrape_metrics();
    final_scrape.assert_no_counter_decreased_since(&initial_scrape);
    assert!(final_scrape.sum_series("canary_probes_total", &["canary=kept"]) >= Some(10.0));
    assert_eq!(final_scrape.sum_series("canary_success", &["canary=dropped"]), None);
    assert_contains(&daemon.read_log(), "`state_dir` has changed, and requires a restart");
    wait_until("each canary and the state directory have one worker", 10, || daemon.list_worker_pids().len() == 3);
}
