//! Reads `exports/NID/stats` of each served target, and yields the load per client as a [`ClientReport`].
//!
//! Lustre keeps these statistics without `jobid_var`. There is one file for each client and target, so they are read
//! only while the server is saturated.

use std::collections::BTreeMap;

use super::report::{ClientReport, FileSystemJobLoads, TargetJobLoads};
use crate::source::ReadContext;
use crate::source::lustre::names::{TargetKind, split_target_name};
use crate::source::lustre::paths::PathResolver;
use crate::source::lustre::server::ServedTargetEntry;
use crate::source::lustre::stats::{is_redundant_operation, iter_counter_lines};

/// The maximum number of files in one poll. A server with more has no `ClientReport`.
const MAX_EXPORT_COUNT: usize = 65_536;

/// The bytes and the requests of one client.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct ClientCounts {
    byte_count: u64,
    request_count: u64,
}

/// Client counts by NID.
type ClientMap = BTreeMap<String, ClientCounts>;

/// Retains the counters of the last poll.
#[derive(Default)]
pub struct ClientStatsReader {
    /// The monotonic time of the last poll in seconds, and its counters by target name.
    previous_poll: Option<(f64, BTreeMap<String, ClientMap>)>,
    resolver: PathResolver,
}

impl ClientStatsReader {
    /// Reads the clients of `targets`, and returns their load since the previous call, if there was one.
    pub fn poll_clients(&mut self, context: &mut ReadContext, targets: &[ServedTargetEntry]) -> Option<ClientReport> {
        let previous_poll = self.previous_poll.take();
        let counters = self.read_targets(context, targets)?;
        let report = previous_poll.map(|(previous_seconds, previous_counters)| ClientReport {
            interval_seconds: context.now_seconds - previous_seconds,
            ..build_report(targets, &previous_counters, &counters)
        });
        self.previous_poll = Some((context.now_seconds, counters));
        report
    }

    fn read_targets(
        &mut self,
        context: &mut ReadContext,
        targets: &[ServedTargetEntry],
    ) -> Option<BTreeMap<String, ClientMap>> {
        let mut listings = Vec::new();
        let mut export_count = 0;
        for target in targets {
            let listing = self
                .resolver
                .read_file_with(context, &target.directory, "exports", |root_fs, path| root_fs.list_directory(path));
            let Ok((path, mut nids)) = listing else { continue };
            // The directory also has the control file `clear`.
            nids.retain(|name| name.contains('@'));
            export_count += nids.len();
            if export_count > MAX_EXPORT_COUNT {
                return None;
            }
            listings.push((target, path, nids));
        }
        let mut counters = BTreeMap::new();
        for (target, path, nids) in listings {
            let read_client = |nid: String| {
                let text = context.read_file(&format!("{path}/{nid}/stats")).ok()?;
                Some((nid, parse_client_counts(&text)))
            };
            counters.insert(target.name.clone(), nids.into_iter().filter_map(read_client).collect());
        }
        Some(counters)
    }
}

fn parse_client_counts(text: &str) -> ClientCounts {
    let mut counts = ClientCounts::default();
    for line in iter_counter_lines(text) {
        if matches!(line.name, "read_bytes" | "write_bytes") {
            counts.byte_count = counts.byte_count.saturating_add(line.value.get_sum_or_zero());
        }
        // From Lustre 2.14, `read` and `write` count the requests of `read_bytes` and `write_bytes` again.
        if !matches!(line.name, "read" | "write" | "ping") && !is_redundant_operation(line.name) {
            counts.request_count = counts.request_count.saturating_add(line.value.count);
        }
    }
    counts
}

/// Returns the increases from `previous` to `current`, without the interval. A client that is new has no increase.
fn build_report(
    targets: &[ServedTargetEntry],
    previous: &BTreeMap<String, ClientMap>,
    current: &BTreeMap<String, ClientMap>,
) -> ClientReport {
    let mut report = ClientReport::default();
    // The bytes, the OST requests and the MDT requests, by file system name and NID.
    let mut sums = BTreeMap::<(&str, &str), [u64; 3]>::new();
    for target in targets {
        let Some((previous, current)) = previous.get(&target.name).zip(current.get(&target.name)) else { continue };
        let mut loads = TargetJobLoads::default();
        for (nid, counts) in current {
            let previous_counts = previous.get(nid).unwrap_or(counts);
            let byte_count = counts.byte_count.saturating_sub(previous_counts.byte_count);
            let request_count = counts.request_count.saturating_sub(previous_counts.request_count);
            loads.bytes.add_job(nid, byte_count);
            loads.operations.add_job(nid, request_count);
            let [byte_sum, ost_sum, mdt_sum] = sums.entry((split_target_name(&target.name).0, nid)).or_default();
            let request_sum = if target.kind == TargetKind::Ost { ost_sum } else { mdt_sum };
            *byte_sum = byte_sum.saturating_add(byte_count);
            *request_sum = request_sum.saturating_add(request_count);
        }
        report.targets.insert(target.name.clone(), loads);
    }
    for ((fs_name, nid), [byte_sum, ost_sum, mdt_sum]) in sums {
        let loads: &mut FileSystemJobLoads = report.file_systems.entry(fs_name.into()).or_default();
        loads.bytes.add_job(nid, byte_sum);
        loads.ost_operations.add_job(nid, ost_sum);
        loads.mdt_operations.add_job(nid, mdt_sum);
    }
    report
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::ReadHints;
    use crate::sys::rootfs::MemoryRootFs;

    fn format_stats(read_count: u64) -> String {
        let byte_count = read_count * 4096;
        format!(
            "snapshot_time 1.0 secs.nsecs\nread_bytes {read_count} samples [bytes] 4096 4096 {byte_count} 1\n\
             read {read_count} samples [usecs] 1 1 77 1\nsync 1 samples [usecs] 1 1 1 1\n"
        )
    }

    #[test]
    fn request_is_counted_once() {
        assert_eq!(parse_client_counts(&format_stats(3)), ClientCounts { byte_count: 12288, request_count: 4 });
    }

    #[test]
    fn report_has_increases_of_clients_in_both_polls() {
        let directory = String::from("obdfilter/fs-OST0000/");
        let targets = [ServedTargetEntry { kind: TargetKind::Ost, name: "fs-OST0000".into(), directory }];
        let mut reader = ClientStatsReader::default();
        let mut poll_at = |now_seconds, read_counts: &[(&str, u64)]| {
            let mut root_fs = MemoryRootFs::default();
            for (nid, read_count) in read_counts {
                let path = format!("proc/fs/lustre/obdfilter/fs-OST0000/exports/{nid}/stats");
                root_fs.set_file(path, format_stats(*read_count));
            }
            reader.poll_clients(&mut ReadContext::new(&mut root_fs, now_seconds, &ReadHints::default()), &targets)
        };
        assert!(poll_at(0.0, &[("a@tcp", 900), ("b@tcp", 10), ("cleared@tcp", 50)]).is_none());
        let report = poll_at(5.0, &[("a@tcp", 901), ("b@tcp", 19), ("cleared@tcp", 2), ("new@tcp", 70)]).unwrap();
        assert_eq!(report.interval_seconds, 5.0);
        let expected = [("b@tcp", 9), ("a@tcp", 1)];
        assert_eq!(Vec::from_iter(report.targets["fs-OST0000"].operations.iter_top_jobs()), expected);
        assert_eq!(Vec::from_iter(report.file_systems["fs"].ost_operations.iter_top_jobs()), expected);
        assert_eq!(report.file_systems["fs"].bytes.total, 40960);
    }
}
