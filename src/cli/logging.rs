//! Writes the log, notices and the fatal error to standard error, as configured by `--log.level` and `--log.format`.
//!
//! All control characters are escaped here, so callers of the `tracing` macros may pass untrusted text unchanged.

use std::io::{self, Write};
use std::sync::OnceLock;

use clap::ValueEnum;
use tracing::level_filters::LevelFilter;
use tracing::{Dispatch, dispatcher};
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

use crate::sys::sandbox::{self, SandboxProfile};
use crate::util::format::{escape_control_characters, is_control_character};

/// The number of log lines that are queued while standard error blocks. Further lines are dropped.
const MAX_QUEUED_LINES: usize = 1024;

/// The format from `--log.format`, for the messages that bypass the log thread.
static LOG_FORMAT: OnceLock<LogFormat> = OnceLock::new();

// In both enums, the empty alias makes an empty variable select the default, and `help = None` keeps the doc comments
// out of `--help`, which would otherwise switch to its long layout.

/// The value of `--log.level`: the lowest severity that is logged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum LogLevel {
    /// Logs only errors, such as failed reloads.
    #[value(help = None)]
    Error,
    /// Logs errors, saturated or stalled regimes, and failures of sources and canaries.
    #[value(help = None)]
    Warn,
    /// Logs the `Warn` events, startup, reloads, recoveries and all other regime changes.
    #[value(help = None, alias = "")]
    Info,
    /// Logs the `Info` events, the rules and features behind each verdict, each HTTP request and the steps of a reload.
    #[value(help = None)]
    Debug,
    /// Logs every `tracing` event of this crate.
    #[value(help = None)]
    Trace,
}

/// The value of `--log.format`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    /// A timestamp, the level, the message and `name=value` fields.
    #[value(help = None, alias = "")]
    Text,
    /// One JSON object with `timestamp`, `level`, `message` and the fields.
    #[value(help = None)]
    Json,
}

impl From<LogLevel> for LevelFilter {
    fn from(level: LogLevel) -> Self {
        match level {
            LogLevel::Error => Self::ERROR,
            LogLevel::Warn => Self::WARN,
            LogLevel::Info => Self::INFO,
            LogLevel::Debug => Self::DEBUG,
            LogLevel::Trace => Self::TRACE,
        }
    }
}

/// Installs the global logger. Dropping the returned guard flushes the queued lines.
pub fn start_logger(level: LogLevel, format: LogFormat) -> anyhow::Result<WorkerGuard> {
    LOG_FORMAT.get_or_init(|| format);
    if format == LogFormat::Json {
        std::panic::set_hook(Box::new(|panic| print_fatal_error(&panic.to_string())));
    }
    // Standard error may be a file whose writes block indefinitely, so a dedicated thread writes the log.
    let builder = NonBlockingBuilder::default().buffered_lines_limit(MAX_QUEUED_LINES).thread_name("log");
    let (queue, flush_guard) = sandbox::run_sandboxed(SandboxProfile::NoFiles, || Ok(builder.finish(io::stderr())))?;
    dispatcher::set_global_default(create_dispatcher(level, format, move || queue.clone()))?;
    Ok(flush_guard)
}

/// Prints `message`, which is not part of a command's result, to standard error at every log level.
pub fn print_notice(message: &str) {
    print_unfiltered_message(message, || tracing::warn!("{message}"));
}

/// Prints the error `message` with which the process exits.
pub fn print_fatal_error(message: &str) {
    print_unfiltered_message(message, || tracing::error!("{message}"));
}

/// Writes `message` to standard error from the calling thread: in the JSON format by calling `emit_event`, and in the
/// text format after the program name.
fn print_unfiltered_message(message: &str, emit_event: impl FnOnce()) {
    if LOG_FORMAT.get() == Some(&LogFormat::Json) {
        dispatcher::with_default(&create_dispatcher(LogLevel::Warn, LogFormat::Json, io::stderr), emit_event);
    } else {
        let lines: Vec<_> = message.lines().map(escape_control_characters).collect();
        writeln!(io::stderr(), "ioregime: {}", lines.join("\n")).ok();
    }
}

