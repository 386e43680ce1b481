//! Reads the probe counts of the canaries, and yields an upper bound on the I/O that the probes have caused.

use std::collections::BTreeMap;

use strum::VariantArray;

use crate::canary::status::CanaryStatus;
use crate::regime::model::flow::RequestFlow;
use crate::regime::model::op_class::{OpClass, PerOpClass};
use crate::sys::mounts::Mount;

/// The maximum number of requests that one non-stream probe causes, including journal and directory updates.
const MAX_OPS_PER_PROBE: PerOpClass<f64> =
    PerOpClass { read: 2.0, write: 32.0, metadata: 24.0, sync_write: 32.0, flush: 2.0 };
/// The maximum number of requests that one per-OST read causes, including lookups, opens, the layout and the close.
const MAX_OPS_PER_OST_READ: PerOpClass<f64> =
    PerOpClass { read: 1.0, write: 0.0, metadata: 8.0, sync_write: 0.0, flush: 0.0 };
/// The maximum number of bytes that one non-stream probe or per-OST read transfers in each request class.
const MAX_BYTES_PER_PROBE: f64 = 512.0 * 1024.0;
/// The smallest request into which the kernel splits the I/O of a stream probe.
const MIN_STREAM_REQUEST_BYTES: f64 = 32.0 * 1024.0;
/// The maximum time between a per-OST read and its appearance in the counters.
const MAX_COUNTER_DELAY_SECONDS: f64 = 2.5;

/// The canary activity during the last two sample intervals.
#[derive(Clone, Copy, Debug, Default)]
pub struct CanaryIoCounts {
    /// The sum of the increases of `CanaryStatus::probe_count` and `stream_count`, plus the running probes.
    pub probe_count: f64,
    /// The bytes that stream probes write. The probes also read the same number of bytes.
    pub stream_bytes: f64,
    /// The number of reads of the files that are pinned to OSTs.
    pub ost_read_count: f64,
    /// The mean number of probes that waited during the last interval.
    pub waiting_probe_count: f64,
}

/// The canary activity on each type of storage. A probe of one type must not hide the jobs' I/O on another.
#[derive(Clone, Copy, Debug, Default)]
pub struct CanaryIo {
    /// The activity on local disks.
    pub disks: CanaryIoCounts,
    /// The activity on Lustre.
    pub lustre: CanaryIoCounts,
    /// The activity on NFS.
    pub nfs: CanaryIoCounts,
    /// The bytes that stream probes of any type write, and read again.
    pub stream_bytes: f64,
}

/// The probe and stream counts of one canary in the last two samples.
#[derive(Debug, Default)]
pub struct ProbeCounter {
    probes: CountHistory,
    streams: CountHistory,
}

#[derive(Debug, Default)]
struct CountHistory {
    last: u64,
    second_last: u64,
}

impl CountHistory {
    /// Stores `count`, and returns its increase over the last two intervals.
    fn record_count(&mut self, count: u64) -> f64 {
        let increase = count.saturating_sub(self.second_last);
        self.second_last = self.last;
        self.last = count;
        increase as f64
    }
}

