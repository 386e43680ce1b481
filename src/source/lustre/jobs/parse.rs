//! Parses one `job_stats` file as a stream, and yields its job ids and counters.
//!
//! The format resembles YAML, but a YAML parser cannot be used because a job id can contain any bytes.

use std::io::{self, Read};

use memchr::{memchr, memchr_iter, memmem};

use super::counters::{JobCounter, JobHash, OperationNames, READ_BYTES_INDEX, WRITE_BYTES_INDEX};
use super::job_id::escape_job_id;

/// The size of the read buffer, and therefore the maximum length of a line including its newline.
const BUFFER_BYTES: usize = 128 << 10;
/// The maximum size of a `job_stats` file in bytes, which corresponds to about two million jobs on one target.
const MAX_FILE_BYTES: u64 = 4 << 30;
/// The maximum number of `JobCounter` values (16 bytes each), summed over all targets. 100,000 jobs on each of 8 OSTs
/// require about 3 million counters.
pub const MAX_COUNTER_COUNT: usize = 8 << 20;

/// The errors that invalidate a `job_stats` file. A partial result is discarded, because the totals of the missing jobs
/// would be counted as deltas at the next complete read.
#[derive(Debug, thiserror::Error)]
enum JobStatsError {
    #[error("job_stats is truncated: the last line has no terminating newline")]
    Truncated,
    #[error("job_stats has no \"job_stats:\" header")]
    MissingHeader,
    #[error("job_stats has a line that exceeds the limit of {} KiB", BUFFER_BYTES >> 10)]
    LineTooLong,
    #[error("job_stats exceeds the size limit of {} GiB", MAX_FILE_BYTES >> 30)]
    FileTooLarge,
    #[error(
        "the counter count in job_stats exceeds this target's limit of {counter_budget} (the limit for all targets \
         combined is {MAX_COUNTER_COUNT})"
    )]
    TooManyCounters { counter_budget: usize },
    #[error("the job count in job_stats exceeds this target's limit of {counter_budget}")]
    TooManyJobs { counter_budget: usize },
}

/// The content of one `job_stats` file, in file order.
#[derive(Debug, Default, PartialEq)]
pub struct JobStatsFile {
    /// One element per `job_id` line.
    pub entries: Vec<JobEntry>,
    /// The counters of the lines whose sample count is above 0.
    pub counters: Vec<JobCounter>,
    /// The size of the `job_stats` file in bytes.
    pub byte_count: u64,
    /// The last counter line that could not be parsed.
    pub last_bad_line: Option<String>,
    has_header: bool,
}

/// The job id of one `job_stats` entry, and the hash of that id.
#[derive(Debug, PartialEq)]
pub struct JobEntry {
    /// The hash of `id`.
    pub hash: JobHash,
    /// The job id, escaped by `escape_job_id`.
    pub id: Box<str>,
}

/// Parses `input` to its end, and adds new operations to `operation_names`. Fails if the file is incomplete, exceeds
/// `MAX_FILE_BYTES`, has a line longer than `BUFFER_BYTES`, or has more than `counter_budget` counters or jobs.
pub fn parse_job_stats(
    input: &mut dyn Read,
    operation_names: &mut OperationNames,
    counter_budget: usize,
) -> io::Result<JobStatsFile> {
    let mut file = JobStatsFile::default();
    let mut buffer = vec![0; BUFFER_BYTES];
    // The length of the incomplete line (no newline read yet) at the start of `buffer`.
    let mut partial_line_bytes = 0;
    loop {
        let read_bytes = input.read(&mut buffer[partial_line_bytes..])?;
        if read_bytes == 0 {
            break;
        }
        let filled_bytes = partial_line_bytes + read_bytes;
        let parsed_bytes = file.parse_complete_lines(&buffer[..filled_bytes], operation_names);
        buffer.copy_within(parsed_bytes..filled_bytes, 0);
        partial_line_bytes = filled_bytes - parsed_bytes;
        file.byte_count += read_bytes as u64;
        file.check_limits(partial_line_bytes, counter_budget).map_err(io::Error::other)?;
    }
    if partial_line_bytes > 0 {
        Err(io::Error::other(JobStatsError::Truncated))
    } else if !file.has_header && file.byte_count > 0 {
        // Lustre 2.17.0 prints the header with the first job, so the file of a target without jobs is empty.
        Err(io::Error::other(JobStatsError::MissingHeader))
    } else {
        Ok(file)
    }
}

