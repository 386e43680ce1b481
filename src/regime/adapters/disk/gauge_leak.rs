//! Reads the in-flight gauge of a disk, and yields the gauge without the requests that the kernel has failed to
//! subtract from it.
//!
//! One reading cannot tell a leaked count from a hung request. A count is leaked if later requests complete and their
//! latency does not account for it, or if no request is known to have been issued and no task waits.

/// The number of intervals with completions after which a gauge that has stayed above zero is compared with the
/// latency. A job that issues a burst at each sample holds the gauge up too, so fewer suffice after a pause.
const MIN_BUSY_INTERVAL_COUNT: u32 = 5;
const MIN_BUSY_INTERVAL_COUNT_AFTER_PAUSE: u32 = 2;
/// Completed requests were issued after the suspected ones if those are this many times older than their latency.
const MIN_AGE_TO_LATENCY_RATIO: f64 = 4.0;
/// By Little's law, the latency sum per second of real requests equals their count. This fraction of it suffices.
const MIN_ACCOUNTED_FRACTION: f64 = 0.75;
/// The time in seconds without I/O pressure that suggests a leak. It is shorter than the stall timeout of a disk.
const NO_PRESSURE_SECONDS: f64 = 1.5;
/// The same time on a kernel without I/O pressure, whose gauge of blocked tasks is weaker evidence.
const NO_BLOCKED_TASK_SECONDS: f64 = 60.0;

/// The evidence on whether anything waits for the requests of a disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitEvidence {
    /// A task or write-back waits, or the kernel does not tell.
    MayWait,
    /// No task is blocked, and the kernel does not measure I/O pressure.
    NoBlockedTask,
    /// No task is blocked, and there was no I/O pressure in the interval.
    NoPressure,
}

/// The gauge and the cumulative counters of a disk in one sample.
#[derive(Clone, Copy, Debug)]
pub struct GaugeReading {
    /// The time of the sample, in seconds on the monotonic clock.
    pub time: f64,
    /// The number of requests in flight.
    pub in_flight: u64,
    /// The number of completed requests of all types.
    pub completion_count: u64,
    /// The latency sum of those requests, in seconds.
    pub latency_seconds: f64,
    /// The time in seconds for which `in_flight` was above zero.
    pub busy_seconds: f64,
    /// Whether anything waits for the requests.
    pub wait: WaitEvidence,
}

/// Estimates the leaked part of the gauge of one disk.
#[derive(Debug, Default)]
pub struct GaugeLeakFilter {
    /// The leaked count. It falls with the gauge, so a wrong estimate ends when the requests complete.
    leaked_count: u64,
    /// Whether `leaked_count` rests only on the absence of a waiting task, because no request has completed since.
    is_leak_unproven: bool,
    /// The total busy time in seconds that only `leaked_count` explains.
    leaked_busy_seconds: f64,
    previous: Option<GaugeReading>,
    previous_concurrency: f64,
    /// Whether the requests above `leaked_count` were seen being issued, so that they are real even if no task waits.
    /// Asynchronous direct I/O causes no I/O pressure.
    has_issued_requests: bool,
    /// The time in seconds without a completion, an issued request or a waiting task.
    unattended_seconds: f64,
    window: Option<GaugeWindow>,
}

/// Consecutive readings whose gauge is above the leaked count.
#[derive(Debug)]
struct GaugeWindow {
    first: GaugeReading,
    min_in_flight: u64,
    busy_interval_count: u32,
    required_interval_count: u32,
}

impl GaugeWindow {
    fn new(first: GaugeReading) -> Self {
        Self {
            first,
            min_in_flight: first.in_flight,
            busy_interval_count: 0,
            required_interval_count: MIN_BUSY_INTERVAL_COUNT,
        }
    }
}

impl GaugeLeakFilter {
    /// Adds `reading`, and returns it with the leaked count removed from `in_flight` and `busy_seconds`.
    pub fn correct_reading(&mut self, reading: GaugeReading) -> GaugeReading {
        self.leaked_count = self.leaked_count.min(reading.in_flight);
        if let Some(previous) = self.previous.replace(reading) {
            self.add_interval(&previous, &reading);
        }
        if reading.in_flight == self.leaked_count {
            self.window = None;
            self.has_issued_requests = false;
            self.unattended_seconds = 0.0;
        } else if self.window.is_none() {
            self.window = Some(GaugeWindow::new(reading));
        }
        GaugeReading {
            in_flight: reading.in_flight - self.leaked_count,
            busy_seconds: reading.busy_seconds - self.leaked_busy_seconds,
            ..reading
        }
    }

