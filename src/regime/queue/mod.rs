//! Reads the samples of one queue, applies the rules to each interval, and yields the queue's `Assessment`.
//!
//! The tracker does not know the kind of its resource. An adapter calls `begin_interval`, computes the `QueueContext` of
//! the returned interval, and calls `finish_interval`.

mod history;
mod learner;

use std::sync::Arc;

use super::assessment::Assessment;
use super::features::{QueueContext, QueueFeatures, RequestKind, ResourceFeatures, StallFeatures};
use super::finding::{Finding, Rule};
use super::model::activity::ActivityTracker;
use super::model::baseline::ResourceBaseline;
use super::model::capacity::OperatingPoint;
use super::model::comparison::{LatencyComparison, LatencyReferences};
use super::model::flow::{MAX_SAMPLE_GAP_SECONDS, RequestFlow};
use super::model::interval::{DispersionEstimator, QueueInterval};
use super::model::limit::ResourceLimit;
use super::model::op_class::OpClass;
use super::model::queue_sample::QueueSample;
use super::model::request_size::RequestSizeEstimator;

use super::model::stall::{NoProgressTimer, RecentWork};
use super::model::store::BaselineStore;
use super::rules::{QUEUE_RULES, STALL_RULES, apply_rules, iter_findings};
use super::thresholds::Thresholds;
use super::verdict::{Confidence, ResourceKind, ResourceLoad};
use super::votes::FindingGroup;
use crate::util::ReadWrite;
use history::FindingHistory;
use learner::{BaselineLearner, ClassifiedInterval};

/// The inputs of `finish_interval` other than the interval.
pub struct IntervalInputs<'a> {
    /// The Unix time of the sample, in milliseconds.
    pub unix_ms: i64,
    /// Whether the canaries could have caused every request of the interval.
    pub is_canary_io: bool,
    /// Whether a stream probe may have used the resource.
    pub has_canary_stream: bool,
    /// The configured limits of the resource.
    pub limit: ResourceLimit,
    /// For a Lustre target, the key of the common baseline of all OSTs, or all MDTs, of its file system.
    pub group_baseline_key: Option<&'a Arc<str>>,
    /// The features that only the adapter knows.
    pub context: QueueContext,
}

/// The reason to read a queue in the next sample, ahead of the round-robin order. Earlier variants are more urgent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PollPriority {
    /// Requests were outstanding in the last two samples, and none completed.
    SuspectedStall,
    /// A recent interval had a finding of this group.
    RecentFinding(FindingGroup),
    /// The last sample had outstanding requests.
    OutstandingRequests,
}

/// The state of one queue between samples.
#[derive(Debug, Default)]
pub struct QueueTracker {
    last_sample: Option<QueueSample>,
    baseline_key: Arc<str>,
    /// The bytes that `take_transferred_bytes` has not returned yet.
    transferred_bytes: ReadWrite<f64>,
    /// The bytes per second in the last interval.
    throughput: ReadWrite<f64>,
    /// The sum of the interval flows, decayed by `RequestFlow::add_with_decay`.
    recent_flow: RequestFlow,
    dispersion: DispersionEstimator,
    request_size: RequestSizeEstimator,
    activity: ActivityTracker,
    no_progress: NoProgressTimer,
    recent_work: RecentWork,
    /// Whether the queue was stalled before the last sample.
    was_stalled: bool,
    history: FindingHistory,
    learner: BaselineLearner,
    /// The features of the last interval that had job requests or a finding.
    features: Option<Arc<ResourceFeatures>>,
    baseline_seconds: Option<f64>,
    utilization: Option<f64>,
    /// Whether the last interval with job requests had a queue or a latency that may indicate saturation.
    is_headroom_uncertain: bool,
}