impl JobStatsFile {
    fn check_limits(&self, partial_line_bytes: usize, counter_budget: usize) -> Result<(), JobStatsError> {
        if partial_line_bytes == BUFFER_BYTES {
            Err(JobStatsError::LineTooLong)
        } else if self.byte_count > MAX_FILE_BYTES {
            Err(JobStatsError::FileTooLarge)
        } else if self.counters.len() > counter_budget {
            Err(JobStatsError::TooManyCounters { counter_budget })
        } else if self.entries.len() > counter_budget {
            Err(JobStatsError::TooManyJobs { counter_budget })
        } else {
            Ok(())
        }
    }

    /// Parses the lines of `chunk` that end in a newline, and returns the number of bytes consumed.
    fn parse_complete_lines(&mut self, chunk: &[u8], operation_names: &mut OperationNames) -> usize {
        let mut line_start = 0;
        for line_end in memchr_iter(b'\n', chunk) {
            let line = &chunk[line_start..line_end];
            line_start = line_end + 1;
            if self.parse_line(line, operation_names).is_none() {
                self.last_bad_line = Some(String::from_utf8_lossy(line).into_owned());
            }
        }
        line_start
    }

    /// Parses one `line` of `job_stats`. Returns `None` for a malformed counter line, and ignores unknown line types.
    fn parse_line(&mut self, line: &[u8], operation_names: &mut OperationNames) -> Option<()> {
        self.has_header = self.has_header || line.starts_with(b"job_stats:");
        if let Some(printed_id) = line.strip_prefix(b"- job_id:") {
            let id = escape_job_id(printed_id.trim_ascii_start());
            self.entries.push(JobEntry { hash: JobHash::from_id(&id), id: id.into() });
        } else if let Some(colon_index) = memchr(b':', line)
            && let Some(fields) = line[colon_index + 1..].trim_ascii_start().strip_prefix(b"{ samples:")
        {
            self.parse_counter_line(line[..colon_index].trim_ascii_start(), fields, operation_names)?;
        }
        Some(())
    }

    /// Adds the counters of the line `name` to the last entry. `fields` is the text after `{ samples:`.
    fn parse_counter_line(&mut self, name: &[u8], fields: &[u8], operation_names: &mut OperationNames) -> Option<()> {
        let sample_count = parse_leading_number(fields)?;
        let job = self.entries.last()?.hash;
        // The latency lines `read` and `write` duplicate the sample counts of `read_bytes` and `write_bytes`.
        if sample_count == 0 || matches!(name, b"read" | b"write") {
            return Some(());
        }
        let operation = name.strip_suffix(b"_bytes").unwrap_or(name);
        if let Some(index) = operation_names.find_or_insert_index(operation) {
            self.counters.push(JobCounter::new(job, index, sample_count));
        }
        let bytes_index = match name {
            b"read_bytes" => READ_BYTES_INDEX,
            b"write_bytes" => WRITE_BYTES_INDEX,
            _ => return Some(()),
        };
        let sum_offset = memmem::find(fields, b"sum:")? + b"sum:".len();
        self.counters.push(JobCounter::new(job, bytes_index, parse_leading_number(&fields[sum_offset..])?));
        Some(())
    }
}

