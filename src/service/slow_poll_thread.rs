//! Runs the `SlowPoller` on a dedicated thread, because one `job_stats` file of a busy server can take seconds to read.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use crate::monitor::slow_poll::{SlowPollResult, SlowPollSettings, SlowPoller};
use crate::sys::clock::{SampleTime, get_thread_cpu_seconds};
use crate::sys::rootfs::LiveRootFs;

/// A handle to the polling thread. The thread exits when the handle is dropped.
pub struct SlowPollThread {
    settings_sender: Sender<SlowPollSettings>,
}

impl SlowPollThread {
    /// Starts the thread, which calls `on_result` after each poll. While `is_saturated_or_stalled` is set, the thread
    /// polls every `SHORT_PERIOD_SECONDS`, subject to `MAX_BYTES_FOR_SHORT_PERIOD` and `MAX_DUTY_CYCLE`.
    pub fn start_polling(
        settings: SlowPollSettings,
        root_directory: &Path,
        is_saturated_or_stalled: Arc<AtomicBool>,
        on_result: impl Fn(SlowPollResult) + Send + 'static,
    ) -> io::Result<Self> {
        let (settings_sender, settings_receiver) = mpsc::channel();
        let root_fs = LiveRootFs::new(root_directory);
        let mut poller = SlowPoller::default();
        poller.apply_settings(settings);
        std::thread::Builder::new()
            .name("slow-poll".into())
            .spawn(move || run_poll_loop(poller, root_fs, &is_saturated_or_stalled, &settings_receiver, on_result))?;
        Ok(Self { settings_sender })
    }

    /// Sends new `settings` to the thread.
    pub fn apply_settings(&self, settings: SlowPollSettings) {
        self.settings_sender.send(settings).ok();
    }
}

fn run_poll_loop(
    mut poller: SlowPoller,
    mut root_fs: LiveRootFs,
    is_saturated_or_stalled: &AtomicBool,
    settings_receiver: &Receiver<SlowPollSettings>,
    on_result: impl Fn(SlowPollResult),
) {
    let read_clock = || SampleTime::now().get_monotonic_seconds();
    loop {
        let start_seconds = read_clock();
        let start_cpu_seconds = get_thread_cpu_seconds();
        if let Some(mut result) =
            poller.run_poll_if_due(&mut root_fs, start_seconds, is_saturated_or_stalled.load(Ordering::Relaxed))
        {
            let cpu_seconds = get_thread_cpu_seconds() - start_cpu_seconds;
            poller.record_duration(&mut result, read_clock() - start_seconds, cpu_seconds);
            on_result(result);
        }
        let timeout = Duration::from_secs_f64(poller.get_next_check_delay_seconds(read_clock()));
        match settings_receiver.recv_timeout(timeout) {
            Ok(settings) => poller.apply_settings(settings),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}
