//! Step 1 of the diagnosis: reads a `Sample`, and yields how many tasks wait for storage.
//!
//! `block` reads I/O pressure, which shows the waits for disks and for the page cache. `lustre` reads the time inside
//! calls to a Lustre file system, which pressure mostly omits. `accumulator` spreads a long wait over its duration.

pub mod accumulator;
pub mod block;
pub mod lustre;

/// Returns the mean number of tasks that wait for any storage, or `None` if neither kind of wait is measured.
///
/// `pressure_tasks` includes the tasks that wait for the page cache of remote storage, so it adds to `remote_tasks`
/// only as far as `disk_concurrency`, the mean number of requests in flight on disks, explains it.
pub fn sum_waiting_tasks(pressure_tasks: Option<f64>, remote_tasks: Option<f64>, disk_concurrency: f64) -> Option<f64> {
    let waiting_tasks = match (pressure_tasks, remote_tasks) {
        (Some(pressure_tasks), Some(remote_tasks)) => {
            Some(pressure_tasks.max(remote_tasks + pressure_tasks.min(disk_concurrency)))
        }
        _ => pressure_tasks.or(remote_tasks),
    };
    // The differences of the counters leave rounding errors, which would appear as values such as 1e-15.
    waiting_tasks.map(|count| (count * 1e3).round() / 1e3)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pressure_from_remote_page_cache_is_not_counted_twice() {
        for (pressure_tasks, remote_tasks, disk_concurrency, expected) in [
            (Some(2.0), Some(2.0), 0.0, Some(2.0)),
            (Some(2.0), Some(3.0), 8.0, Some(5.0)),
            (None, Some(3.0), 8.0, Some(3.0)),
            (None, None, 8.0, None),
        ] {
            assert_eq!(sum_waiting_tasks(pressure_tasks, remote_tasks, disk_concurrency), expected);
        }
    }
}
