//! Replays a recording without delay, and prints what a periodic scrape of its daemon would have returned.
//!
//! Each line of standard output is a JSON object with the keys `unix_ms`, `verdict` and `metrics`, which is the
//! Prometheus text. `tests/fleet/recorded.py` evaluates the alerting rules on that output.

use std::fs::File;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use ioregime::config::Config;
use ioregime::output::metrics;
use ioregime::recording::replay_recording;
use serde_json::json;

#[derive(Parser)]
struct ScrapeArguments {
    /// Path of the recording
    file: PathBuf,
    /// Recorded time between two scrapes
    #[arg(long, default_value = "15s", value_parser = humantime::parse_duration)]
    period: Duration,
}

fn main() -> Result<()> {
    let ScrapeArguments { file, period } = ScrapeArguments::parse();
    ensure!(!period.is_zero(), "--period must be greater than 0");
    let settings = Config::default().get_output_settings();
    let input = File::open(&file).with_context(|| format!("cannot open {}", file.display()))?;
    let mut next_scrape_seconds = None;
    replay_recording(input, |snapshot| {
        let time = snapshot.sample.time;
        let sample_seconds = time.get_monotonic_seconds();
        // The scrapes are half a second out of phase with the samples, so that jitter does not change their order.
        let scrape_seconds = next_scrape_seconds.get_or_insert(sample_seconds - 0.5);
        while *scrape_seconds <= sample_seconds {
            let text = metrics::encode_snapshot(&snapshot, &settings);
            println!("{}", json!({"unix_ms": time.unix_ms, "verdict": snapshot.assessment.verdict, "metrics": text}));
            *scrape_seconds += period.as_secs_f64();
        }
        ControlFlow::Continue(())
    })
    .with_context(|| format!("cannot replay {}", file.display()))?;
    Ok(())
}
