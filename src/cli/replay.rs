//! `ioregime replay`: reclassifies a recording, and prints the verdicts, writes an HTML report or serves HTTP.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::ControlFlow;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::arguments::ReplayArguments;
use super::output_file::OutputFile;
use super::{print_notice, stdout};
use crate::config::Config;
use crate::http::{BoundPort, SnapshotStore, web_config};
use crate::monitor::Snapshot;
use crate::monitor::history::RegimeHistory;
use crate::output::explanation::{ExplainedVerdict, render_explanation};
use crate::output::replay_report::{ReplayPageBuilder, TimelineRenderer};
use crate::recording::{self, ReplayCompletionStatus};
use crate::regime::ClassificationResult;
use crate::sys::file_reader::{FileReader, STARTUP_TIMEOUT};
use crate::sys::signal::listen_for_stop_signal;

/// The maximum delay between two samples under `--serve`, and the delay between repetitions of the recording.
const MAX_PAUSE: Duration = Duration::from_secs(5);

/// Runs `ioregime replay`: serves `options.file` over HTTP with `--serve`, and otherwise prints its verdicts.
pub async fn run_replay(options: ReplayArguments, config: &Config) -> Result<()> {
    let title = options.file.file_name().unwrap_or_default().to_string_lossy().into_owned();
    if options.serve {
        serve_recording(options, title, config).await
    } else {
        print_recording(&options, &title, config).await
    }
}

/// Prints the timeline, the explanations or the JSON verdicts, and writes the HTML page if `--html` is set.
async fn print_recording(options: &ReplayArguments, title: &str, config: &Config) -> Result<()> {
    let mut page_file = None;
    let mut is_page_on_stdout = false;
    if let Some(path) = &options.html {
        ensure!(!is_same_file(path, &options.file), "--html would overwrite the recording {}", options.file.display());
        is_page_on_stdout = is_same_file(path, "/dev/stdout".as_ref());
        let file = OutputFile::new_for_report(path, options.force);
        file.check_writable().await.context("--html")?;
        page_file = Some(file);
    }

    let mut json_output = BufWriter::new(stdout::open_raw_writer());
    let mut timeline = TimelineRenderer::new(title);
    let mut print_snapshot = |snapshot: &Snapshot| -> io::Result<()> {
        let assessment = &snapshot.assessment;
        if options.json {
            write_json_line(&mut json_output, assessment, options.explain)?;
        } else if options.explain && !is_page_on_stdout {
            let text = render_explanation(&assessment.verdict, &assessment.build_trace());
            write!(stdout::open_styled_writer(), "{text}")?;
        } else if !is_page_on_stdout && let Some(line) = timeline.add_snapshot(snapshot) {
            writeln!(stdout::open_styled_writer(), "{line}")?;
        }
        Ok(())
    };
    let mut page_builder = ReplayPageBuilder::default();
    let mut print_result = Ok(());
    let play_result = play_recording(&options.file, |snapshot| {
        if print_result.is_ok() {
            print_result = print_snapshot(&snapshot);
        }
        // The HTML page includes every sample, even after a write to standard output has failed.
        if page_file.is_some() {
            page_builder.add_snapshot(&snapshot);
        } else if print_result.is_err() {
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    });

    // `play_result` is checked last, so that the samples before a corrupt part of the recording are still shown.
    print_result = print_result.and_then(|()| json_output.flush());
    if let Some(lines) = timeline.render_last_lines() {
        print_result = print_result.and_then(|()| writeln!(stdout::open_styled_writer(), "{lines}"));
    }
    match &play_result {
        Ok(ReplayCompletionStatus::Truncated) => page_builder.mark_incomplete("the file is truncated".into()),
        Ok(ReplayCompletionStatus::Complete | ReplayCompletionStatus::Cancelled) => {}
        Err(error) => page_builder.mark_incomplete(error.root_cause().to_string()),
    }
    if let Some(file) = page_file
        && let Some(page) = page_builder.render_page(title, &config.get_output_settings())
    {
        file.write_content(page).await?;
    }
    play_result?;
    Ok(print_result?)
}

/// Writes the verdict of `assessment` as one line of JSON, with the key `explanation` if `should_explain`.
fn write_json_line(output: &mut impl Write, assessment: &ClassificationResult, should_explain: bool) -> io::Result<()> {
    if should_explain {
        serde_json::to_writer(&mut *output, &ExplainedVerdict::new(&assessment.verdict, &assessment.build_trace()))?;
    } else {
        serde_json::to_writer(&mut *output, &assessment.verdict)?;
    }
    writeln!(output)
}

/// Returns whether `first_path` and `second_path` exist and resolve to the same inode.
pub fn is_same_file(first_path: &Path, second_path: &Path) -> bool {
    match (first_path.metadata(), second_path.metadata()) {
        (Ok(first), Ok(second)) => first.dev() == second.dev() && first.ino() == second.ino(),
        _ => false,
    }
}

/// Passes each snapshot of the recording at `path` to `on_snapshot`, until `on_snapshot` returns `Break`.
fn play_recording(path: &Path, on_snapshot: impl FnMut(Snapshot) -> ControlFlow<()>) -> Result<ReplayCompletionStatus> {
    let describe_error = || format!("cannot replay {}", path.display());
    let file = File::open(path).with_context(describe_error)?;
    let status = recording::replay_recording(file, on_snapshot).with_context(describe_error)?;
    if status == ReplayCompletionStatus::Truncated {
        print_notice(&format!("{} is truncated, and was replayed up to its last complete sample", path.display()));
    }
    Ok(status)
}

/// Serves the recording at `listen` as a daemon would, until SIGTERM or SIGINT.
async fn serve_recording(options: ReplayArguments, title: String, config: &Config) -> Result<()> {
    let policy = web_config::load_policy(config, &mut FileReader::with_timeout(STARTUP_TIMEOUT))?;
    let store = Arc::new(SnapshotStore::new(title, true, config.get_output_settings()));
    let stop_signal = listen_for_stop_signal()?;
    let _server = BoundPort::bind(&config.listen)?.start_server(store.clone(), policy, async {})?;
    let playback = tokio::task::spawn_blocking(move || -> Result<()> {
        loop {
            publish_recording(&options.file, options.speed, &store)?;
            tracing::info!(path = %options.file.display(), "reached the end of the recording; restarting the replay");
            std::thread::sleep(MAX_PAUSE);
        }
    });
    tokio::select! {
        result = playback => result?,
        () = stop_signal => Ok(()),
    }
}

/// Publishes the snapshots of the recording at `path` to `store`, at `speed` times the recorded rate.
fn publish_recording(path: &Path, speed: u32, store: &SnapshotStore) -> Result<()> {
    let mut previous_sample_ms = None;
    play_recording(path, |snapshot| {
        let sample_ms = snapshot.sample.time.monotonic_ms;
        match previous_sample_ms {
            Some(previous_ms) => {
                std::thread::sleep(Duration::from_millis(sample_ms - previous_ms).min(MAX_PAUSE) / speed);
            }
            None => *store.history.lock() = RegimeHistory::default(),
        }
        previous_sample_ms = Some(sample_ms);
        store.publish_snapshot(snapshot);
        ControlFlow::Continue(())
    })?;
    Ok(())
}
