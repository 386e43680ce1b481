//! Reads a counter of completed waits and a gauge of requests that are still outstanding, and yields the waiting tasks.
//!
//! Lustre and NFS add the duration of a request when it completes. Alone, such a counter shows no wait during a stall
//! and a spike after it.

/// Counts outstanding requests as they wait, and deducts that time when they complete.
#[derive(Clone, Copy, Debug, Default)]
pub struct WaitAccumulator {
    /// The task-seconds that were counted for requests whose completion the counter has not shown.
    precounted_seconds: f64,
}

impl WaitAccumulator {
    /// Returns the mean number of waiting tasks in an interval of `duration_seconds`. `completed_tasks` is the increase
    /// of the counter per second, and `uncompleted_count` requests were outstanding throughout.
    pub fn count_waiting_tasks(&mut self, completed_tasks: f64, uncompleted_count: f64, duration_seconds: f64) -> f64 {
        let completed_seconds = completed_tasks * duration_seconds;
        let deducted_seconds = completed_seconds.min(self.precounted_seconds);
        // Precounted time that no completion claims, as after a killed call, must not hide later waits.
        self.precounted_seconds = if uncompleted_count > 0.0 {
            self.precounted_seconds - deducted_seconds + uncompleted_count * duration_seconds
        } else {
            0.0
        };
        (completed_seconds - deducted_seconds) / duration_seconds + uncompleted_count
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_request_is_counted_once_and_while_it_waits() {
        let mut accumulator = WaitAccumulator::default();
        let intervals = [(0.0, 2.0), (0.0, 2.0), (0.0, 2.0), (8.0, 0.0), (0.5, 0.0)];
        let counts = intervals.map(|(completed_tasks, uncompleted_count)| {
            accumulator.count_waiting_tasks(completed_tasks, uncompleted_count, 1.0)
        });
        assert_eq!(counts, [2.0, 2.0, 2.0, 2.0, 0.5]);
    }
}
