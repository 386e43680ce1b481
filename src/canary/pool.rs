//! The worker process pool of the daemon: starts each process on demand, and relays requests and responses.
//!
//! A target has at most one process, even if that process is blocked.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Weak};

use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::JoinSet;

use super::CanaryTarget;
use super::protocol::{CanaryMessage, CanaryRequest, CanaryResponse};
use crate::sys::sandbox::UserIdentity;
use crate::sys::subprocess::WorkerProcess;
use crate::workload::{WorkloadError, WorkloadErrorKind};

/// The maximum number of worker processes. The value is twice the maximum canary count, because a worker that is
/// blocked in I/O counts toward the limit even after a reload has removed its target.
const MAX_WORKER_COUNT: usize = 128;

/// Executes requests for one target. The scheduler's tests implement this trait without a process.
pub trait WorkerClient: Sync {
    /// Waits until the worker is idle, sends `request`, and waits for the response without a timeout. Calls
    /// `on_progress` for each `CanaryMessage::Progress`.
    fn execute_request(
        &self,
        request: CanaryRequest,
        on_progress: impl FnMut() + Send,
    ) -> impl Future<Output = CanaryResponse> + Send;
}

/// The process of one target, or `None` if none has been started. The lock is held for the duration of a request.
type ProcessSlot = Mutex<Option<PooledProcess>>;

struct PooledProcess {
    process: WorkerProcess,
    _permit: OwnedSemaphorePermit,
}

/// Maps each target to its worker process.
pub struct WorkerPool {
    /// A process runs while a [`WorkerHandle`] references its slot, or while a request is outstanding.
    slots: parking_lot::Mutex<BTreeMap<CanaryTarget, Weak<ProcessSlot>>>,
    launcher: WorkerLauncher,
}

impl WorkerPool {
    /// Creates an empty pool. If `user` is `Some`, the workers run as that user.
    pub fn new(user: Option<UserIdentity>) -> Self {
        let launcher = WorkerLauncher { permits: Arc::new(Semaphore::new(MAX_WORKER_COUNT)), user };
        Self { slots: parking_lot::Mutex::default(), launcher }
    }

    /// Returns a handle to the worker of `target`. The process starts with the first request.
    pub fn get_worker(&self, target: &CanaryTarget) -> WorkerHandle {
        let mut slots = self.slots.lock();
        slots.retain(|_, slot| slot.strong_count() > 0);
        let slot = slots.get(target).and_then(Weak::upgrade).unwrap_or_default();
        slots.insert(target.clone(), Arc::downgrade(&slot));
        WorkerHandle { slot, launcher: self.launcher.clone() }
    }

    /// Closes the standard input of every worker, and returns a future that completes when all have exited.
    pub fn stop_workers(&self) -> impl Future<Output = ()> + use<> {
        let mut exits = JoinSet::new();
        for slot in self.slots.lock().values().filter_map(Weak::upgrade) {
            exits.spawn(async move {
                if let Some(pooled) = slot.lock().await.take() {
                    pooled.process.wait_for_exit().await;
                }
            });
        }
        async { drop(exits.join_all().await) }
    }
}

#[derive(Clone)]
struct WorkerLauncher {
    /// Each process holds one of `MAX_WORKER_COUNT` permits.
    permits: Arc<Semaphore>,
    user: Option<UserIdentity>,
}

impl WorkerLauncher {
    async fn start_process(self) -> io::Result<PooledProcess> {
        let Ok(permit) = self.permits.try_acquire_owned() else {
            return Err(io::Error::other(format!(
                "the worker process count has reached the limit of {MAX_WORKER_COUNT}"
            )));
        };
        let mut process = WorkerProcess::spawn(super::worker::WORKER_SUBCOMMAND)?;
        process.send_message(&self.user).await?;
        Ok(PooledProcess { process, _permit: permit })
    }
}

/// A shared reference to the worker process of one target.
#[derive(Clone)]
pub struct WorkerHandle {
    slot: Arc<ProcessSlot>,
    launcher: WorkerLauncher,
}

impl WorkerClient for WorkerHandle {
    async fn execute_request(&self, request: CanaryRequest, mut on_progress: impl FnMut() + Send) -> CanaryResponse {
        let mut slot = self.slot.clone().lock_owned().await;
        let launcher = self.launcher.clone();
        let (sender, mut receiver) = mpsc::unbounded_channel();
        // The separate task keeps `slot` locked until the worker responds, even if the caller is cancelled.
        tokio::spawn(async move {
            if let Err(error) = relay_request(&mut slot, launcher, &request, &sender).await {
                *slot = None;
                let error =
                    WorkloadError::new(WorkloadErrorKind::Worker, format!("the worker process failed: {error}"));
                sender.send(CanaryMessage::Response(Box::new(error.into()))).ok();
            }
        });
        loop {
            match receiver.recv().await {
                Some(CanaryMessage::Progress) => on_progress(),
                Some(CanaryMessage::Response(response)) => return *response,
                None => {
                    return WorkloadError::new(
                        WorkloadErrorKind::Worker,
                        "the worker request was cancelled by daemon shutdown",
                    )
                    .into();
                }
            }
        }
    }
}

/// Sends `request` to the process in `slot`, which is started if necessary. Forwards the worker's messages to
/// `sender`, up to and including the response.
async fn relay_request(
    slot: &mut Option<PooledProcess>,
    launcher: WorkerLauncher,
    request: &CanaryRequest,
    sender: &mpsc::UnboundedSender<CanaryMessage>,
) -> io::Result<()> {
    // A process that exited between requests is restarted without an error, because no storage I/O failed.
    slot.take_if(|pooled| !pooled.process.is_running());
    let PooledProcess { process, .. } = match slot {
        Some(pooled) => pooled,
        None => slot.insert(launcher.start_process().await?),
    };
    process.send_message(request).await?;
    loop {
        let message = process.receive_message().await?;
        let is_response = matches!(message, CanaryMessage::Response(_));
        sender.send(message).ok();
        if is_response {
            return Ok(());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn handles_share_slot_only_for_equal_targets() {
        let pool = WorkerPool::new(None);
        let first = pool.get_worker(&CanaryTarget::Directory("/a".into()));
        assert!(Arc::ptr_eq(&first.slot, &pool.get_worker(&CanaryTarget::Directory("/a".into())).slot));
        assert!(!Arc::ptr_eq(&first.slot, &pool.get_worker(&CanaryTarget::OstFiles("/a".into())).slot));
    }

    #[tokio::test]
    async fn request_beyond_process_limit_returns_worker_error() {
        let pool = WorkerPool::new(None);
        pool.launcher.permits.forget_permits(MAX_WORKER_COUNT);
        let request = CanaryRequest::RunCommand {
            program: "true".into(),
            arguments: Vec::new(),
            timeout: std::time::Duration::from_secs(1),
            captures_output: false,
        };
        let response = pool.get_worker(&CanaryTarget::Directory("/a".into())).execute_request(request, || {}).await;
        let detail = "the worker process failed: the worker process count has reached the limit of 128";
        assert_eq!(response.error, Some(WorkloadError::new(WorkloadErrorKind::Worker, detail)));
    }
}
