//! The steps that precede every command: loading the configuration and validating the paths in the arguments.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::CommandFactory;
use tracing::debug;

use super::arguments::{Arguments, Subcommand};
use super::print_notice;
use crate::config::{self, Config, ConfigOrigin};
use crate::sys::file_reader::{FileReader, STARTUP_TIMEOUT};
use crate::sys::hostname::check_node_name_variable;
use crate::sys::sandbox::{self, SandboxProfile};

/// Replaces `STARTUP_TIMEOUT` for `status`, which must also sample within the 60 s that Slurm allows a health check.
const STATUS_STARTUP_TIMEOUT: Duration = Duration::from_secs(3);

/// The loaded `Config`, its origin and the validated `--root` directory, which all subcommands use.
pub struct CommandContext {
    /// The configuration file, and the flags that override its keys.
    pub origin: ConfigOrigin,
    /// The configuration loaded from `origin`.
    pub config: Config,
    /// The reader that loaded `config`. The daemon's watcher detects changes against the file contents it recorded.
    pub config_reader: FileReader,
    /// The absolute path of the directory that holds `proc/` and `sys/`.
    pub root_directory: PathBuf,
    /// Whether the arguments have `--root` but no `--listen`.
    pub has_root_without_listen: bool,
}

impl CommandContext {
    /// Loads the configuration that `arguments` select. Each file access has a timeout, because I/O can block.
    pub fn from_arguments(arguments: &Arguments) -> Result<Self> {
        let is_status = matches!(arguments.command, Some(Subcommand::Status(_) | Subcommand::Incidents(_)));
        let uses_only_prometheus = matches!(arguments.command, Some(Subcommand::Top(_) | Subcommand::Job(_)));
        let timeout = if is_status { STATUS_STARTUP_TIMEOUT } else { STARTUP_TIMEOUT };
        let mut config_reader = FileReader::with_timeout(timeout);
        let origin = ConfigOrigin {
            file: resolve_path_flag(arguments.config.as_deref())?,
            listen: arguments.listen.clone().filter(|address| !address.is_empty()),
            web_config_file: resolve_path_flag(arguments.web_config_file.as_deref())?,
            state_dir: resolve_path_flag(arguments.state_dir.as_deref())?,
        }
        .with_system_file_fallback(&config_reader);
        print_unknown_variable_warnings();
        check_node_name_variable()?;

        // The sandbox gives the first load the same permissions as a later reload.
        let config =
            match sandbox::run_sandboxed(SandboxProfile::UserFiles, || Ok(origin.load_config(&mut config_reader)))? {
                // The daemon keeps running if its configuration file becomes invalid, so `status` must not fail either.
                Err(error) if (is_status || uses_only_prometheus) && error.is_in_existing_file() => {
                    print_notice(&format!("ignoring the configuration file: {error}"));
                    origin.load_config_without_files()?
                }
                result => result?,
            };
        debug!(paths = ?config.files.merged_paths, "loaded the configuration");

        let root_flag = resolve_path_flag(arguments.root.as_deref())?;
        let has_root_without_listen = root_flag.is_some() && origin.listen.is_none();
        let root_directory = root_flag.unwrap_or_else(|| "/".into());
        check_root_directory(&root_directory, timeout)?;
        if let Some(path) = arguments.command.as_ref().and_then(get_path_argument) {
            FileReader::with_timeout(timeout)
                .check_lookup(path)
                .with_context(|| format!("cannot access {}", path.display()))?;
        }
        Ok(Self { origin, config, config_reader, root_directory, has_root_without_listen })
    }
}

/// Returns the absolute path for the `value` of a flag. An empty value, as from an empty variable, counts as unset.
pub fn resolve_path_flag(value: Option<&OsStr>) -> io::Result<Option<PathBuf>> {
    value.filter(|path| !path.is_empty()).map(std::path::absolute).transpose()
}

fn print_unknown_variable_warnings() {
    let command = Arguments::command();
    let prometheus_flags = command.find_subcommand("top").into_iter().flat_map(clap::Command::get_arguments);
    let flag_variables = command.get_arguments().chain(prometheus_flags).filter_map(|flag| flag.get_env()?.to_str());
    for warning in config::iter_unknown_variable_warnings(flag_variables) {
        print_notice(&warning);
    }
}

/// Returns the path that `command` opens in this process. `qualify` and `sweep` open theirs in a worker process.
fn get_path_argument(command: &Subcommand) -> Option<&Path> {
    match command {
        Subcommand::Audit(options) => options.dir.as_deref(),
        Subcommand::Record(options) => Some(&options.file),
        Subcommand::Replay(options) => Some(&options.file),
        _ => None,
    }
}

/// Fails unless `root_directory` contains `proc/` or `sys/`, and both lookups finish within `timeout`.
fn check_root_directory(root_directory: &Path, timeout: Duration) -> Result<()> {
    // Lookups of `/proc` and `/sys` under `/` cannot block on storage, so they need no worker process.
    let reader = if root_directory == "/" { FileReader::default() } else { FileReader::with_timeout(timeout) };
    let mut has_kernel_directory = false;
    for name in ["proc", "sys"] {
        match reader.check_directory(&root_directory.join(name)) {
            Ok(()) => has_kernel_directory = true,
            Err(error) if error.cause.kind() == io::ErrorKind::TimedOut => bail!("--root: {error}"),
            Err(_) => {}
        }
    }
    ensure!(has_kernel_directory, "--root: {} has neither proc/ nor sys/", root_directory.display());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn path_flag_is_unset_if_empty_and_otherwise_absolute() {
        assert_eq!(resolve_path_flag(Some("".as_ref())).unwrap(), None);
        let expected = std::env::current_dir().unwrap().join("state");
        assert_eq!(resolve_path_flag(Some("state".as_ref())).unwrap(), Some(expected));
    }
}
