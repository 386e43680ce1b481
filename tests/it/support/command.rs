//! Runs commands to completion and captures their exit code and output.

use std::process::{Command, Output};

use serde_json::Value;

use super::assert_contains;

/// The path of the `ioregime` binary under test.
pub const PROGRAM_PATH: &str = env!("CARGO_BIN_EXE_ioregime");

/// Returns a command for the binary under test that ignores the user's environment variables and configuration file.
pub fn create_command() -> Command {
    let mut command = Command::new(PROGRAM_PATH);
    command
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .env("TZ", "UTC")
        .env("IOREGIME_CONFIG", "/dev/null")
        .env("XDG_STATE_HOME", env!("CARGO_TARGET_TMPDIR"));
    command
}

/// The exit code and output of a finished command.
pub struct CommandOutput {
    /// The exit code, or -1 if a signal terminated the process.
    pub code: i32,
    /// The text written to standard output.
    pub stdout: String,
    /// The text written to standard error.
    pub stderr: String,
}

impl From<Output> for CommandOutput {
    fn from(output: Output) -> Self {
        Self {
            code: output.status.code().unwrap_or(-1),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

impl CommandOutput {
    /// Parses `stdout` as one JSON document.
    #[track_caller]
    pub fn parse_json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("stdout is not valid JSON: {error}\n{}{}", self.stdout, self.stderr))
    }

    /// Asserts that the exit code is 2, that `stdout` is empty and that `stderr` contains `expected_message`.
    #[track_caller]
    pub fn assert_fatal_error(&self, expected_message: &str) {
        assert_eq!(self.code, 2, "expected exit code 2; stderr: {}", self.stderr);
        assert_eq!(self.stdout, "", "expected empty stdout; stderr: {}", self.stderr);
        assert_contains(&self.stderr, expected_message);
    }
}

/// Runs `command` and returns its `CommandOutput`, regardless of the exit code.
pub fn run_command(command: &mut Command) -> CommandOutput {
    command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}")).into()
}

/// Runs `command`, asserts that the exit code is 0 and returns the standard output.
pub fn run_checked_command(command: &mut Command) -> String {
    let output = run_command(command);
    assert_eq!(output.code, 0, "expected exit code 0 from {command:?}; output:\n{}{}", output.stdout, output.stderr);
    output.stdout
}
