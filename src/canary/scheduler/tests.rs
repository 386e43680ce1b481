//! Runs the scheduler against a mock worker on tokio's paused clock.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::*;
use crate::canary::StreamSettings;
use crate::canary::status::{CanaryStatus, OstProbe, OstProbeMap, ProbeOperation};
use crate::source::Sample;
use crate::source::locality::LocalityChecker;
use crate::sys::mounts::Mount;
use crate::workload::{WorkloadError, WorkloadErrorKind};

/// The tolerance of `assert_values_within`, because Tokio rounds each deadline up to a multiple of 1 ms.
const TIMER_RESOLUTION_SECONDS: f64 = 0.0011;
const STREAM: StreamSettings = StreamSettings { interval: Duration::from_secs(300), bytes: 8 << 20 };

struct RecordedRequest {
    time: Instant,
    request: CanaryRequest,
}

/// Records each request, and returns `response` as soon as `is_blocked` is `false`.
#[derive(Default)]
struct MockWorker {
    requests: Mutex<Vec<RecordedRequest>>,
    response: Mutex<CanaryResponse>,
    is_blocked: watch::Sender<bool>,
    /// The duration of each simulated system call of a request. The worker reports progress after each call.
    call_durations: Mutex<Vec<Duration>>,
}

impl WorkerClient for Arc<MockWorker> {
    async fn execute_request(&self, request: CanaryRequest, mut on_progress: impl FnMut() + Send) -> CanaryResponse {
        self.requests.lock().push(RecordedRequest { time: Instant::now(), request });
        let call_durations = self.call_durations.lock().clone();
        for duration in call_durations {
            sleep(duration).await;
            on_progress();
        }
        self.is_blocked.subscribe().wait_for(|is_blocked| !is_blocked).await.unwrap();
        self.response.lock().clone()
    }
}

/// A running scheduler with mock workers.
struct SchedulerFixture {
    settings: CanarySettings,
    start_time: Instant,
    worker: Arc<MockWorker>,
    ost_worker: Arc<MockWorker>,
    state: Arc<Mutex<CanaryState>>,
    is_saturated_or_stalled: Arc<AtomicBool>,
    task: Option<JoinHandle<()>>,
}

impl SchedulerFixture {
    /// Spawns the scheduler, which runs at the first `await`. Mock probes report an NFS mount and a 0.25 s read.
    fn new(settings: CanarySettings) -> Self {
        fastrand::seed(1);
        let mut fixture = Self {
            settings,
            start_time: Instant::now(),
            worker: Arc::default(),
            ost_worker: Arc::default(),
            state: Arc::default(),
            is_saturated_or_stalled: Arc::default(),
            task: None,
        };
        *fixture.worker.response.lock() = CanaryResponse {
            mount: Some(Mount { fs_type: "nfs4".into(), ..Mount::default() }),
            measurements: [(ProbeOperation::Read, 0.25)].into(),
            ..CanaryResponse::default()
        };
        fixture.start_task();
        fixture
    }

    fn start_task(&mut self) {
        let scheduler = CanaryScheduler {
            settings: self.settings.clone(),
            worker: self.worker.clone(),
            ost_worker: self.settings.per_ost.then(|| self.ost_worker.clone()),
            state: self.state.clone(),
            is_saturated_or_stalled: self.is_saturated_or_stalled.clone(),
        };
        self.task = Some(tokio::spawn(scheduler.run_canary()));
    }

    /// Replaces the scheduler task as a reload of the configuration does.
    fn reload_settings(&mut self, settings: CanarySettings) {
        self.task.take().unwrap().abort();
        self.state.lock().prepare_restart(&self.settings, &settings);
        self.settings = settings;
        self.start_task();
    }

    fn get_status(&self) -> CanaryStatus {
        self.state.lock().to_status(&self.settings)
    }

    fn update_locality(&self) {
        self.state.lock().update_locality(LocalityChecker::new(&Sample::default()));
    }

    /// Returns the start of each request that satisfies `is_selected`, in seconds since the fixture was created.
    fn list_request_times(&self, is_selected: fn(&CanaryRequest) -> bool) -> Vec<f64> {
        let requests = self.worker.requests.lock();
        let selected = requests.iter().filter(|recorded| is_selected(&recorded.request));
        selected.map(|recorded| (recorded.time - self.start_time).as_secs_f64()).collect()
    }

