//! The subcommands and flags. The doc comments in this file are the text of `--help`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, value_parser};

use super::logging::{LogFormat, LogLevel};
use super::values;
use super::values::{HostList, RegimeSelection};
use crate::experiment::sweep::InputMode;
use crate::util::units::parse_byte_rate;

/// The maximum stream, job and node count. Each requires a thread, or a state file that the leader node polls.
const MAX_TASK_COUNT: i64 = 4096;
/// The allowed file sizes: from one 64 KiB request to more than the memory of any node.
const FILE_SIZE_RANGE: std::ops::RangeInclusive<u64> = 64 << 10..=1 << 48;

/// Names the storage saturation regime of this node as it happens, for Prometheus and for people
#[derive(Parser)]
#[command(version, after_help = "Exit status: 0 on success, 1 if a check failed, 2 if the command could not run.")]
pub struct Arguments {
    /// The subcommand. `None` runs the daemon.
    #[command(subcommand)]
    pub command: Option<Subcommand>,
    /// The configuration file [default: /etc/ioregime/config.toml, if it exists]
    #[arg(long, global = true, env = "IOREGIME_CONFIG", value_name = "FILE")]
    pub config: Option<OsString>,
    /// The address on which the daemon listens [default: 127.0.0.1:10469]
    #[arg(long, global = true, env = "IOREGIME_LISTEN", value_name = "ADDR", value_parser = values::parse_listen_flag)]
    pub listen: Option<String>,
    /// The TLS and password settings, in the YAML format of Prometheus exporters
    #[arg(long = "web.config.file", global = true, env = "IOREGIME_WEB_CONFIG_FILE", value_name = "FILE")]
    pub web_config_file: Option<OsString>,
    /// Read proc/ and sys/ under this directory [default: /]
    #[arg(long, global = true, env = "IOREGIME_ROOT", value_name = "DIR")]
    pub root: Option<OsString>,
    /// The directory for baselines and the default canary [default: ~/.local/state/ioregime; for root, /var/lib/ioregime]
    #[arg(long, global = true, env = "IOREGIME_STATE_DIR", value_name = "DIR")]
    pub state_dir: Option<OsString>,
    /// Log only events of this severity or higher
    #[arg(long = "log.level", global = true, env = "IOREGIME_LOG_LEVEL", value_name = "LEVEL")]
    #[arg(default_value = "info", ignore_case = true)]
    pub log_level: LogLevel,
    /// The format of the messages on standard error
    #[arg(long = "log.format", global = true, env = "IOREGIME_LOG_FORMAT", value_name = "FORMAT")]
    #[arg(default_value = "text", ignore_case = true)]
    pub log_format: LogFormat,
}

/// The subcommands of the program.
#[derive(clap::Subcommand)]
pub enum Subcommand {
    /// Run the daemon (the default)
    Run,
    /// Print one sample as Prometheus text, without canaries
    Metrics,
    /// Show the daemon's verdict, or sample for a few seconds if none runs
    Status(StatusArguments),
    /// List this node's past saturations, stalls and conditions, or show one
    Incidents(super::incidents::IncidentsArguments),
    /// Show what holds the cluster back now, grouped by cause and worst first
    Top(super::top::TopArguments),
    /// Show whether storage held a job back, when, and whose load that was
    Job(super::job::JobArguments),
    /// Print the Prometheus rules, with a site's thresholds, links and exemptions
    Rules(super::rules::RulesArguments),
    /// Validate the configuration, and test each source and canary
    Check,
    /// Compare Lustre's tunables, and a directory's stripe layout, with a profile; changes nothing
    Audit(AuditArguments),
    /// Write a recording
    Record(RecordArguments),
    /// Show the timeline of a recording
    Replay(ReplayArguments),
    /// Measure throughput per physical core against the floor, as SAS's rhel_iotest.sh does
    Qualify(QualifyArguments),
    /// Measure the efficiency of analysis jobs by job count, buffer size and staging mode
    Sweep(SweepArguments),
}

/// The arguments of `ioregime status`.
#[derive(Args)]
pub struct StatusArguments {
    /// Print JSON; with --watch, one line each second
    #[arg(long)]
    pub json: bool,
    /// Refresh every second, until Ctrl-C or a --fail-on regime
    #[arg(long)]
    pub watch: bool,
    /// Exit with 1 if this node's own storage is in one of these regimes; `saturated` means all six saturated regimes
    #[arg(long, value_name = "REGIME,…", value_delimiter = ',', value_parser = values::parse_regimes)]
    pub fail_on: Vec<RegimeSelection>,
    /// Apply --fail-on to shared storage too, whose faults fail every node at once
    #[arg(long, requires = "fail_on")]
    pub include_shared: bool,
    /// Apply --fail-on only to a regime that has lasted this long, such as 1m
    #[arg(long = "for", value_name = "TIME", requires = "fail_on", value_parser = values::parse_duration_argument)]
    pub min_duration: Option<Duration>,
}