/// Returns a subscriber that writes each event as one line to a writer from `create_writer`.
fn create_dispatcher<W: Write>(
    level: LogLevel,
    format: LogFormat,
    create_writer: impl Fn() -> W + Send + Sync + 'static,
) -> Dispatch {
    let level = LevelFilter::from(level);
    // Dependencies log only warnings and errors, since their debug events would outnumber those of this crate.
    let filter = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level).with_default(level.min(LevelFilter::WARN));
    let layer = tracing_subscriber::fmt::layer()
        .with_writer(move || EscapingWriter { destination: create_writer(), format })
        .with_target(false)
        .log_internal_errors(false);
    let registry = tracing_subscriber::registry().with(filter);
    match format {
        LogFormat::Text => registry.with(layer).into(),
        LogFormat::Json => {
            registry.with(layer.json().flatten_event(true).with_current_span(false).with_span_list(false)).into()
        }
    }
}

/// Escapes the control characters in an event, so that untrusted text cannot forge a line or control a terminal.
/// `tracing-subscriber` passes each event to one `write` call. It leaves newlines in text, and C1 and bidirectional
/// controls in JSON, unescaped.
struct EscapingWriter<W> {
    destination: W,
    format: LogFormat,
}

impl<W: Write> Write for EscapingWriter<W> {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(event);
        let text = text.strip_suffix('\n').unwrap_or(&text);
        let mut line = match self.format {
            LogFormat::Text => escape_control_characters(text),
            LogFormat::Json => escape_json_control_characters(text),
        };
        line.push('\n');
        self.destination.write_all(line.as_bytes())?;
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.destination.flush()
    }
}

/// Replaces each control character in the compact JSON text `json` with its equivalent `\uXXXX` escape.
fn escape_json_control_characters(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        if is_control_character(character) {
            escaped += &format!("\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    const UNTRUSTED_TEXT: &str = "a\n\u{9b}\u{202e}\"b";

    fn capture_log(level: LogLevel, format: LogFormat, emit_events: impl FnOnce()) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        let writer = file.reopen().unwrap();
        dispatcher::with_default(&create_dispatcher(level, format, move || writer.try_clone().unwrap()), emit_events);
        let mut log = String::new();
        file.as_file().read_to_string(&mut log).unwrap();
        log
    }

    #[test]
    fn text_event_with_control_characters_is_one_escaped_line() {
        let log = capture_log(LogLevel::Info, LogFormat::Text, || tracing::info!(error = %UNTRUSTED_TEXT, "x\ny"));
        assert_eq!(log.split_once(" INFO ").unwrap().1, "x\\ny error=a\\n\\u{9b}\\u{202e}\"b\n");
    }

    #[test]
    fn json_event_with_control_characters_is_escaped_and_round_trips() {
        let log = capture_log(LogLevel::Info, LogFormat::Json, || tracing::warn!(path = UNTRUSTED_TEXT, "text"));
        assert_eq!(Vec::from_iter(log.matches(is_control_character)), ["\n"]);
        let event: serde_json::Value = serde_json::from_str(&log).unwrap();
        assert_eq!([&event["level"], &event["message"], &event["path"]], ["WARN", "text", UNTRUSTED_TEXT]);
    }

    #[test]
    fn level_filters_own_events_and_caps_dependencies_at_warn() {
        for (level, expected) in [
            (LogLevel::Error, &[][..]),
            (LogLevel::Info, &["own-info", "dependency-warn"]),
            (LogLevel::Trace, &["own-debug", "own-info", "dependency-warn"]),
        ] {
            let log = capture_log(level, LogFormat::Text, || {
                tracing::debug!("own-debug");
                tracing::info!("own-info");
                tracing::info!(target: "hyper", "dependency-info");
                tracing::warn!(target: "hyper", "dependency-warn");
            });
            let messages = Vec::from_iter(log.lines().filter_map(|line| line.split(' ').next_back()));
            assert_eq!(messages, expected, "messages logged at LogLevel::{level:?}");
        }
    }
}
