//! Reads one file on every OST in round-robin batches, and yields the status of each OST. Each read has its own
//! thread, so that a blocked OST does not delay the others.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;
use rustix::fs::{Dir, FileType};

use super::directory::ResolvedLocation;
use crate::canary::status::{OstProbe, OstProbeMap, is_slow_probe};
use crate::source::lustre::list_active_osts;
use crate::sys::clock::SampleTime;
use crate::sys::hostname::get_hostname;
use crate::sys::rootfs::LiveRootFs;
use crate::util::stats::compute_median;
use crate::workload::{OstProbeFile, WorkloadError, WorkloadErrorKind, open_shared_directory};

/// The subdirectory of the canary directory that holds the per-OST files. No host name contains `_`, so this name
/// cannot collide with a node's subdirectory.
const PER_OST_DIRECTORY: &str = "per_ost.d";
/// The number of batches in which all OSTs are read once. With one batch per `OST_REQUEST_INTERVAL` (2 s), a round over
/// all OSTs takes 50 s, which leaves 10 s of each minute for delays.
const BATCHES_PER_ROUND: usize = 25;
const MIN_BATCH_SIZE: usize = 4;
/// The number of reads blocked on the MDS at which `select_due_osts` selects no OST. If the MDS is unresponsive, every
/// `open` blocks.
const MAX_BLOCKED_OPEN_COUNT: usize = 16;
/// A read whose `has_reached_ost` is still `false` after this many milliseconds counts as blocked on the MDS.
const BLOCKED_OPEN_MS: u64 = 1000;
/// The maximum number of OSTs with `slow_read_count > 0` that each batch rereads. The limit bounds the added load
/// during an overload.
const MAX_REREAD_COUNT: usize = 32;
const THREAD_STACK_BYTES: usize = 128 << 10;

#[derive(Clone)]
struct OstIdentity {
    name: Arc<str>,
    /// The Lustre OST index, or `None` on other file systems.
    index: Option<u16>,
}

/// The round-robin state and the results of the per-OST reads.
#[derive(Default)]
pub struct OstReader {
    /// The status of each OST, shared with the reader threads.
    probes: Arc<Mutex<OstProbeMap>>,
    /// The OSTs in the order in which this node reads them.
    osts: Vec<OstIdentity>,
    /// The index of the next batch, in `0..BATCHES_PER_ROUND`.
    batch_index: usize,
}

impl OstReader {
    /// Starts the next batch of reads, and returns the status of all OSTs without waiting for those reads.
    pub fn start_next_batch(&mut self, resolved: &ResolvedLocation) -> Result<OstProbeMap, WorkloadError> {
        let directory = Arc::new(open_shared_directory(&resolved.open_or_create_base_directory()?, PER_OST_DIRECTORY)?);
        if self.batch_index == 0 {
            self.start_round(list_osts(resolved.mount.get_lustre_name(), &directory))?;
        }
        let mut probes = self.probes.lock();
        let now_ms = SampleTime::now().monotonic_ms;
        let median_seconds = compute_median(probes.values().filter_map(|probe| probe.seconds).collect());
        for ost in self.select_due_osts(&probes, now_ms) {
            // Skip an OST with an outstanding read (`started_ms` is set).
            if let Some(probe) = probes.get_mut(&ost.name)
                && probe.started_ms.is_none()
            {
                let shared_probes = self.probes.clone();
                let directory = directory.clone();
                let spawn_result = thread::Builder::new()
                    .stack_size(THREAD_STACK_BYTES)
                    .spawn(move || read_ost(&shared_probes, &directory, &ost, median_seconds));
                probe.started_ms = spawn_result.is_ok().then_some(now_ms);
                probe.has_reached_ost = false;
            }
        }
        self.batch_index = (self.batch_index + 1) % BATCHES_PER_ROUND;
        Ok(probes.clone())
    }

    /// Returns the OSTs of the current batch and those with `slow_read_count > 0`, or an empty list if at least
    /// `MAX_BLOCKED_OPEN_COUNT` reads are blocked on the MDS.
    fn select_due_osts(&self, probes: &OstProbeMap, now_ms: u64) -> Vec<OstIdentity> {
        let is_blocked_on_mds = |probe: &&OstProbe| {
            !probe.has_reached_ost && probe.started_ms.is_some_and(|started_ms| now_ms - started_ms > BLOCKED_OPEN_MS)
        };
        if probes.values().filter(is_blocked_on_mds).count() >= MAX_BLOCKED_OPEN_COUNT {
            return Vec::new();
        }
        let batch_size = self.osts.len().div_ceil(BATCHES_PER_ROUND).max(MIN_BATCH_SIZE);
        let batch = self.osts.chunks(batch_size).nth(self.batch_index).unwrap_or_default();
        // An OST with `slow_read_count > 0` is reread in every batch, to detect outliers and recovery before the next
        // round.
        let slow_osts =
            self.osts.iter().filter(|ost| probes.get(&ost.name).is_some_and(|probe| probe.slow_read_count > 0));
        batch.iter().chain(slow_osts.take(MAX_REREAD_COUNT)).cloned().collect()
    }