    fn list_probe_times(&self) -> Vec<f64> {
        self.list_request_times(|request| matches!(request, CanaryRequest::ProbeDirectory { .. }))
    }

    fn list_stream_times(&self) -> Vec<f64> {
        self.list_request_times(|request| matches!(request, CanaryRequest::RunStream { .. }))
    }

    fn get_last_request(&self) -> CanaryRequest {
        self.worker.requests.lock().last().unwrap().request.clone()
    }

    /// Sleeps until `seconds` after the start of the first probe, which must start within 0.6 s.
    async fn sleep_after_first_probe(&self, seconds: f64) {
        sleep_until(self.start_time + Duration::from_millis(600)).await;
        sleep_until(self.start_time + Duration::from_secs_f64(self.list_probe_times()[0] + seconds)).await;
    }
}

/// Returns a canary with an interval of 10 s, a timeout of 5 s and no stream.
fn create_settings() -> CanarySettings {
    CanarySettings { is_default: false, ..CanarySettings::from_state_directory("/scratch".as_ref()) }
}

fn create_probe_request(write_interval_seconds: u64, may_pause: bool) -> CanaryRequest {
    let location = ProbeLocation { path: "/scratch".into(), kind: LocationKind::CanaryDirectory, fs_type: None };
    CanaryRequest::ProbeDirectory { location, write_interval: Duration::from_secs(write_interval_seconds), may_pause }
}

async fn advance_clock_seconds(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}

fn compute_intervals(times: &[f64]) -> Vec<f64> {
    times.array_windows().map(|[earlier, later]| later - earlier).collect()
}

#[track_caller]
fn assert_values_within(values: &[f64], bounds: RangeInclusive<f64>) {
    let tolerant_bounds = bounds.start() - TIMER_RESOLUTION_SECONDS..=bounds.end() + TIMER_RESOLUTION_SECONDS;
    let are_values_within = values.iter().all(|value| tolerant_bounds.contains(value));
    assert!(!values.is_empty() && are_values_within, "expected values in {bounds:?}, got {values:?}");
}

#[tokio::test(start_paused = true)]
async fn probe_gaps_stay_within_jitter_bounds() {
    let fixture = SchedulerFixture::new(create_settings());
    advance_clock_seconds(3600).await;

    let times = fixture.list_probe_times();
    let gaps = compute_intervals(&times);
    assert_values_within(&times[..1], 0.0..=0.5);
    assert_values_within(&gaps[..1], 1.0..=10.0);
    assert_values_within(&gaps[1..], 9.0..=10.0);
    assert!(
        gaps[1..].iter().any(|&gap| gap < 9.1) && gaps[1..].iter().any(|&gap| gap > 9.9),
        "expected probe intervals below 9.1 s and above 9.9 s, got {gaps:?}"
    );
    let status = fixture.get_status();
    assert_eq!(status.probe_count, times.len() as u64);
    assert_eq!(status.durations[&ProbeOperation::Read].sum, 0.25 * times.len() as f64);
    assert_eq!(status.is_success(), Some(true));
}