impl ProbeCounter {
    /// Adds the running probes of `canary` and those of the last two intervals to `canary_io`. The I/O of a probe can
    /// appear in the counters one sample before or after the probe's result.
    pub fn add_probe_io(&mut self, canary: &CanaryStatus, canary_io: &mut CanaryIo) {
        let has_new_probe = canary.probe_count != self.probes.last;
        let completed_seconds: f64 = if has_new_probe { canary.last_seconds.values().sum() } else { 0.0 };
        // A canary has one probe at a time, and an interval lasts about a second.
        let running_seconds = if canary.is_streaming { 1.0 } else { canary.waiting_seconds.unwrap_or(0.0) };
        let waiting_count = (completed_seconds + running_seconds).min(1.0);
        let stream_count = self.streams.record_count(canary.stream_count) + f64::from(canary.is_streaming);
        let small_probe_count =
            self.probes.record_count(canary.probe_count) + f64::from(canary.waiting_seconds.is_some());
        let stream_bytes = stream_count * canary.stream_bytes as f64;
        canary_io.stream_bytes += stream_bytes;

        // A command, or a path that no probe has resolved, can use any storage.
        let may_use = |is_match: fn(&Mount) -> bool| canary.mount.as_ref().is_none_or(is_match);
        for (counts, is_used) in [
            (&mut canary_io.disks, may_use(|mount| !mount.is_nfs() && mount.get_lustre_name().is_none())),
            (&mut canary_io.lustre, may_use(|mount| mount.get_lustre_name().is_some())),
            (&mut canary_io.nfs, may_use(Mount::is_nfs)),
        ] {
            if is_used {
                counts.probe_count += small_probe_count + stream_count;
                counts.stream_bytes += stream_bytes;
                counts.waiting_probe_count += waiting_count;
            }
        }
    }
}

impl CanaryIoCounts {
    /// Returns whether the canaries could have caused every request in `flow`.
    pub fn accounts_for_all_requests(self, flow: &RequestFlow) -> bool {
        let total_probe_count = self.probe_count + self.ost_read_count;
        let explains_class = |op_class: OpClass| {
            let stream_bytes = if op_class == OpClass::Metadata { 0.0 } else { self.stream_bytes };
            let max_op_count = self.probe_count * MAX_OPS_PER_PROBE[op_class]
                + self.ost_read_count * MAX_OPS_PER_OST_READ[op_class]
                + stream_bytes / MIN_STREAM_REQUEST_BYTES;
            let max_byte_count = total_probe_count * MAX_BYTES_PER_PROBE + stream_bytes;
            flow.counters[op_class].op_count <= max_op_count && flow.counters[op_class].byte_count <= max_byte_count
        };
        total_probe_count > 0.0 && OpClass::VARIANTS.iter().copied().all(explains_class)
    }
}

/// The time of the latest per-OST read of each target, in seconds on the monotonic clock.
pub struct OstReadTimes<'a>(BTreeMap<&'a str, f64>);

impl<'a> OstReadTimes<'a> {
    /// Collects the per-OST reads of all `canaries`.
    pub fn new(canaries: &'a [CanaryStatus]) -> Self {
        let probes = canaries.iter().flat_map(|canary| canary.ost_probes.iter());
        let read_times = probes.filter_map(|(target_name, probe)| {
            let read_time_ms = probe.started_ms.or(probe.ended_ms)?;
            Some((&**target_name, read_time_ms as f64 / 1e3))
        });
        Self(read_times.collect())
    }

    /// Counts the reads of all targets that may fall in an interval that starts at `start_time`.
    pub fn count_all_reads(&self, start_time: f64) -> f64 {
        self.0.values().filter(|&&read_time| is_in_interval(read_time, start_time)).count() as f64
    }

    /// Returns 1 if a read of `target_name` may fall in an interval that starts at `start_time`, and 0 otherwise.
    pub fn count_target_reads(&self, target_name: &str, start_time: f64) -> f64 {
        f64::from(self.0.get(target_name).is_some_and(|&read_time| is_in_interval(read_time, start_time)))
    }
}

fn is_in_interval(read_time: f64, start_time: f64) -> bool {
    read_time >= start_time - MAX_COUNTER_DELAY_SECONDS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_probe_accounts_for_at_most_two_small_reads() {
        let one_probe = CanaryIoCounts { probe_count: 1.0, ..CanaryIoCounts::default() };
        assert!(one_probe.accounts_for_all_requests(&RequestFlow::from_reads(2.0, 4096.0, 0.01)));
        assert!(!one_probe.accounts_for_all_requests(&RequestFlow::from_reads(3.0, 4096.0, 0.01)));
        assert!(!one_probe.accounts_for_all_requests(&RequestFlow::from_reads(1.0, 1e6, 0.01)));
    }
}