    /// Replaces the list of OSTs with `listing`, and keeps the status of each OST that remains.
    fn start_round(&mut self, listing: Result<Vec<OstIdentity>, WorkloadError>) -> Result<(), WorkloadError> {
        match listing {
            Ok(osts) => self.osts = osts,
            Err(error) if self.osts.is_empty() => return Err(error),
            // Keep the previous list. Otherwise a blocked read would lose its entry in `probes`, and a second thread
            // would start for the same OST.
            Err(_) => {}
        }
        // The order differs between nodes, so that they do not all create the same file at once. The order is the same
        // in every round, so that the time between two reads of an OST never exceeds one round.
        let hostname = get_hostname();
        let hasher = BuildHasherDefault::<DefaultHasher>::new();
        self.osts.sort_by_cached_key(|ost| hasher.hash_one((&hostname, &ost.name)));
        let mut probes = self.probes.lock();
        let mut old_probes = std::mem::take(&mut *probes);
        for ost in &self.osts {
            probes.insert(ost.name.clone(), old_probes.remove(&ost.name).unwrap_or_default());
        }
        Ok(())
    }
}

/// Returns the active OSTs of the file system `lustre_name`. On other file systems than Lustre, each subdirectory of
/// `directory` represents one OST.
fn list_osts(lustre_name: Option<&str>, directory: &OwnedFd) -> Result<Vec<OstIdentity>, WorkloadError> {
    if let Some(lustre_name) = lustre_name {
        let osts = list_active_osts(&mut LiveRootFs::new("/".as_ref()), lustre_name)
            .map_err(|error| WorkloadError::new(WorkloadErrorKind::Io, &error.detail))?;
        return Ok(osts
            .into_iter()
            .map(|(name, index)| OstIdentity { name: name.into(), index: Some(index) })
            .collect());
    }
    let entries: Vec<_> = Dir::read_from(directory)
        .and_then(Iterator::collect)
        .map_err(WorkloadError::map_io_error(format!("list {PER_OST_DIRECTORY}")))?;
    let subdirectories = entries.iter().filter(|entry| entry.file_type() == FileType::Directory);
    let names = subdirectories.filter_map(|entry| entry.file_name().to_str().ok());
    Ok(names.filter(|name| !name.starts_with('.')).map(|name| OstIdentity { name: name.into(), index: None }).collect())
}

/// Reads the file of `ost` under `directory`, and stores the result in `probes`.
fn read_ost(probes: &Mutex<OstProbeMap>, directory: &OwnedFd, ost: &OstIdentity, median_seconds: Option<f64>) {
    let file = OstProbeFile { parent: directory, target: &ost.name, ost_index: ost.index, hostname: &get_hostname() };
    let result = file.read_first_page(|| {
        if let Some(probe) = probes.lock().get_mut(&ost.name) {
            probe.has_reached_ost = true;
        }
    });
    let seconds = result.as_ref().ok().copied();
    let was_slow = seconds.zip(median_seconds).is_some_and(|(seconds, median)| is_slow_probe(seconds, median));
    if let Some(probe) = probes.lock().get_mut(&ost.name) {
        *probe = OstProbe {
            started_ms: None,
            has_reached_ost: false,
            ended_ms: Some(SampleTime::now().monotonic_ms),
            seconds,
            slow_read_count: if was_slow { probe.slow_read_count + 1 } else { 0 },
            error: result.err(),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_reader(ost_count: u16) -> OstReader {
        let osts =
            (0..ost_count).map(|index| OstIdentity { name: format!("fs-OST{index:04x}").into(), index: Some(index) });
        let mut reader = OstReader::default();
        reader.start_round(Ok(osts.collect())).unwrap();
        reader
    }

    fn list_due_indexes(reader: &OstReader, now_ms: u64) -> Vec<u16> {
        reader.select_due_osts(&reader.probes.lock(), now_ms).iter().map(|ost| ost.index.unwrap()).collect()
    }

    #[test]
    fn failed_listing_keeps_outstanding_reads() {
        let error = WorkloadError::new(WorkloadErrorKind::Io, "");
        assert_eq!(OstReader::default().start_round(Err(error.clone())), Err(error.clone()));
        let mut reader = create_reader(1);
        reader.probes.lock().get_mut("fs-OST0000").unwrap().started_ms = Some(7);
        reader.start_round(Err(error)).unwrap();
        assert_eq!(reader.probes.lock()["fs-OST0000"].started_ms, Some(7));
    }

    #[test]
    fn round_selects_every_ost_exactly_once() {
        for ost_count in [0, 1, 101, 1000] {
            let mut reader = create_reader(ost_count);
            let mut indexes = Vec::new();
            for batch_index in 0..BATCHES_PER_ROUND {
                reader.batch_index = batch_index;
                indexes.extend(list_due_indexes(&reader, 0));
            }
            indexes.sort();
            assert_eq!(indexes, (0..ost_count).collect::<Vec<_>>());
        }
    }

    #[test]
    fn slow_ost_is_selected_outside_its_batch() {
        let mut reader = create_reader(4);
        reader.batch_index = 1;
        reader.probes.lock().get_mut("fs-OST0002").unwrap().slow_read_count = 1;
        assert_eq!(list_due_indexes(&reader, 0), [2]);
    }

    #[test]
    fn select_due_osts_at_blocked_open_limit_returns_empty() {
        let reader = create_reader(100);
        for probe in reader.probes.lock().values_mut().take(16) {
            probe.started_ms = Some(0);
        }
        assert_eq!(list_due_indexes(&reader, 1000).len(), 4);
        assert_eq!(list_due_indexes(&reader, 1001).len(), 0);
        reader.probes.lock().get_mut("fs-OST0000").unwrap().has_reached_ost = true;
        assert_eq!(list_due_indexes(&reader, 1001).len(), 4);
    }
}
