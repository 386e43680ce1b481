//! Every tunable value of the classifier, with its unit and its reason.
//!
//! A name ends in its unit: `_seconds`, `_bytes`, `_tasks`, `_count`, `_ratio` (a multiple), `_fraction` (0 to 1) or
//! `_score` (a sum of logarithms). The weights of the moving averages are not thresholds, and are beside their use.
//! `.ci/long ablation` changes one value at a time and reports the effect on the score.

use super::finding::Rule;

/// Defines [`Thresholds`] from a list of `name = default;` entries.
macro_rules! thresholds {
    ($($(#[doc = $doc:literal])+ $name:ident = $default:expr;)*) => {
        /// The tunable values of the classifier. The daemon always uses the defaults.
        #[derive(Clone, Debug)]
        pub struct Thresholds {
            $($(#[doc = $doc])+ pub $name: f64,)*
            /// A rule whose findings are discarded, for ablation.
            pub disabled_rule: Option<Rule>,
        }

        impl Default for Thresholds {
            fn default() -> Self {
                Self { $($name: $default,)* disabled_rule: None }
            }
        }

        impl Thresholds {
            /// Iterates over the name and the value of each threshold.
            pub fn iter_values_mut(&mut self) -> impl Iterator<Item = (&'static str, &mut f64)> {
                [$((stringify!($name), &mut self.$name),)*].into_iter()
            }
        }
    };
}

thresholds! {
    // Step 1: whether jobs wait.

    /// The mean number of waiting tasks that indicates an I/O-bound job. Short flushes without a job give about 0.2.
    min_waiting_tasks = 0.4;
    /// The mean number of waiting tasks at which a reached limit or a revoked lock is reported. The value is below
    /// `min_waiting_tasks`, because the limit is itself evidence.
    min_limited_tasks = 0.25;
    /// Jobs are I/O-bound if they are blocked for at least this fraction of their time.
    io_bound_fraction = 0.5;
    /// The slowest rate at which a CPU copies file data, which bounds the CPU time inside a call.
    min_copy_bytes_per_second = 50e6;
    /// The CPU time of a call is at most this multiple of the lowest time per byte that such calls have shown.
    copy_time_ratio = 2.0;
    /// The I/O pressure from which a wait that no measured request explains is reported. Page faults on a software
    /// repository give a few percent.
    unexplained_stall_fraction = 0.1;
    /// The requests in flight of synchronous jobs stay within this number of Poisson standard deviations of their mean.
    steady_deviation_count = 0.5;
    /// A load is write-back or a commit cycle only if writes have this fraction of its latency sum.
    write_dominance_fraction = 0.8;
    /// Up to this mean number of requests in flight, the idle time of a disk distinguishes synchronous jobs from random
    /// arrivals. Above it, both keep the disk almost always busy.
    max_idle_test_request_count = 3.0;
    /// The number of gauge readings from which the variance of the requests in flight is estimated. With 20 readings,
    /// the relative error is about 1/3.
    dispersion_reading_count = 20.0;
    /// A relative change of concurrency above this value is a new workload, and resets that variance.
    workload_change_fraction = 0.3;
    /// The time after the last request at which a resource is idle. Read-ahead leaves gaps of several seconds.
    idle_timeout_seconds = 6.5;
    /// Writes below this size per interval can be a journal commit and log appends instead of a job.
    max_housekeeping_bytes = 1024.0 * 1024.0;

    // Step 3: saturation.

    /// At twice the baseline latency, a request spends as long in the queue as in service.
    saturated_latency_ratio = 2.0;
    /// A saturated resource stays saturated down to this ratio, so that noise does not toggle the verdict.
    still_saturated_latency_ratio = 1.7;
    /// Below this multiple of the baseline latency, the time in the queue is negligible.
    unqueued_latency_ratio = 1.25;
    /// The multiple of the latency that this node's queue explains which indicates external load. It exceeds
    /// `saturated_latency_ratio`, because no local queue confirms the saturation.
    external_latency_ratio = 3.0;
    /// The mean number of requests in flight that makes a queue. With one request, no request waits for another.
    min_queue_request_count = 1.5;
    /// The busy time of a sustained load. A saturated resource is never idle, unlike one with periodic bursts.
    sustained_busy_fraction = 0.9;
    /// This node's load explains a queue if it fills this fraction of one server at the baseline latency, and reaches
    /// this fraction of the highest rate seen. Otherwise the requests may only have stopped hitting a cache.
    own_load_fraction = 0.5;
    /// Two rates are equal if they differ by at most this fraction.
    rate_tolerance_fraction = 0.1;
    /// Two operating points differ in concurrency from this multiple on. The same rate at both proves saturation, and
    /// the same latency proves headroom.
    concurrency_step_ratio = 1.5;
    /// Above this mean size, the transfer dominates the cost of a request. From 32 to 64 KiB either limit can bind.
    large_request_bytes = 40.0 * 1024.0;
    /// A synchronous write or a flush can wait for the running commit and then for its own, without any queue.
    commit_latency_ratio = 2.0;
    /// A disk is slow at this multiple of the latency of its peers. The same model varies by up to a factor of 2 with
    /// the access pattern.
    slow_device_latency_ratio = 4.0;
    /// The number of active disks that make a median. Two suffice if they are members of an array.
    min_peer_group_count = 3.0;
    /// The lowest request rate at which the mean latency of a peer is current.
    min_peer_ops_per_second = 0.5;

    // Step 3: limits of a client or a server.

    /// Cached writes block if the grant is below one chunk plus the overhead of an extent, which is 1.7 MB on ZFS.
    min_grant_bytes = 2.0 * 1024.0 * 1024.0;
    /// Contention needs this rate of lock requests that are revoked again. A file that is written once and then read
    /// elsewhere costs one.
    min_lock_revocations_per_second = 2.0;
    /// Contention needs this number of revocations per lock request. Locks that nobody else wants stay cached.
    min_revoked_lock_fraction = 0.25;
    /// The time in a server's queue that a thread wake-up explains: tens of microseconds, and 1 ms on a busy server.
    thread_wakeup_seconds = 0.001;
    /// The threads of each CPU partition that a Lustre service keeps for high-priority requests.
    reserved_thread_count = 2.0;
    /// The `nfsd` threads are exhausted if this fraction of the calls finds none idle. A thread requeues its connection
    /// after each call that it receives, so a single thread with one synchronous job reaches 0.5.
    starved_call_fraction = 0.8;

    // Links.

    /// The use of a full link. Framing and acknowledgements keep the counters a few percent below the speed.
    full_link_fraction = 0.9;
    /// The use of a full link once it or the storage behind it is saturated. TCP slows down after each packet loss.
    congested_link_fraction = 0.85;
    /// A link that exceeds this multiple of its reported speed is virtual, and that speed is invalid.
    implausible_link_ratio = 1.15;
    /// The throughput of an idle link. Scrapes, pings and interactive shells stay below it.
    idle_link_bytes_per_second = 64.0 * 1024.0;

    // Stalls.

    /// A healthy disk completes one of its outstanding requests in this time.
    disk_stall_seconds = 3.0;
    /// A server may delay its replies until its next commit, which is every 5 s on ZFS.
    remote_stall_seconds = 5.0;
    /// Storage that was slow already is stalled after this multiple of its recent latency.
    stall_latency_ratio = 2.0;
    /// A pending flush extends the stall timeout by the time that its data needs at this rate.
    min_flush_bytes_per_second = 1e6;
    /// The upper bound of the stall timeout.
    max_stall_seconds = 30.0;

    // Priors. Each is the slow end of its class, so a wrong prior hides a saturation instead of inventing one.

    /// The latency of a disk that has no measured baseline: a full seek and one revolution. The `rotational` attribute
    /// is not used for it, because hypervisors and RAID controllers misreport that attribute.
    disk_prior_seconds = 0.02;
    /// The latency of a server that has no measured baseline: several seeks and a campus round trip.
    remote_prior_seconds = 0.05;
    /// A metadata request that revokes a lock, or a write that commits a journal.
    metadata_prior_seconds = 0.075;
    /// A flush, or a synchronous write that waits for a ZFS transaction group: some tens of disk writes in sequence.
    commit_prior_seconds = 0.5;
    /// A cache miss on a disk that reports flash, of which a network volume is the slowest.
    flash_miss_seconds = 0.005;
    /// A cache miss on a 7,200 rpm disk: a long seek and half a revolution.
    rotational_miss_seconds = 0.015;
    /// The throughput of one stream from one hard disk.
    disk_stream_bytes_per_second = 100e6;
    /// The throughput of one stream from a server. A lightly loaded client never measures the peak throughput.
    remote_stream_bytes_per_second = 10e6;

    // Learning.

    /// Up to this queue depth, few requests wait for another one, so their latency is a baseline.
    unloaded_depth_count = 1.3;
    /// Request sizes are similar within this multiple.
    similar_size_ratio = 4.0;
    /// Two mixes of requests share an operating point within this distance, in doublings of the size: a factor of 1.5 in
    /// size, or 0.15 in the share of writes.
    same_mix_score = 0.6;
    /// A mean of this number of requests is precise enough to decay, and to compare with another mean.
    precise_request_count = 20.0;
    /// The baseline of a canary may rise to this multiple of its minimum. One probe varies more than a mean.
    max_probe_drift_ratio = 2.0;
    /// The baseline of shared storage may rise to this multiple of its minimum. Without the cap, a gradual degradation
    /// would become the baseline.
    max_drift_ratio = 1.5;
    /// A latency under load lowers the baseline only by this margin of standard errors. Without it, the minimum of many
    /// noisy intervals would bias the baseline downwards.
    standard_error_count = 3.0;
    /// After this number of intervals with I/O, storage has shown the latency of its cache misses.
    min_history_interval_count = 250.0;

    // Persistence.

    /// A regime needs this number of votes in one more interval than that. A burst of 2 s touches three samples.
    enter_vote_count = 4.0;
    /// A regime ends after this number of consecutive intervals without a vote. A commit cycle pauses for up to two.
    leave_vote_count = 3.0;
    /// The sum of `ln(latency_ratio)` that confirms external load from sparse requests: two intervals at 10 times the
    /// baseline, or five at 3 times. Each has a probability of about one in a million under light load.
    sparse_evidence_score = 4.5;
    /// Slow requests that are further apart belong to separate episodes.
    sparse_gap_seconds = 20.0;
    /// The consecutive slow probes that make a finding. A write needs one more, because it can wait for a commit.
    slow_probe_count = 2.0;
    /// The consecutive slow reads of one OST that make a finding. If one read in 20 is slow by chance, five in a row
    /// have a probability of one in 3 million.
    slow_ost_read_count = 5.0;
    /// A job report names jobs only if this fraction of its time span lies within the saturation.
    report_overlap_fraction = 0.75;
    /// The verdict keeps its resource until another one has this multiple of the queued requests.
    resource_change_ratio = 2.0;
}
