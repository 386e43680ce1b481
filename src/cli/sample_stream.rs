//! Runs a [`MonitorService`] inside a command, and delivers its samples one at a time.

use std::io;
use std::path::Path;

use tokio::sync::mpsc;

use crate::config::Config;
use crate::service::{MonitorService, SamplerOutput, ServiceMode};

/// The capacity of the sample channel. The sampler thread blocks while the channel is full.
const MAX_QUEUED_SAMPLES: usize = 300;

/// A running [`MonitorService`] and the queue of its samples.
pub struct SampleStream {
    service: MonitorService,
    receiver: mpsc::Receiver<SamplerOutput>,
}

impl SampleStream {
    /// Starts sampling the kernel files under `root_directory` once per second.
    pub fn start_sampling(config: &Config, root_directory: &Path, mode: ServiceMode) -> io::Result<Self> {
        let (sender, receiver) = mpsc::channel(MAX_QUEUED_SAMPLES);
        let send_sample = move |output| drop(sender.blocking_send(output));
        Ok(Self { service: MonitorService::start_monitoring(config, root_directory, mode, send_sample)?, receiver })
    }

    /// Waits for the next `SamplerOutput` from the sampler thread.
    pub async fn receive_sample(&mut self) -> SamplerOutput {
        self.receiver
            .recv()
            .await
            .expect("the sample channel closed, but should stay open until stop_sampling is called")
    }

    /// Stops the sampler and the canaries.
    pub async fn stop_sampling(&self) {
        self.service.stop_monitoring().await;
    }
}
