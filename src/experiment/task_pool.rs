//! Runs one thread for each input. Yields the threads' results, and their request and byte counts while they run.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use crate::workload::{ProgressCallback, WorkloadError};

/// The request and byte counts of one task since the last `poll_activity` call. The 128-byte alignment prevents false
/// sharing between tasks.
#[derive(Default)]
#[repr(align(128))]
struct TaskCounters {
    request_count: AtomicU64,
    transferred_bytes: AtomicU64,
}

/// The result of the task that received the input at `index`.
struct FinishedTask<T> {
    index: usize,
    result: Result<T, WorkloadError>,
}

/// The I/O that all tasks completed between two `poll_activity` calls.
#[derive(Debug, Default, PartialEq)]
pub struct TaskActivity {
    /// `true` if at least one I/O request or task completed.
    pub has_progressed: bool,
    /// The total size of the completed I/O requests in bytes.
    pub transferred_bytes: u64,
}

/// A set of concurrent tasks. Dropping the pool cancels the tasks without joining them, because a thread can be blocked
/// in a system call.
pub struct TaskPool<T> {
    /// The counters of each task, by input index. The tasks hold weak references, and stop when the pool is dropped.
    counters: Vec<Arc<TaskCounters>>,
    finished_tasks: mpsc::Receiver<FinishedTask<T>>,
    /// Keeps the channel connected, so that [`Self::poll_activity`] waits even after a task has panicked.
    _sender: mpsc::Sender<FinishedTask<T>>,
    /// The output of each task, by input index. `None` while the task runs.
    outputs: Vec<Option<T>>,
}

impl<T: Send + 'static> TaskPool<T> {
    /// Starts a thread for each of `inputs`, which calls `task` with that input and a progress callback.
    pub fn spawn_tasks<I: Send + 'static>(
        inputs: Vec<I>,
        task: impl Fn(I, ProgressCallback) -> Result<T, WorkloadError> + Send + Sync + 'static,
    ) -> Result<Self, WorkloadError> {
        let (sender, finished_tasks) = mpsc::channel();
        let mut pool = Self { counters: Vec::new(), finished_tasks, _sender: sender.clone(), outputs: Vec::new() };
        let task = Arc::new(task);
        for (index, input) in inputs.into_iter().enumerate() {
            let counters = Arc::new(TaskCounters::default());
            let weak_counters = Arc::downgrade(&counters);
            pool.counters.push(counters);
            pool.outputs.push(None);
            let mut report_request = move |bytes| {
                let Some(counters) = weak_counters.upgrade() else { return false };
                counters.request_count.fetch_add(1, Ordering::Relaxed);
                counters.transferred_bytes.fetch_add(bytes, Ordering::Relaxed);
                true
            };
            let task = task.clone();
            let sender = sender.clone();
            // The classifier does not count threads named `ioregime` as jobs, so task threads are named `workload`.
            std::thread::Builder::new()
                .name("workload".into())
                .spawn(move || sender.send(FinishedTask { index, result: task(input, &mut report_request) }).ok())
                .map_err(WorkloadError::map_io_error(format!("start workload thread {}", index + 1)))?;
        }
        Ok(pool)
    }

    /// Waits up to `timeout` for a task to finish. Returns the activity since the last call, or the first task error.
    pub fn poll_activity(&mut self, timeout: Duration) -> Result<TaskActivity, WorkloadError> {
        let mut activity = TaskActivity::default();
        let first_finished = self.finished_tasks.recv_timeout(timeout).ok();
        for FinishedTask { index, result } in first_finished.into_iter().chain(self.finished_tasks.try_iter()) {
            self.outputs[index] = Some(result?);
            activity.has_progressed = true;
        }
        for counters in &self.counters {
            activity.transferred_bytes += counters.transferred_bytes.swap(0, Ordering::Relaxed);
            activity.has_progressed |= counters.request_count.swap(0, Ordering::Relaxed) > 0;
        }
        Ok(activity)
    }

    /// Returns whether all tasks have succeeded.
    pub fn is_finished(&self) -> bool {
        self.outputs.iter().all(Option::is_some)
    }

    /// Returns the outputs of the finished tasks, in the order of their inputs.
    pub fn into_outputs(self) -> Vec<T> {
        self.outputs.into_iter().flatten().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::WorkloadErrorKind;

    const TIMEOUT: Duration = Duration::from_secs(60);

    #[test]
    fn pool_with_successful_tasks_sums_bytes_and_keeps_input_order() {
        let mut pool = TaskPool::spawn_tasks(vec![300, 20, 1], |bytes, report_request| {
            report_request(bytes);
            Ok(2 * bytes)
        })
        .unwrap();
        let mut transferred_bytes = 0;
        while !pool.is_finished() {
            transferred_bytes += pool.poll_activity(TIMEOUT).unwrap().transferred_bytes;
        }
        assert_eq!(transferred_bytes, 321);
        assert_eq!(pool.into_outputs(), [600, 40, 2]);
    }

    #[test]
    fn pool_with_failed_task_returns_error_and_cancels_other_tasks_on_drop() {
        let error = WorkloadError::new(WorkloadErrorKind::Io, "injected error");
        let task_error = error.clone();
        let (cancellation_sender, cancellations) = mpsc::channel();
        let mut pool = TaskPool::spawn_tasks(vec![false, true], move |is_failing, report_request| {
            if is_failing {
                return Err(task_error.clone());
            }
            while report_request(0) {
                std::thread::yield_now();
            }
            cancellation_sender.send(()).unwrap();
            Ok(())
        })
        .unwrap();
        assert_eq!(pool.poll_activity(TIMEOUT), Err(error));
        assert_eq!(cancellations.try_recv(), Err(mpsc::TryRecvError::Empty));
        drop(pool);
        assert_eq!(cancellations.recv_timeout(TIMEOUT), Ok(()));
    }
}
