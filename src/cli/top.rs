//! `ioregime top`: prints the state of the cluster once, or repeatedly on a terminal.

use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clap::Args;

use super::prometheus_arguments::{PrometheusArguments, print_warnings};
use super::status::CLEAR_SCREEN;
use super::stdout;
use crate::cluster::overview::{ClusterOverview, fetch_overview};
use crate::http::PrometheusClient;
use crate::output::cluster::render_overview;
use crate::sys::signal::listen_for_stop_signal;

const REFRESH_INTERVAL: Duration = Duration::from_secs(5);
/// The number of lines of a refreshed screen. With the cursor's line, they fit in a terminal of 24 lines.
const SCREEN_LINE_COUNT: usize = 23;

/// The arguments of `ioregime top`.
#[derive(Args)]
pub struct TopArguments {
    /// The address of Prometheus, the credentials and the timeout.
    #[command(flatten)]
    prometheus: PrometheusArguments,
    /// Print JSON, once
    #[arg(long)]
    json: bool,
    /// Print all rows once, as for a pipe, instead of refreshing every 5 s
    #[arg(long)]
    once: bool,
}

/// Runs `ioregime top`. On a terminal, it refreshes until SIGINT, SIGTERM or the first error.
pub async fn run_top(options: TopArguments) -> Result<()> {
    let client = options.prometheus.create_client()?;
    if !options.json && !options.once && io::stdout().is_terminal() {
        let stop_signal = listen_for_stop_signal()?;
        return tokio::select! {
            result = run_refresh_loop(Arc::new(client)) => result,
            () = stop_signal => Ok(()),
        };
    }
    let (overview, warnings) = client.run_session(fetch_overview)?;
    print_warnings(&warnings);
    Ok(print_overview(&overview, options.json)?)
}

fn print_overview(overview: &ClusterOverview, is_json: bool) -> io::Result<()> {
    if is_json {
        return writeln!(stdout::open_raw_writer(), "{}", serde_json::to_string(overview)?);
    }
    write!(stdout::open_styled_writer(), "{}", render_overview(overview, usize::MAX))
}

async fn run_refresh_loop(client: Arc<PrometheusClient>) -> Result<()> {
    loop {
        let client = client.clone();
        let (overview, warnings) = tokio::task::spawn_blocking(move || client.run_session(fetch_overview)).await??;
        write!(stdout::open_raw_writer(), "{CLEAR_SCREEN}")?;
        write!(stdout::open_styled_writer(), "{}", render_overview(&overview, SCREEN_LINE_COUNT))?;
        print_warnings(&warnings);
        tokio::time::sleep(REFRESH_INTERVAL).await;
    }
}
