//! Starts the daemon as a child process, sends HTTP requests to the daemon and inspects its processes in `/proc`.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use super::{
    CONDITION_TIMEOUT_SECONDS, MetricsScrape, create_command, create_temp_dir, list_file_names, wait_until, write_file,
};

/// A running daemon that listens on an ephemeral loopback port. Dropping the value kills the process.
pub struct DaemonProcess {
    /// The temporary directory that contains `config.toml`, `log` and the daemon's state.
    pub directory: TempDir,
    /// The listen address as `host:port`. Empty until the daemon listens.
    pub address: String,
    child: Child,
    log_destination: LogDestination,
}

/// The target of the daemon's standard error.
#[derive(Clone, Copy, Debug)]
pub enum LogDestination {
    /// The file `log` in `DaemonProcess::directory`.
    File,
    /// A pipe whose read end is closed.
    BrokenPipe,
    /// Standard error (file descriptor 2) is closed.
    Closed,
}

impl DaemonProcess {
    /// Starts a daemon with the TOML text `config`, and waits until the daemon is ready.
    ///
    /// Each `{}` in `config` is replaced by the path of `directory`, which contains the empty directory `probes`.
    pub fn start_with_config(config: &str) -> Self {
        Self::start_with_options(config, |command| command)
    }

    /// Like `start_with_config`, but `customize_command` can add arguments and environment variables.
    pub fn start_with_options(config: &str, customize_command: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        Self::spawn_process(config, LogDestination::File, customize_command).wait_until_ready()
    }