    /// Returns the count that is ignored as leaked, if it can also be hung asynchronous requests.
    pub fn get_unproven_leaked_count(&self) -> Option<u64> {
        (self.is_leak_unproven && self.leaked_count > 0).then_some(self.leaked_count)
    }

    fn add_interval(&mut self, previous: &GaugeReading, current: &GaugeReading) {
        let latency_seconds = current.latency_seconds - previous.latency_seconds;
        if self.leaked_count > 0 {
            // The disk cannot have been busy for longer than the latency sum.
            self.leaked_busy_seconds += (current.busy_seconds - previous.busy_seconds - latency_seconds).max(0.0);
        }
        if let Some(window) = &mut self.window {
            window.min_in_flight = window.min_in_flight.min(current.in_flight);
        }
        let concurrency = latency_seconds / (current.time - previous.time);
        if current.completion_count == previous.completion_count {
            self.add_pause(previous, current);
        } else {
            self.unattended_seconds = 0.0;
            self.is_leak_unproven = false;
            self.has_issued_requests = self.is_gauge_issued(previous, current, concurrency);
            self.compare_gauge_with_latency(previous, current);
        }
        self.previous_concurrency = concurrency;
    }

    /// Adds an interval without a completion.
    fn add_pause(&mut self, previous: &GaugeReading, current: &GaugeReading) {
        self.has_issued_requests |= current.in_flight > previous.in_flight;
        let may_wait = current.wait == WaitEvidence::MayWait;
        if let Some(window) = &mut self.window {
            let interval_count = if may_wait { MIN_BUSY_INTERVAL_COUNT_AFTER_PAUSE } else { 1 };
            window.required_interval_count = window.required_interval_count.min(interval_count);
        }
        if may_wait || self.has_issued_requests {
            self.unattended_seconds = 0.0;
            return;
        }
        self.unattended_seconds += current.time - previous.time;
        let timeout_seconds =
            if current.wait == WaitEvidence::NoPressure { NO_PRESSURE_SECONDS } else { NO_BLOCKED_TASK_SECONDS };
        if self.unattended_seconds >= timeout_seconds {
            self.is_leak_unproven |= current.in_flight > self.leaked_count;
            self.leaked_count = current.in_flight;
        }
    }

    /// Returns whether an interval with completions ends with a burst, or with the steady queue of an asynchronous job.
    fn is_gauge_issued(&self, previous: &GaugeReading, current: &GaugeReading, concurrency: f64) -> bool {
        let previous_count = previous.in_flight.saturating_sub(self.leaked_count);
        let count = current.in_flight - self.leaked_count;
        let is_steady = previous_count > 0
            && previous_count < count.saturating_mul(2)
            && concurrency.max(self.previous_concurrency) >= MIN_ACCOUNTED_FRACTION * count as f64;
        // A synchronous job goes on waiting if its request hangs.
        let is_synchronous = previous.wait == WaitEvidence::MayWait;
        count > previous_count + 1 || (is_steady && !is_synchronous)
    }

    /// Adds an interval with completions. Once `window` is long enough, adds the part of its gauge that its latency sum
    /// does not account for to `leaked_count`, and ends the window.
    fn compare_gauge_with_latency(&mut self, previous: &GaugeReading, current: &GaugeReading) {
        let Some(window) = &mut self.window else { return };
        window.busy_interval_count = window.busy_interval_count.saturating_add(1);
        let age_seconds = current.time - window.first.time;
        let completed_count = current.completion_count.wrapping_sub(previous.completion_count) as f64;
        let mean_latency_seconds = (current.latency_seconds - previous.latency_seconds) / completed_count;
        if window.busy_interval_count < window.required_interval_count
            || age_seconds < MIN_AGE_TO_LATENCY_RATIO * mean_latency_seconds
        {
            return;
        }
        let concurrency = (current.latency_seconds - window.first.latency_seconds) / age_seconds;
        if concurrency < MIN_ACCOUNTED_FRACTION * window.min_in_flight.saturating_sub(self.leaked_count) as f64 {
            let real_count = (concurrency + 1.0 - MIN_ACCOUNTED_FRACTION) as u64;
            self.leaked_count = window.min_in_flight.saturating_sub(real_count);
        }
        self.window = None;
    }
}