/// The arguments of `ioregime audit`.
#[derive(Args)]
pub struct AuditArguments {
    /// The built-in `sas`, or a TOML file [default: audit.profile, or else sas]
    #[arg(long, value_name = "sas|FILE")]
    pub profile: Option<String>,
    /// Also check the stripe layout that new files in this directory inherit
    #[arg(long, value_name = "DIR")]
    pub dir: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

/// The arguments of `ioregime record`.
#[derive(Args)]
pub struct RecordArguments {
    /// The file to write, such as incident.tar.zst
    pub file: PathBuf,
    /// Stop after this many seconds [default: at Ctrl-C]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub seconds: Option<u32>,
    /// Overwrite the file if it exists
    #[arg(long)]
    pub force: bool,
}

/// The arguments of `ioregime replay`.
#[derive(Args)]
pub struct ReplayArguments {
    /// The recording to play
    pub file: PathBuf,
    /// Print each sample's verdict as a line of JSON
    #[arg(long)]
    pub json: bool,
    /// Print the rule and the features behind each sample's verdict
    #[arg(long)]
    pub explain: bool,
    /// Write the page for the whole recording as one HTML file
    #[arg(long, value_name = "OUT")]
    pub html: Option<PathBuf>,
    /// With --html, overwrite a file that is not an ioregime report
    #[arg(long, requires = "html")]
    pub force: bool,
    /// Serve the recording over HTTP like a daemon, in a loop
    #[arg(long, conflicts_with_all = ["json", "explain", "html"])]
    pub serve: bool,
    /// With --serve, play this many times faster
    #[arg(long, value_name = "N", default_value_t = 1, requires = "serve", value_parser = value_parser!(u32).range(1..))]
    pub speed: u32,
}

/// The arguments that `ioregime qualify` and `ioregime sweep` share.
#[derive(Args)]
pub struct ExperimentArguments {
    /// A directory on the storage to test. The run creates a subdirectory in it, and removes that at the end
    #[arg(value_name = "DIR")]
    pub directory: PathBuf,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Also write the report with its plots as one HTML file
    #[arg(long, value_name = "OUT")]
    pub html: Option<PathBuf>,
    /// With --html, overwrite a file that is not an ioregime report
    #[arg(long, requires = "html")]
    pub force: bool,
    /// Fail if storage or another node does not respond for this long; nodes have twice this time to join
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = values::parse_timeout)]
    pub timeout: Duration,
}

/// The arguments of `ioregime qualify`.
#[derive(Args)]
pub struct QualifyArguments {
    /// The number of streams on this node; each represents one core [default: the physical core count]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=MAX_TASK_COUNT))]
    pub streams: Option<u16>,
    /// Write and read one file of this size in each stream, once [default: passes for one to three minutes]
    #[arg(long, value_name = "S", value_parser = values::create_size_parser(FILE_SIZE_RANGE))]
    pub size: Option<u64>,
    /// Use the method of rhel_iotest.sh, which needs cores × memory of space, and print its two result lines
    #[arg(long)]
    pub full: bool,
    /// The throughput that each core must get, such as 100MiB; 0 gives no verdict [default: floor_per_core]
    #[arg(long, value_name = "RATE", value_parser = parse_byte_rate)]
    pub floor: Option<f64>,
    /// The total number of nodes, which coordinate through DIR and are tested in groups of increasing size
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=MAX_TASK_COUNT))]
    pub nodes: u16,
    /// The names of the nodes, such as node[01-16], for reporting those that do not join
    #[arg(long, value_name = "LIST", env = "SLURM_STEP_NODELIST", value_parser = values::parse_host_list)]
    pub nodelist: Option<HostList>,
    /// The directory, the output options and the timeout.
    #[command(flatten)]
    pub experiment: ExperimentArguments,
}

/// The arguments of `ioregime sweep`.
#[derive(Args)]
pub struct SweepArguments {
    /// The job counts to test [default: a search for the knee, from 1 to 48]
    #[arg(long, value_name = "N,…", value_delimiter = ',')]
    #[arg(value_parser = value_parser!(u16).range(1..=MAX_TASK_COUNT))]
    pub jobs: Option<Vec<u16>>,
    /// The sizes of one read [default: 4k,64k,128k in direct mode, and 4k in staged mode]
    #[arg(long, value_name = "S,…", value_delimiter = ',', value_parser = values::parse_buffer_size)]
    pub buffer: Option<Vec<u64>>,
    /// Whether the jobs read from DIR or from a local copy
    #[arg(long, value_name = "MODE,…", value_delimiter = ',', default_value = "direct,staged", ignore_case = true)]
    pub mode: Vec<InputMode>,
    /// The size of the record that a job reads for one event
    #[arg(long, value_name = "S", default_value = "4k", value_parser = values::create_size_parser(1..=1 << 30))]
    pub record: u64,
    /// The fraction of its file that a job reads
    #[arg(long = "share", value_name = "SHARE", default_value = "25%", value_parser = values::parse_ratio)]
    pub read_fraction: f64,
    /// Read the records in file order instead of random order
    #[arg(long)]
    pub in_order: bool,
    /// The compute time after each record, simulated by sleeping
    #[arg(long, value_name = "TIME", default_value = "2ms", value_parser = values::parse_compute_time)]
    pub compute: Duration,
    /// The size of each job's file [default: enough files of 16MiB to exceed a server's cache]
    #[arg(long, value_name = "S", value_parser = values::create_size_parser(FILE_SIZE_RANGE))]
    pub file_size: Option<u64>,
    /// The measurement time for each point
    #[arg(long, value_name = "N", default_value = "6", value_parser = values::parse_duration_argument)]
    pub seconds: Duration,
    /// The local scratch directory for staging [default: $TMPDIR or /tmp; /var/tmp if that is memory]
    #[arg(long, value_name = "DIR")]
    pub scratch: Option<PathBuf>,
    /// The directory, the output options and the timeout.
    #[command(flatten)]
    pub experiment: ExperimentArguments,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn log_flags_after_subcommand_ignore_case_and_default_if_empty() {
        for (level, format, expected) in [
            ("--log.level=DEBUG", "--log.format=json", (LogLevel::Debug, LogFormat::Json)),
            ("--log.level=", "--log.format=", (LogLevel::Info, LogFormat::Text)),
        ] {
            let arguments = Arguments::try_parse_from(["ioregime", "check", level, format]).unwrap();
            assert_eq!((arguments.log_level, arguments.log_format), expected);
        }
    }
}
