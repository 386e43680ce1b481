//! Writers for standard output that distinguish its broken pipe from all others. A reader that closes standard output
//! early, as `head` does, is not an error.

use std::io::{self, ErrorKind, Write};

/// The payload of an `io::Error` that is a broken pipe on standard output.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
struct StdoutClosedError;

/// Wraps standard output, and attaches [`StdoutClosedError`] to its broken pipe errors.
struct StdoutWriter<W>(W);

/// Returns a writer that passes bytes unchanged, for JSON and metrics.
pub fn open_raw_writer() -> impl Write {
    StdoutWriter(io::stdout())
}

/// Returns a writer for text, which strips ANSI colours if standard output is not a terminal or `NO_COLOR` is set.
pub fn open_styled_writer() -> impl Write {
    StdoutWriter(anstream::stdout())
}

/// Returns whether `error` is a broken pipe from a writer of this module.
pub fn is_closed_by_reader(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().and_then(io::Error::get_ref).is_some_and(|cause| cause.is::<StdoutClosedError>())
}

fn mark_broken_pipe(error: io::Error) -> io::Error {
    if error.kind() == ErrorKind::BrokenPipe { io::Error::new(ErrorKind::BrokenPipe, StdoutClosedError) } else { error }
}

impl<W: Write> Write for StdoutWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(bytes).map_err(mark_broken_pipe)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush().map_err(mark_broken_pipe)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn is_closed_by_reader_for_broken_pipe_requires_stdout_writer() {
        let (_, mut closed_pipe) = io::pipe().unwrap();
        let plain_error = closed_pipe.write_all(b"x").unwrap_err();
        assert!(!is_closed_by_reader(&plain_error.into()));
        let marked_error = StdoutWriter(closed_pipe).write_all(b"x").unwrap_err();
        assert!(is_closed_by_reader(&marked_error.into()));
    }
}