impl QueueTracker {
    /// Adds `sample`, and returns the interval since the previous one. Returns `None` for the first sample, after a gap,
    /// and if `baseline_key` shows that the device was replaced.
    pub fn begin_interval(
        &mut self,
        sample: QueueSample,
        baseline_key: &Arc<str>,
        thresholds: &Thresholds,
    ) -> Option<QueueInterval> {
        let previous =
            self.last_sample.filter(|previous| previous.traits.latency_timing == sample.traits.latency_timing);
        let interval =
            previous.map(|previous| QueueInterval::from_samples(&previous, &sample, &mut self.dispersion, thresholds));
        let is_continuous = self.baseline_key == *baseline_key
            && interval.is_some_and(|interval| interval.flow.duration_seconds <= MAX_SAMPLE_GAP_SECONDS);
        if !is_continuous {
            *self = Self { baseline_key: baseline_key.clone(), ..Self::default() };
        }
        self.was_stalled = self.find_stall(thresholds).is_some();
        self.no_progress.add_sample(sample.read_time, sample.completion_count, sample.outstanding_count);
        self.last_sample = Some(sample);
        let interval = interval?;
        if sample.traits.latency_timing.is_measured() {
            self.transferred_bytes = interval.flow.get_transferred_bytes();
        }
        if !is_continuous {
            return None;
        }
        self.throughput = self.transferred_bytes.map(|byte_count| byte_count / interval.flow.duration_seconds);
        Some(interval)
    }

    /// Applies the rules to `interval`, and then updates `baselines`. Returns the finding of this interval alone, even
    /// if no job waits for the requests.
    pub fn finish_interval(
        &mut self,
        interval: &QueueInterval,
        inputs: IntervalInputs,
        baselines: &mut BaselineStore,
        thresholds: &Thresholds,
    ) -> Option<Finding> {
        let sample = self.last_sample?;
        let now = sample.read_time;
        let flushed_bytes = self.recent_work.add_flow(now, &interval.flow, sample.in_flight > 0);
        let is_canary_stream = inputs.is_canary_io && inputs.has_canary_stream;
        if is_canary_stream {
            self.activity.extend_activity(now, thresholds);
        } else if !inputs.is_canary_io {
            self.activity.record_flow(now, &interval.flow, sample.traits.has_housekeeping, thresholds);
        }
        if self.was_stalled {
            // The first completions after a stall include its duration, so they describe no load.
            self.history = FindingHistory::default();
            self.recent_flow = RequestFlow::default();
            return None;
        }
        self.recent_flow.add_with_decay(&interval.flow);

        let (unix_ms, group_baseline_key) = (inputs.unix_ms, inputs.group_baseline_key);
        let features = self.compute_features(interval, &sample, flushed_bytes, inputs, baselines, thresholds);
        let findings = Vec::from_iter(iter_findings(QUEUE_RULES, &features, thresholds));
        let votes = if features.context.is_background { &[] } else { findings.as_slice() };
        // The requests of a stream probe neither confirm nor end a finding about the jobs.
        if !is_canary_stream {
            self.history.add_findings(votes, &features, interval, thresholds);
        }
        let has_votes = !votes.is_empty();
        let finding = findings.into_iter().next();
        if let Some(latency) = features.latency {
            let saturation = self.history.find_saturation(now, thresholds);
            let classified = ClassifiedInterval {
                interval,
                features: &features,
                finding: finding.as_ref(),
                saturation,
                unix_ms,
                baseline_key: &self.baseline_key,
                group_baseline_key,
            };
            self.learner.learn_interval(&classified, baselines, thresholds);
            // The evidence of a saturation quotes the baseline of its saturated intervals.
            let is_saturated = self.history.votes.get_votes(FindingGroup::Saturation).get_last_vote();
            if is_saturated || saturation.is_none() {
                self.baseline_seconds =
                    (is_saturated || latency.is_baseline_measured()).then_some(latency.baseline.seconds);
            }
            self.utilization = match features.configured_limit {
                Some(usage) => Some(usage.ratio),
                None => self.estimate_utilization(latency.baseline.seconds, baselines, thresholds),
            };
            self.is_headroom_uncertain = has_votes
                || !features.is_timed
                || (features.is_shared_queue && latency.baseline_ratio >= thresholds.external_latency_ratio)
                || (features.has_queue
                    && interval.is_closed_loop(thresholds)
                    && !features.has_proven_headroom(thresholds));
        }
        if features.latency.is_some() || finding.is_some() {
            self.features = Some(Arc::new(ResourceFeatures::Queue(features)));
        }
        finding
    }

