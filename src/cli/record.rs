//! `ioregime record`: samples the node, and appends the files that each sample read to a recording.
//!
//! All file I/O runs in `spawn_blocking` tasks, so that canaries and signal handling continue if a write blocks.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::task::spawn_blocking;

use super::arguments::RecordArguments;
use super::output_file::{OutputFile, sync_regular_file};
use super::print_notice;
use super::sample_stream::SampleStream;
use crate::canary::status::CanaryStatus;
use crate::config::Config;
use crate::recording::{RecordedSample, RecordingWriter};
use crate::service::{SamplerOutput, ServiceMode};
use crate::sys::signal::listen_for_stop_signal;
use crate::util::format::{escape_control_characters, format_count, format_duration};
use crate::workload::WorkloadErrorKind;

/// The timeout for completing the recording after SIGINT or SIGTERM.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);

/// Runs `ioregime record` until `--seconds` have been recorded, or SIGINT or SIGTERM is received.
pub async fn run_record(options: RecordArguments, config: &Config, root_directory: &Path) -> Result<()> {
    let stop_signal = listen_for_stop_signal()?;
    let timeout_start_signal = listen_for_stop_signal()?;
    let shutdown_timeout = async {
        timeout_start_signal.await;
        tokio::time::sleep(SHUTDOWN_TIMEOUT).await;
    };
    tokio::select! {
        result = record_samples(&options, config, root_directory, stop_signal) => result,
        () = shutdown_timeout => {
            bail!("writing {} timed out {SHUTDOWN_TIMEOUT:?} after SIGINT or SIGTERM", options.file.display())
        }
    }
}

async fn record_samples(
    options: &RecordArguments,
    config: &Config,
    root_directory: &Path,
    stop_signal: impl Future<Output = ()>,
) -> Result<()> {
    let path = options.file.display();
    let output_file = OutputFile::new_for_recording(&options.file, options.force);
    output_file.check_writable().await?;
    let mut samples = SampleStream::start_sampling(config, root_directory, ServiceMode::Recorder)?;
    match options.seconds {
        Some(seconds) => print_notice(&format!("recording to {path} for {}", format_duration(seconds.into()))),
        None => print_notice(&format!("recording to {path} until Ctrl-C")),
    }

    let mut stop_signal = std::pin::pin!(stop_signal);
    let first_sample = tokio::select! {
        output = samples.receive_sample() => extract_recorded_sample(output),
        () = &mut stop_signal => bail!("interrupted before the first sample; {path} was not written"),
    };
    let start_seconds = first_sample.time.get_monotonic_seconds();
    let mut writer = match spawn_blocking(move || start_recording(&output_file, first_sample)).await? {
        Ok(writer) => writer,
        Err(error) => {
            samples.stop_sampling().await;
            return Err(error.context(format!("cannot write {path}")));
        }
    };

    let mut sample_count = 1;
    let mut reported_canaries = BTreeSet::new();
    let write_result = loop {
        let output = tokio::select! {
            output = samples.receive_sample() => output,
            () = &mut stop_signal => break Ok(writer),
        };
        report_permission_errors(&output.snapshot.canaries, &mut reported_canaries);
        let sample = extract_recorded_sample(output);
        let elapsed_seconds = sample.time.get_monotonic_seconds() - start_seconds;
        writer = match spawn_blocking(move || writer.append_sample(sample).map(|()| writer)).await? {
            Ok(writer) => writer,
            Err(error) => break Err(error),
        };
        sample_count += 1;
        if options.seconds.is_some_and(|max_seconds| elapsed_seconds.round() >= max_seconds.into()) {
            break Ok(writer);
        }
    };
    samples.stop_sampling().await;

    let summary = format!("{path} contains {}", format_count(sample_count, "sample"));
    spawn_blocking(|| sync_regular_file(&write_result?.finish_archive()?))
        .await?
        .with_context(|| format!("{summary}; a subsequent write failed"))?;
    print_notice(&summary);
    Ok(())
}

fn extract_recorded_sample(output: SamplerOutput) -> RecordedSample {
    output
        .recorded_sample
        .expect("recorded_sample is None, but ServiceMode::Recorder should set it in each SamplerOutput")
}

/// Writes `first_sample` and then renames the temporary file, so that a failed start preserves the previous file.
fn start_recording(output_file: &OutputFile, first_sample: RecordedSample) -> Result<RecordingWriter<File>> {
    let (file, pending_rename) = output_file.open_file()?;
    let mut writer = RecordingWriter::new(file.try_clone()?)?;
    writer.append_sample(first_sample)?;
    pending_rename.commit_file(&file)?;
    Ok(writer)
}

/// Prints a notice for each canary with a permission error that is not yet in `reported_canaries`. Without the notice,
/// only the replay would show that the recording ran as the wrong user.
fn report_permission_errors(canaries: &[CanaryStatus], reported_canaries: &mut BTreeSet<Arc<str>>) {
    for canary in canaries {
        if canary.get_error_kind() == Some(WorkloadErrorKind::Permission)
            && reported_canaries.insert(canary.name.clone())
        {
            let name = escape_control_characters(&canary.name);
            print_notice(&format!(
                "permission denied for canary {name}. {}",
                WorkloadErrorKind::Permission.get_advice()
            ));
        }
    }
}