#[tokio::test(start_paused = true)]
async fn second_probe_with_simultaneous_start_is_distributed_over_interval() {
    let fixtures: Vec<_> = (0..100).map(|_| SchedulerFixture::new(create_settings())).collect();
    advance_clock_seconds(11).await;

    let gaps: Vec<_> = fixtures.iter().map(|fixture| compute_intervals(&fixture.list_probe_times())[0]).collect();
    assert_values_within(&gaps, 1.0..=10.0);
    assert!(
        gaps.iter().any(|&gap| gap < 2.0) && gaps.iter().any(|&gap| gap > 9.0),
        "expected first intervals below 2 s and above 9 s, got {gaps:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn write_interval_depends_on_setting_and_locality() {
    for (fs_type, configured_seconds, expected_before_sample, expected_after_sample) in [
        ("nfs4", None, 0, 300),
        ("tmpfs", None, 0, 0),
        ("nfs4", Some(10), 0, 0),
        ("nfs4", Some(60), 60, 60),
        ("tmpfs", Some(60), 60, 60),
    ] {
        let write_interval = configured_seconds.map(Duration::from_secs);
        let fixture = SchedulerFixture::new(CanarySettings { write_interval, ..create_settings() });
        fixture.worker.response.lock().mount = Some(Mount { fs_type: fs_type.into(), ..Mount::default() });
        advance_clock_seconds(1).await;
        assert_eq!(
            fixture.get_last_request(),
            create_probe_request(expected_before_sample, true),
            "request on {fs_type} before update_locality"
        );
        fixture.update_locality();
        advance_clock_seconds(11).await;
        assert_eq!(
            fixture.get_last_request(),
            create_probe_request(expected_after_sample, true),
            "request on {fs_type} after update_locality"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn last_write_seconds_persists_after_read_only_probe_and_resets_on_error() {
    let fixture = SchedulerFixture::new(create_settings());
    fixture.worker.response.lock().measurements.insert(ProbeOperation::Write, 0.5);
    advance_clock_seconds(1).await;
    fixture.worker.response.lock().measurements.remove(&ProbeOperation::Write);
    advance_clock_seconds(11).await;
    assert_eq!(fixture.get_status().last_seconds, [(ProbeOperation::Read, 0.25)].into());
    assert_eq!(fixture.get_status().last_write_seconds, Some(0.5));

    fixture.worker.response.lock().error = Some(WorkloadError::new(WorkloadErrorKind::Io, ""));
    advance_clock_seconds(11).await;
    assert_eq!(fixture.get_status().last_write_seconds, None);
}

#[tokio::test(start_paused = true)]
async fn probe_blocked_records_one_timeout_and_prevents_next_probe() {
    let fixture = SchedulerFixture::new(create_settings());
    fixture.worker.is_blocked.send_replace(true);

    fixture.sleep_after_first_probe(4.99).await;
    assert_values_within(fixture.get_status().get_stall_duration_seconds().as_slice(), 4.99..=4.99);
    assert_eq!(fixture.get_status().is_success(), None);

    fixture.sleep_after_first_probe(5.01).await;
    assert_eq!(fixture.get_status().get_error_kind(), Some(WorkloadErrorKind::Timeout));

    fixture.sleep_after_first_probe(600.0).await;
    let status = fixture.get_status();
    assert_values_within(status.get_overdue_duration_seconds().as_slice(), 600.0..=600.0);
    assert_eq!(status.failure_counts, [(WorkloadErrorKind::Timeout, 1)].into());
    assert_eq!(status.probe_count, 0);
    assert_eq!(fixture.list_probe_times().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn unblocked_canary_recovers_with_one_immediate_probe() {
    let fixture = SchedulerFixture::new(create_settings());
    fixture.worker.is_blocked.send_replace(true);
    advance_clock_seconds(60).await;
    fixture.worker.is_blocked.send_replace(false);
    advance_clock_seconds(1).await;

    assert_values_within(&fixture.list_probe_times()[1..], 60.0..=60.0);
    let status = fixture.get_status();
    assert_eq!(status.probe_count, 2);
    assert_eq!(status.is_success(), Some(true));
    assert_eq!(status.waiting_seconds, None);
    assert_eq!(status.failure_counts, [(WorkloadErrorKind::Timeout, 1)].into());
}

#[tokio::test(start_paused = true)]
async fn error_after_timeout_is_counted_and_keeps_timeout_kind() {
    let fixture = SchedulerFixture::new(CanarySettings { interval: Duration::from_secs(100), ..create_settings() });
    *fixture.worker.call_durations.lock() = vec![Duration::from_secs(6)];
    fixture.worker.response.lock().error = Some(WorkloadError::new(WorkloadErrorKind::Io, "cannot read data"));
    advance_clock_seconds(7).await;

    let status = fixture.get_status();
    let detail = format!("{}; subsequent error: cannot read data", create_timeout_error(Duration::from_secs(5)));
    assert_eq!(status.error, Some(WorkloadError::new(WorkloadErrorKind::Timeout, detail)));
    assert_eq!(status.failure_counts, [(WorkloadErrorKind::Timeout, 1), (WorkloadErrorKind::Io, 1)].into());
}

#[tokio::test(start_paused = true)]
async fn slow_probe_with_progress_does_not_time_out() {
    let fixture = SchedulerFixture::new(create_settings());
    *fixture.worker.call_durations.lock() = vec![Duration::from_secs(4); 5];
    advance_clock_seconds(21).await;

    assert_eq!(fixture.get_status().probe_count, 1);
    assert_eq!(fixture.get_status().failure_counts, BTreeMap::new());
}

#[tokio::test(start_paused = true)]
async fn suspension_of_daemon_causes_no_timeout_and_discards_measurements() {
    let fixture = SchedulerFixture::new(CanarySettings { interval: Duration::from_secs(1000), ..create_settings() });
    fixture.worker.is_blocked.send_replace(true);
    advance_clock_seconds(1).await;
    // `advance` moves the clock without running the timers in between, like SIGSTOP followed by SIGCONT.
    tokio::time::advance(Duration::from_secs(60)).await;
    advance_clock_seconds(1).await;
    fixture.worker.is_blocked.send_replace(false);
    advance_clock_seconds(1).await;

    let status = fixture.get_status();
    assert_eq!(status.probe_count, 1);
    assert_eq!(status.failure_counts, BTreeMap::new());
    assert_eq!(status.last_seconds, BTreeMap::new());
}

#[tokio::test(start_paused = true)]
async fn reload_while_blocked_resets_pending_request_only_if_target_changes() {
    let mut fixture = SchedulerFixture::new(create_settings());
    fixture.worker.is_blocked.send_replace(true);
    fixture.sleep_after_first_probe(20.0).await;

    fixture.reload_settings(CanarySettings { keeps_mounted: true, ..create_settings() });
    fixture.sleep_after_first_probe(30.0).await;
    assert_values_within(fixture.get_status().waiting_seconds.as_slice(), 30.0..=30.0);
    let failure_counts = BTreeMap::from([(WorkloadErrorKind::Timeout, 1)]);
    assert_eq!(fixture.get_status().failure_counts, failure_counts);
    assert_eq!(fixture.get_status().get_error_kind(), Some(WorkloadErrorKind::Timeout));

    fixture.reload_settings(CanarySettings { target: CanaryTarget::Directory("/home".into()), ..create_settings() });
    let status = fixture.get_status();
    assert_eq!(status.waiting_seconds, None);
    assert_eq!(status.error, None);
    assert_eq!(status.failure_counts, failure_counts);
}

#[tokio::test(start_paused = true)]
async fn streams_start_after_initial_delay_and_repeat_without_delaying_probes() {
    let fixture = SchedulerFixture::new(CanarySettings { stream: Some(STREAM), ..create_settings() });
    advance_clock_seconds(3600).await;

    let times = fixture.list_stream_times();
    assert_values_within(&times[..1], 6.0..=30.0);
    assert_values_within(&compute_intervals(&times), 270.0..=300.0);
    assert_values_within(&compute_intervals(&fixture.list_probe_times())[1..], 9.0..=10.0);
    let status = fixture.get_status();
    assert_eq!(status.stream_count, times.len() as u64);
    assert_eq!(status.stream_bytes_per_second, [(ProbeOperation::Read, 0.25)].into());
    assert!(!status.is_streaming);
}

#[tokio::test(start_paused = true)]
async fn stream_interval_grows_with_node_count() {
    let fixture = SchedulerFixture::new(CanarySettings { stream: Some(STREAM), ..create_settings() });
    fixture.worker.response.lock().node_count = 4000;
    advance_clock_seconds(4000).await;
    // 4000 nodes that write 8 MiB each need 1000 s at `MAX_STREAM_BYTES_PER_SECOND` (32 MiB/s).
    assert_values_within(&compute_intervals(&fixture.list_stream_times()), 1000.0..=1000.0);
}

#[tokio::test(start_paused = true)]
async fn stream_is_postponed_while_storage_is_saturated() {
    let fixture = SchedulerFixture::new(CanarySettings { stream: Some(STREAM), ..create_settings() });
    fixture.is_saturated_or_stalled.store(true, Ordering::Relaxed);
    advance_clock_seconds(1000).await;
    fixture.is_saturated_or_stalled.store(false, Ordering::Relaxed);
    advance_clock_seconds(100).await;
    assert_values_within(&fixture.list_stream_times(), 1000.0..=1010.0);
}

#[tokio::test(start_paused = true)]
async fn canary_with_error_disables_streams_and_pausing() {
    let fixture = SchedulerFixture::new(CanarySettings { stream: Some(STREAM), ..create_settings() });
    fixture.worker.response.lock().error = Some(WorkloadError::new(WorkloadErrorKind::Full, ""));
    advance_clock_seconds(1000).await;

    let status = fixture.get_status();
    assert_eq!(status.stream_count, 0);
    assert_eq!(status.failure_counts, [(WorkloadErrorKind::Full, status.probe_count)].into());
    assert_eq!(fixture.get_last_request(), create_probe_request(0, false));
}

#[tokio::test(start_paused = true)]
async fn paused_canary_keeps_last_result_and_runs_no_stream() {
    let fixture = SchedulerFixture::new(CanarySettings { stream: Some(STREAM), ..create_settings() });
    fixture.sleep_after_first_probe(0.9).await;
    let active_status = fixture.get_status();
    let active_response = fixture.worker.response.lock().clone();

    *fixture.worker.response.lock() = CanaryResponse { is_paused: true, ..CanaryResponse::default() };
    // A stream that is due before the second probe still runs, because the first probe has succeeded.
    advance_clock_seconds(10).await;
    let stream_count = fixture.get_status().stream_count;
    advance_clock_seconds(1000).await;
    let paused_status = fixture.get_status();
    assert!(paused_status.is_paused);
    assert_eq!(paused_status.probe_count, 1);
    assert_eq!(paused_status.stream_count, stream_count);
    assert_eq!(paused_status.mount, active_status.mount);
    assert_eq!(paused_status.last_seconds, active_status.last_seconds);

    *fixture.worker.response.lock() = active_response;
    advance_clock_seconds(11).await;
    assert!(!fixture.get_status().is_paused);
    assert_eq!(fixture.get_status().stream_count, stream_count + 1);
}

#[tokio::test(start_paused = true)]
async fn keep_mounted_and_per_ost_disable_pausing() {
    for settings in [
        CanarySettings { keeps_mounted: true, ..create_settings() },
        CanarySettings { per_ost: true, ..create_settings() },
    ] {
        let fixture = SchedulerFixture::new(settings);
        advance_clock_seconds(1).await;
        assert_eq!(fixture.get_last_request(), create_probe_request(0, false));
    }
}

#[tokio::test(start_paused = true)]
async fn blocked_ost_worker_marks_osts_skipped_without_failing_canary() {
    let fixture = SchedulerFixture::new(CanarySettings { per_ost: true, ..create_settings() });
    let ost_probes = OstProbeMap::from([("fs-OST0000".into(), OstProbe { seconds: Some(0.5), ..Default::default() })]);
    fixture.ost_worker.response.lock().ost_probes = ost_probes.clone();
    advance_clock_seconds(20).await;
    assert_eq!(fixture.ost_worker.requests.lock().len(), 10);
    assert_eq!(*fixture.get_status().ost_probes, ost_probes);

    fixture.ost_worker.is_blocked.send_replace(true);
    advance_clock_seconds(60).await;
    let status = fixture.get_status();
    assert_eq!(fixture.ost_worker.requests.lock().len(), 11);
    assert_eq!(*status.ost_probes, [("fs-OST0000".into(), OstProbe::default())].into());
    assert_eq!(status.per_ost_error, Some(create_timeout_error(Duration::from_secs(5))));
    assert_eq!(status.is_success(), Some(true));

    fixture.ost_worker.is_blocked.send_replace(false);
    advance_clock_seconds(1).await;
    assert_eq!(*fixture.get_status().ost_probes, ost_probes);
    assert_eq!(fixture.get_status().per_ost_error, None);
}

#[tokio::test(start_paused = true)]
async fn empty_ost_list_is_reported_as_missing() {
    let fixture = SchedulerFixture::new(CanarySettings { per_ost: true, ..create_settings() });
    advance_clock_seconds(3).await;
    assert_eq!(fixture.get_status().per_ost_error.map(|error| error.reason), Some(WorkloadErrorKind::Missing));
}
