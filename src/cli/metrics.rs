//! `ioregime metrics`: prints one sample in the Prometheus text format.

use std::io::{self, Write};
use std::path::Path;

use super::sample_stream::SampleStream;
use super::stdout;
use crate::config::Config;
use crate::output::metrics;
use crate::service::ServiceMode;

/// Samples the kernel files under `root_directory` once, without canaries, and prints the metrics.
pub async fn run_metrics(config: &Config, root_directory: &Path) -> io::Result<()> {
    let snapshot =
        SampleStream::start_sampling(config, root_directory, ServiceMode::ReadOnly)?.receive_sample().await.snapshot;
    stdout::open_raw_writer().write_all(metrics::encode_snapshot(&snapshot, &config.get_output_settings()).as_bytes())
}