    /// Spawns a daemon with the TOML text `config`. `address` is empty until `wait_until_ready` returns.
    pub fn spawn_process(
        config: &str,
        log_destination: LogDestination,
        customize_command: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Self {
        let directory = create_temp_dir();
        let config_path = directory.path().join("config.toml");
        write_file(&config_path, &config.replace("{}", directory.path().to_str().unwrap()));
        fs::create_dir(directory.path().join("probes")).unwrap();
        let mut command = create_command();
        command.env("IOREGIME_CONFIG", config_path).env("XDG_STATE_HOME", directory.path());
        customize_command(command.env("IOREGIME_LISTEN", "127.0.0.1:0"));
        Self::new(command, directory, log_destination)
    }

    /// Spawns `command` with its log in `directory`, and waits until the daemon is ready.
    pub fn from_command(command: Command, directory: TempDir) -> Self {
        Self::new(command, directory, LogDestination::File).wait_until_ready()
    }

    /// Spawns `command` with its log in `directory`, and waits only until the daemon listens.
    pub fn from_listening_command(command: Command, directory: TempDir) -> Self {
        Self::new(command, directory, LogDestination::File).wait_until_listening()
    }

    fn new(mut command: Command, directory: TempDir, log_destination: LogDestination) -> Self {
        let log_file = File::create(directory.path().join("log")).unwrap();
        let child = match log_destination {
            LogDestination::File => command.stderr(log_file).spawn(),
            LogDestination::BrokenPipe => command.stderr(std::io::pipe().unwrap().1).spawn(),
            LogDestination::Closed => Command::new("sh")
                .env_clear()
                .envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))))
                .args(["-c", "exec \"$@\" 2>&-", "sh"])
                .arg(command.get_program())
                .args(command.get_args())
                .spawn(),
        };
        Self { directory, address: String::new(), child: child.unwrap(), log_destination }
    }

    /// Sets `address`, and waits until `/-/ready` responds with status 200.
    pub fn wait_until_ready(self) -> Self {
        let daemon = self.wait_until_listening();
        wait_until("GET /-/ready returns status 200", CONDITION_TIMEOUT_SECONDS, || {
            daemon.send_request("/-/ready", &[]).status() == 200
        });
        daemon
    }

    fn wait_until_listening(mut self) -> Self {
        let mut address = None;
        wait_until("the daemon listens on a TCP port", CONDITION_TIMEOUT_SECONDS, || {
            self.assert_running();
            address = match self.log_destination {
                LogDestination::File => self.find_address_in_log(),
                LogDestination::BrokenPipe | LogDestination::Closed => self.find_address_in_socket_table(),
            };
            address.is_some()
        });
        self.address = address.unwrap();
        self
    }

    fn find_address_in_log(&self) -> Option<String> {
        let log = self.read_log();
        let (_, after_scheme) = log.split_once("://")?;
        let (address, _) = after_scheme.split_once("/\n")?;
        Some(address.to_owned())
    }

    /// Finds the daemon's listening socket in `/proc/net/tcp`, for a daemon whose standard error is unwritable.
    fn find_address_in_socket_table(&self) -> Option<String> {
        const TCP_LISTEN: &str = "0A";
        let fd_directory = PathBuf::from(format!("/proc/{}/fd", self.get_pid()));
        let open_files: Vec<_> =
            list_file_names(&fd_directory).iter().filter_map(|fd| fd_directory.join(fd).read_link().ok()).collect();
        fs::read_to_string("/proc/net/tcp").unwrap().lines().find_map(|line| {
            let fields: Vec<_> = line.split_whitespace().collect();
            let local_address = fields[1];
            let state = fields[3];
            let inode = fields[9];
            let port = u16::from_str_radix(local_address.split_once(':')?.1, 16).ok()?;
            let is_daemon_socket = open_files.contains(&format!("socket:[{inode}]").into());
            (is_daemon_socket && state == TCP_LISTEN).then(|| format!("127.0.0.1:{port}"))
        })
    }

    /// Asserts that the daemon's process has not exited.
    #[track_caller]
    pub fn assert_running(&mut self) {
        assert_eq!(self.child.try_wait().unwrap(), None, "daemon process {} exited unexpectedly", self.get_pid());
    }

    /// Returns the path of the entry `name` in `directory`.
    pub fn get_path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Returns the text that the daemon has written to standard error.
    pub fn read_log(&self) -> String {
        fs::read_to_string(self.get_path("log")).unwrap()
    }

    /// Sends a GET request for `path` on a new connection, and returns the response with any status.
    pub fn send_request(&self, path: &str, headers: &[(&str, &str)]) -> ureq::http::Response<ureq::Body> {
        let agent = ureq::Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false)
            .timeout_global(Some(Duration::from_secs(CONDITION_TIMEOUT_SECONDS)))
            .build()
            .new_agent();
        let mut request = agent.get(format!("http://{}{path}", self.address));
        for &(name, value) in headers {
            request = request.header(name, value);
        }
        request.call().unwrap()
    }

    /// Requests `path`, asserts that the status is 200 and returns the body.
    pub fn fetch_text(&self, path: &str) -> String {
        let mut response = self.send_request(path, &[]);
        assert_eq!(response.status(), 200, "expected HTTP status 200 for GET {path}");
        response.body_mut().read_to_string().unwrap()
    }

    /// Requests and parses `/metrics`.
    pub fn scrape_metrics(&self) -> MetricsScrape {
        MetricsScrape::from_exposition(self.fetch_text("/metrics"))
    }

    /// Requests and parses `/api/v1/status`.
    pub fn fetch_status(&self) -> Value {
        serde_json::from_str(&self.fetch_text("/api/v1/status")).unwrap()
    }

    /// Waits until the sum of the series that match `name` and `labels` satisfies `predicate`.
    #[track_caller]
    pub fn wait_for_metric(&self, name: &str, labels: &[&str], predicate: impl Fn(f64) -> bool) {
        wait_until(&format!("the sum of {name} {labels:?} satisfies the predicate"), CONDITION_TIMEOUT_SECONDS, || {
            self.scrape_metrics().sum_series(name, labels).is_some_and(&predicate)
        });
    }

    /// Waits until a series matches `name` and `labels` and equals `expected`. Panics if several series match.
    #[track_caller]
    pub fn wait_for_value(&self, name: &str, labels: &[&str], expected: f64) {
        wait_until(&format!("{name} {labels:?} equals {expected}"), CONDITION_TIMEOUT_SECONDS, || {
            let scrape = self.scrape_metrics();
            scrape.has_series(name, labels) && scrape.get_value(name, labels) == expected
        });
    }

    /// Waits until the log contains `substring`.
    #[track_caller]
    pub fn wait_for_log(&self, substring: &str) {
        wait_until(&format!("the log contains {substring:?}"), CONDITION_TIMEOUT_SECONDS, || {
            self.read_log().contains(substring)
        });
    }

    /// Returns the daemon's process ID.
    pub fn get_pid(&self) -> u32 {
        self.child.id()
    }

    /// Returns the process IDs of the children of all the daemon's threads.
    pub fn list_worker_pids(&self) -> Vec<u32> {
        let task_directory = PathBuf::from(format!("/proc/{}/task", self.get_pid()));
        let mut pids = Vec::new();
        for thread_id in list_file_names(&task_directory) {
            // The thread may have exited since the directory was listed.
            let children = fs::read_to_string(task_directory.join(thread_id).join("children")).unwrap_or_default();
            pids.extend(children.split_whitespace().map(|pid| pid.parse::<u32>().unwrap()));
        }
        pids
    }

    /// Returns the daemon's process ID, followed by the process IDs of the workers.
    pub fn list_process_pids(&self) -> Vec<u32> {
        [self.get_pid()].into_iter().chain(self.list_worker_pids()).collect()
    }

    /// Returns the number of threads of the daemon and the workers.
    pub fn count_threads(&self) -> usize {
        self.count_proc_entries("task")
    }

    /// Returns the number of open file descriptors of the daemon and the workers.
    pub fn count_descriptors(&self) -> usize {
        self.count_proc_entries("fd")
    }

    fn count_proc_entries(&self, subdirectory: &str) -> usize {
        let pids = self.list_process_pids();
        pids.iter().map(|pid| list_file_names(format!("/proc/{pid}/{subdirectory}").as_ref()).len()).sum()
    }

    /// Returns the field `key`, such as `VmRSS`, of the daemon's `/proc/PID/status`, in KiB.
    pub fn read_status_kib(&self, key: &str) -> u64 {
        read_process_status_kib(self.get_pid(), key).unwrap()
    }

    /// Returns the sum of the field `key` of `/proc/PID/status` over the daemon and the workers, in KiB.
    pub fn read_total_status_kib(&self, key: &str) -> u64 {
        self.list_process_pids().into_iter().filter_map(|pid| read_process_status_kib(pid, key)).sum()
    }

    /// Sends `signal` to the daemon, but not to the workers.
    pub fn send_signal(&self, signal: Signal) {
        super::send_signal(self.get_pid(), signal);
    }

    /// Sends SIGTERM, waits for the daemon to exit and asserts that the exit code is 0.
    #[track_caller]
    pub fn terminate_process(&mut self) {
        self.send_signal(Signal::TERM);
        wait_until(
            &format!("daemon process {} exits after SIGTERM", self.get_pid()),
            CONDITION_TIMEOUT_SECONDS,
            || self.child.try_wait().unwrap().is_some(),
        );
        let status = self.child.wait().unwrap();
        assert!(status.success(), "expected exit code 0 after SIGTERM, got {status}");
    }
}

fn read_process_status_kib(pid: u32, key: &str) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
    value.split_whitespace().next()?.parse().ok()
}

impl Drop for DaemonProcess {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("stderr of the daemon process:\n{}", self.read_log());
        }
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