    fn compute_features(
        &mut self,
        interval: &QueueInterval,
        sample: &QueueSample,
        flushed_bytes: f64,
        inputs: IntervalInputs,
        baselines: &BaselineStore,
        thresholds: &Thresholds,
    ) -> QueueFeatures {
        let flow = &interval.flow;
        let mut features = QueueFeatures {
            concurrency: interval.get_concurrency(),
            queue_depth: interval.queue_depth,
            is_sustained: interval.is_sustained(thresholds),
            has_queue: interval.has_queue(thresholds),
            is_shared_queue: sample.traits.medium.is_remote(),
            is_timed: sample.traits.latency_timing.is_measured(),
            was_saturated: self.history.votes.get_votes(FindingGroup::Saturation).is_active(),
            context: inputs.context,
            ..QueueFeatures::default()
        };
        if sample.may_be_flushing && interval.uncompleted_count > 0.0 {
            features.pending_flush = self.recent_work.find_pending_flush(sample.read_time);
        }
        if flow.has_completions() && !inputs.is_canary_io {
            let empty_baseline = ResourceBaseline::default();
            let references = LatencyReferences {
                own_baseline: baselines.resources.get(&self.baseline_key).unwrap_or(&empty_baseline),
                group_baseline: inputs.group_baseline_key.and_then(|key| baselines.resources.get(key)),
                configured_seconds: inputs.limit.latency,
            };
            features.latency = LatencyComparison::new(interval, references, thresholds);
            if let Some((OpClass::Flush, flushes)) = flow.find_dominant_class() {
                features.bytes_per_flush = Some(flushed_bytes / flushes.op_count);
            }
            features.configured_limit = inputs.limit.compute_usage(flow);
            let point = OperatingPoint::from_flow(flow);
            let known_points = &references.own_baseline.operating_points;
            features.capacity_ratio = known_points.find_capacity_ratio(&point, thresholds);
            features.has_faster_point = known_points.has_faster_point(&point, thresholds);
            self.request_size
                .add_flow(flow, if sample.traits.serves_metadata { None } else { features.bytes_per_flush });
        }
        features.request_kind = match self.request_size.get_mean_size() {
            Some(size_bytes) if size_bytes > thresholds.large_request_bytes => RequestKind::Large,
            Some(_) => RequestKind::Small,
            None => RequestKind::Metadata,
        };
        features
    }

    /// Estimates the share of the observed capacity that the recent load uses.
    fn estimate_utilization(
        &self,
        baseline_seconds: f64,
        baselines: &BaselineStore,
        thresholds: &Thresholds,
    ) -> Option<f64> {
        let operating_points = &baselines.resources.get(&self.baseline_key)?.operating_points;
        operating_points.estimate_utilization(
            &OperatingPoint::from_flow(&self.recent_flow),
            baseline_seconds,
            thresholds,
        )
    }

    fn find_stall(&self, thresholds: &Thresholds) -> Option<(StallFeatures, Finding)> {
        let sample = self.last_sample.as_ref()?;
        let is_connected = sample.lost_connection_state.is_none();
        let may_be_flushing = sample.may_be_flushing && is_connected;
        let link_seconds = if is_connected { sample.link_backlog_seconds } else { 0.0 };
        let features = StallFeatures {
            no_progress_seconds: self.no_progress.get_no_progress_seconds()?,
            timeout_seconds: self.recent_work.get_stall_timeout(
                sample.traits.medium,
                may_be_flushing,
                link_seconds,
                thresholds,
            ),
            has_in_flight_gauge: sample.traits.has_in_flight_gauge,
            is_background_request: sample.is_background_request,
            lost_import_state: sample.lost_connection_state,
        };
        Some((features, apply_rules(STALL_RULES, &features, thresholds)?))
    }

