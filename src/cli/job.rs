//! `ioregime job`: prints whether storage held one job back, and writes the HTML report.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::output_file::OutputFile;
use super::prometheus_arguments::{PrometheusArguments, print_warnings};
use super::replay::is_same_file;
use super::stdout;
use crate::cluster::job::fetch_job_report;
use crate::output::cluster::{render_job_page, render_job_text};
use crate::util::units::parse_duration;

/// The limit on the length of a job ID. The daemon exports no longer one.
const MAX_JOB_ID_BYTES: usize = 512;
const MIN_LOOKBACK: Duration = Duration::from_mins(5);
const MAX_LOOKBACK: Duration = Duration::from_hours(366 * 24);

/// The arguments of `ioregime job`.
#[derive(Args)]
pub struct JobArguments {
    /// The scheduler's ID of the job, or its ID in the job_stats of the Lustre servers
    #[arg(value_name = "ID", value_parser = parse_job_id)]
    jobid: String,
    /// The address of Prometheus, the credentials and the timeout.
    #[command(flatten)]
    prometheus: PrometheusArguments,
    /// How far back to search for the job, from 5m to 366d
    #[arg(long, value_name = "TIME", default_value = "7d", value_parser = parse_lookback)]
    since: Duration,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Also write the report with its plots as one HTML file
    #[arg(long, value_name = "OUT")]
    html: Option<PathBuf>,
    /// With --html, overwrite a file that is not an ioregime report
    #[arg(long, requires = "html")]
    force: bool,
}

/// Runs `ioregime job`.
pub async fn run_job(options: JobArguments) -> Result<()> {
    let client = options.prometheus.create_client()?;
    let page_file = options.html.as_deref().map(|path| OutputFile::new_for_report(path, options.force));
    if let Some(file) = &page_file {
        file.check_writable().await.context("--html")?;
    }
    let (report, warnings) = client.run_session(|api| fetch_job_report(api, &options.jobid, options.since))?;
    print_warnings(&warnings);
    if let Some(file) = page_file {
        file.write_content(render_job_page(&report)).await?;
    }
    if options.json {
        writeln!(stdout::open_raw_writer(), "{}", serde_json::to_string(&report)?)?;
    } else if !options.html.is_some_and(|path| is_same_file(&path, "/dev/stdout".as_ref())) {
        write!(stdout::open_styled_writer(), "{}", render_job_text(&report))?;
    }
    Ok(())
}

fn parse_job_id(text: &str) -> Result<String> {
    ensure!((1..=MAX_JOB_ID_BYTES).contains(&text.len()), "expected a job ID of 1 to {MAX_JOB_ID_BYTES} bytes");
    Ok(text.into())
}

fn parse_lookback(text: &str) -> Result<Duration> {
    Ok(parse_duration(text, MIN_LOOKBACK..=MAX_LOOKBACK)?)
}