#[cfg(test)]
mod tests {
    use super::WaitEvidence::{MayWait, NoBlockedTask, NoPressure};
    use super::*;

    /// The duration in seconds, the gauge, the completions per second, their latency in seconds, and the wait.
    type Phase = (u32, u64, u64, f64, WaitEvidence);

    /// Returns the corrected reading at the end of `phases`, on a disk that is busy throughout.
    fn run_phases(phases: &[Phase]) -> GaugeReading {
        let mut filter = GaugeLeakFilter::default();
        let mut reading = GaugeReading {
            time: 0.0,
            in_flight: 0,
            completion_count: 0,
            latency_seconds: 0.0,
            busy_seconds: 0.0,
            wait: MayWait,
        };
        let mut corrected = reading;
        for &(duration_seconds, in_flight, completion_count, latency_seconds, wait) in phases {
            for _ in 0..duration_seconds {
                reading = GaugeReading {
                    time: reading.time + 1.0,
                    in_flight,
                    completion_count: reading.completion_count + completion_count,
                    latency_seconds: reading.latency_seconds + completion_count as f64 * latency_seconds,
                    busy_seconds: reading.busy_seconds + 1.0,
                    wait,
                };
                corrected = filter.correct_reading(reading);
            }
        }
        corrected
    }

    #[test]
    fn leaked_count_is_removed() {
        let cases: [&[Phase]; 7] = [
            &[(3, 5, 0, 0.0, NoPressure)],
            &[(61, 5, 0, 0.0, NoBlockedTask)],
            &[(6, 40, 10, 0.005, MayWait), (9, 40, 0, 0.0, MayWait)],
            &[(2, 3, 0, 0.0, NoBlockedTask), (1, 3, 1, 0.005, NoBlockedTask), (9, 3, 0, 0.0, MayWait)],
            &[(9, 0, 10, 0.005, NoPressure), (1, 1, 10, 0.005, NoPressure), (2, 1, 0, 0.0, NoPressure)],
            &[(9, 32, 1000, 0.032, NoPressure), (1, 2, 500, 0.032, NoPressure), (2, 2, 0, 0.0, NoPressure)],
            &[(9, 1, 100, 0.01, MayWait), (2, 1, 0, 0.0, NoPressure)],
        ];
        for phases in cases {
            assert_eq!(run_phases(phases).in_flight, 0, "{phases:?}");
        }
    }

    #[test]
    fn hung_and_queued_requests_are_kept() {
        let cases: [(&[Phase], u64); 8] = [
            (&[(100, 5, 0, 0.0, MayWait)], 5),
            (&[(9, 1, 100, 0.01, MayWait), (100, 1, 0, 0.0, MayWait)], 1),
            (&[(9, 32, 1000, 0.032, NoPressure), (1, 32, 9, 0.032, NoPressure), (100, 32, 0, 0.0, NoPressure)], 32),
            (&[(9, 0, 0, 0.0, NoPressure), (100, 1, 0, 0.0, NoPressure)], 1),
            (&[(9, 0, 10, 0.005, NoPressure), (1, 8, 10, 0.005, NoPressure), (100, 8, 0, 0.0, NoPressure)], 8),
            (&[(9, 5, 0, 0.0, NoPressure), (100, 7, 0, 0.0, NoPressure)], 2),
            (&[(9, 8, 0, 0.0, MayWait), (1, 8, 1, 0.005, MayWait), (100, 8, 0, 0.0, MayWait)], 8),
            (&[(100, 128, 10, 12.8, MayWait)], 128),
        ];
        for (phases, expected) in cases {
            assert_eq!(run_phases(phases).in_flight, expected, "{phases:?}");
        }
    }

    #[test]
    fn estimate_ends_when_gauge_falls() {
        let phases = [(9, 5, 0, 0.0, NoPressure), (1, 0, 5, 9.0, NoPressure), (9, 5, 0, 0.0, MayWait)];
        assert_eq!(run_phases(&phases).in_flight, 5);
    }

    #[test]
    fn busy_time_after_leak_is_limited_to_latency_sum() {
        let busy_seconds = run_phases(&[(3, 5, 0, 0.0, NoPressure), (8, 5, 1, 0.25, NoPressure)]).busy_seconds;
        assert_eq!(busy_seconds, 3.0 + 8.0 * 0.25);
    }
}