    /// Returns the time of the last sample, in seconds on the monotonic clock.
    pub fn get_last_read_time(&self) -> Option<f64> {
        self.last_sample.as_ref().map(|sample| sample.read_time)
    }

    /// Returns whether a job has used the queue within the idle timeout before `now`.
    pub fn is_active(&self, now: f64) -> bool {
        self.activity.is_active(now)
    }

    /// Returns the moving average of the completed requests.
    pub fn recent_flow(&self) -> &RequestFlow {
        &self.recent_flow
    }

    /// Returns the number of outstanding requests if the queue is that of a server, and otherwise 0.
    pub fn count_remote_requests(&self) -> u64 {
        self.last_sample.filter(|sample| sample.traits.medium.is_remote()).map_or(0, |sample| sample.outstanding_count)
    }

    /// Returns the bytes per second in the last interval.
    pub fn throughput(&self) -> ReadWrite<f64> {
        self.throughput
    }

    /// Returns the bytes that were transferred since the previous call.
    pub fn take_transferred_bytes(&mut self) -> ReadWrite<f64> {
        std::mem::take(&mut self.transferred_bytes)
    }

    /// Returns the bytes that the server has acknowledged and no flush has committed.
    pub fn unflushed_bytes(&self) -> f64 {
        self.recent_work.unflushed_bytes
    }

    /// Returns the most urgent `PollPriority` of the queue, or `None` if round-robin reads are sufficient.
    pub fn get_poll_priority(&self, thresholds: &Thresholds) -> Option<PollPriority> {
        if self.no_progress.is_stall_suspected() {
            Some(PollPriority::SuspectedStall)
        } else if let Some(group) = self.history.votes.find_recent_group(thresholds) {
            Some(PollPriority::RecentFinding(group))
        } else {
            self.no_progress.has_outstanding_requests().then_some(PollPriority::OutstandingRequests)
        }
    }

    /// Returns the assessment of the queue at `now`, labelled with `kind` and `name`, or `None` if the queue is idle.
    pub fn assess(&self, kind: ResourceKind, name: &Arc<str>, now: f64, thresholds: &Thresholds) -> Option<Assessment> {
        if let Some((features, finding)) = self.find_stall(thresholds) {
            let load = ResourceLoad {
                operations_per_second: Some(0.0),
                concurrency: Some(self.last_sample?.outstanding_count as f64),
                ..ResourceLoad::default()
            };
            let features = Some(Arc::new(ResourceFeatures::Stall(features)));
            return Some(Assessment { features, ..Assessment::new(kind, name, load, Some(finding)) });
        }
        let saturation = self.history.find_saturation(self.last_sample?.read_time, thresholds);
        let finding = saturation.or_else(|| self.history.votes.find_active_finding());
        if finding.is_none() && !self.activity.is_active(now) && !self.no_progress.is_stall_suspected() {
            return None;
        }
        let flow = saturation.and(self.history.saturated_flow.as_deref()).unwrap_or(&self.recent_flow);
        let mut load = ResourceLoad {
            baseline_latency_seconds: self.baseline_seconds,
            utilization: self.utilization,
            ..flow.to_load()
        };
        // Saturated intervals of these findings can be far apart, so the rates include the intervals between them.
        if saturation.is_some_and(|finding| matches!(finding.rule, Rule::ExternalLoad | Rule::SlowFlush)) {
            let recent_load = self.recent_flow.to_load();
            load.operations_per_second = recent_load.operations_per_second;
            load.bytes_per_second = recent_load.bytes_per_second;
            load.utilization = None;
        }
        Some(Assessment {
            request_noun: flow.get_request_noun(),
            healthy_confidence: Confidence::from_is_firm(
                !self.is_headroom_uncertain && !self.no_progress.is_stall_suspected(),
            ),
            features: self.features.clone(),
            ..Assessment::new(kind, name, load, finding.cloned())
        })
    }
}
