//! Tracks the kernel file read in progress, so that a watchdog thread can detect a blocked read and quarantine its
//! path.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::io::Errno;

/// The time for which a file stays quarantined after its blocked read has returned.
const QUARANTINE_AFTER_RETURN: Duration = Duration::from_secs(10);

/// A shared record of the read in progress and of the quarantined files.
#[derive(Clone, Default)]
pub struct BlockedReadTracker {
    state: Arc<Mutex<ReadTrackerState>>,
}

#[derive(Default)]
struct ReadTrackerState {
    /// The reader generation, incremented for each blocked read. `begin_read` rejects a reader of an earlier
    /// generation.
    generation: u64,
    latest_read: TrackedRead,
    is_reading: bool,
    /// Whether `latest_read` had already started at the watchdog's previous check.
    was_seen_by_watchdog: bool,
    quarantined_reads: Vec<TrackedRead>,
}

#[derive(Default)]
struct TrackedRead {
    source: &'static str,
    path: String,
    returned_at: Option<Instant>,
}

impl BlockedReadTracker {
    /// Ends the quarantine of files whose read returned at least `QUARANTINE_AFTER_RETURN` ago.
    ///
    /// Call this function only between samples. Otherwise two or more blocking files could alternately leave
    /// quarantine, and no sample would complete.
    pub fn release_expired_quarantines(&self) {
        let is_active =
            |read: &TrackedRead| read.returned_at.is_none_or(|time| time.elapsed() < QUARANTINE_AFTER_RETURN);
        self.state.lock().quarantined_reads.retain(is_active);
    }

    /// If the same read has been in progress since the previous call, quarantines its file, increments `generation` to
    /// supersede the reader, and returns `true`.
    pub fn quarantine_blocked_read(&self) -> bool {
        let mut state = self.state.lock();
        let is_blocked = state.is_reading && state.was_seen_by_watchdog;
        state.was_seen_by_watchdog = true;
        if is_blocked {
            let blocked_read = std::mem::take(&mut state.latest_read);
            state.quarantined_reads.push(blocked_read);
            state.is_reading = false;
            state.generation += 1;
        }
        is_blocked
    }

    pub(super) fn get_generation(&self) -> u64 {
        self.state.lock().generation
    }

    /// Records the start of a read. Fails with `ETIMEDOUT` if `generation` is superseded, if `path` is quarantined, or
    /// if `source` has `max_blocked_count` quarantined files.
    pub(super) fn begin_read(
        &self,
        generation: u64,
        source: &'static str,
        path: &str,
        max_blocked_count: usize,
    ) -> io::Result<()> {
        let mut state = self.state.lock();
        let source_reads = state.quarantined_reads.iter().filter(|read| read.source == source);
        let is_quarantined = source_reads.clone().any(|read| read.path == path);
        if state.generation != generation || is_quarantined || source_reads.count() >= max_blocked_count {
            return Err(Errno::TIMEDOUT.into());
        }
        state.latest_read.source = source;
        path.clone_into(&mut state.latest_read.path);
        state.is_reading = true;
        state.was_seen_by_watchdog = false;
        Ok(())
    }

    /// Records the end of a read that `begin_read` allowed.
    pub(super) fn end_read(&self, generation: u64, source: &'static str, path: &str) {
        let mut state = self.state.lock();
        if state.generation == generation {
            state.is_reading = false;
        } else if let Some(read) =
            state.quarantined_reads.iter_mut().find(|read| read.source == source && read.path == path)
        {
            read.returned_at = Some(Instant::now());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn read_pending_at_two_checks_is_quarantined_and_reader_superseded() {
        let tracker = BlockedReadTracker::default();
        tracker.begin_read(0, "nfs", "proc/self/mountstats", 3).unwrap();
        assert_eq!([(); 3].map(|()| tracker.quarantine_blocked_read()), [false, true, false]);
        assert!(tracker.begin_read(0, "cpu", "proc/stat", 3).is_err());
        assert!(tracker.begin_read(1, "nfs", "proc/self/mountstats", 3).is_err());
        assert!(tracker.begin_read(1, "nfs", "proc/fs/nfsfs/servers", 1).is_err());
        assert!(tracker.begin_read(1, "cpu", "proc/stat", 1).is_ok());
    }

    #[test]
    fn different_reads_at_two_checks_are_not_quarantined() {
        let tracker = BlockedReadTracker::default();
        for path in ["proc/stat", "proc/loadavg"] {
            tracker.begin_read(0, "cpu", path, 3).unwrap();
            assert!(!tracker.quarantine_blocked_read());
            tracker.end_read(0, "cpu", path);
        }
    }
}