/// Parses the decimal integer at the start of `text`, after any whitespace. Returns `None` if there is no digit or the
/// value overflows `u64`.
fn parse_leading_number(text: &[u8]) -> Option<u64> {
    let mut digits =
        text.trim_ascii_start().iter().take_while(|byte| byte.is_ascii_digit()).map(|digit| u64::from(digit - b'0'));
    let first_digit = digits.next()?;
    digits.try_fold(first_digit, |value, digit| value.checked_mul(10)?.checked_add(digit))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::util::create_proptest_config;

    const TEXT: &str = "job_stats:\n- job_id:   dd.0\n  snapshot_time: 1.5 secs.nsecs\n  \
                        read_bytes:  { samples: 0, unit: bytes, min: 0, max: 0, sum: 0 }\n  \
                        write_bytes: { samples:  2, unit: bytes, min: 1, max: 7, sum:   8, sumsq: 50 }\n  \
                        write:       { samples: 2, unit: usecs, min: 1, max: 1, sum: 2 }\n\
                        - job_id: a: {b}\n  open: { samples: 5, unit: reqs }\n";

    fn parse_text(text: &str, counter_budget: usize) -> Result<JobStatsFile, String> {
        parse_job_stats(&mut text.as_bytes(), &mut OperationNames::default(), counter_budget)
            .map_err(|error| error.to_string())
    }

    #[test]
    fn valid_file_yields_nonzero_counters_without_latency_lines() {
        let file = parse_text(TEXT, 3).unwrap();
        let [first_job, second_job] = ["dd.0", "a: {b}"].map(JobHash::from_id);
        assert_eq!(Vec::from_iter(file.entries.iter().map(|entry| &*entry.id)), ["dd.0", "a: {b}"]);
        assert_eq!(
            file.counters,
            [JobCounter::new(first_job, 2, 2), JobCounter::new(first_job, 1, 8), JobCounter::new(second_job, 3, 5)]
        );
        assert_eq!(file.byte_count, TEXT.len() as u64);
        assert_eq!(file.last_bad_line, None);
    }

    #[test]
    fn malformed_counter_line_is_recorded() {
        for line in ["open: { samples: x }", "open: { samples: 99999999999999999999 }", "read_bytes: { samples: 1 }"] {
            let file = parse_text(&format!("job_stats:\n- job_id: a\n{line}\n"), 10).unwrap();
            assert_eq!(file.last_bad_line.as_deref(), Some(line));
        }
    }

    #[test]
    fn empty_file_is_valid() {
        assert!(parse_text("", 10).is_ok());
    }

    #[test]
    fn invalid_file_returns_specific_error_message() {
        for (text, counter_budget, expected_prefix) in [
            (TEXT.trim_end(), 10, "job_stats is truncated"),
            ("\n", 10, "job_stats has no"),
            (&"x".repeat(128 << 10), 10, "job_stats has a line that exceeds the limit of 128 KiB"),
            (TEXT, 2, "the counter count in job_stats exceeds this target's limit of 2 ("),
            (
                "job_stats:\n- job_id: a\n- job_id: b\n",
                1,
                "the job count in job_stats exceeds this target's limit of 1",
            ),
        ] {
            let message = parse_text(text, counter_budget).unwrap_err();
            assert!(
                message.starts_with(expected_prefix),
                "expected error prefix {expected_prefix:?}, found {message:?}"
            );
        }
    }

    #[test]
    fn file_above_4_gib_is_rejected() {
        let check_size = |byte_count| JobStatsFile { byte_count, ..JobStatsFile::default() }.check_limits(0, 0);
        assert!(check_size(4 << 30).is_ok());
        assert_eq!(check_size((4 << 30) + 1).unwrap_err().to_string(), "job_stats exceeds the size limit of 4 GiB");
    }

    proptest! {
        #![proptest_config(create_proptest_config())]

        #[test]
        fn result_is_independent_of_read_boundaries(first_split in 0..TEXT.len(), second_split in 0..TEXT.len()) {
            let (head, tail) = TEXT.as_bytes().split_at(first_split.max(second_split));
            let (head, middle) = head.split_at(first_split.min(second_split));
            let file = parse_job_stats(&mut head.chain(middle).chain(tail), &mut OperationNames::default(), 10);
            prop_assert_eq!(file.unwrap(), parse_text(TEXT, 10).unwrap());
        }
    }
}
