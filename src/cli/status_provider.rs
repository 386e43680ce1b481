//! Obtains status documents for `ioregime status`: from the daemon while it responds, and then from local samples.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::task::spawn_blocking;

use super::print_notice;
use super::sample_stream::SampleStream;
use crate::config::Config;
use crate::http::StatusClient;
use crate::incident::{IncidentList, StoreClient};
use crate::output::status::NodeStatus;
use crate::service::ServiceMode;
use crate::sys::hostname::get_hostname;

/// The minimum sample count before the first local verdict. It spans a server stall (5 s) and the default canary
/// timeout.
const MIN_WARM_UP_SAMPLES: usize = 8;
/// The maximum warm-up sample count, which applies while a canary has no result.
const MAX_WARM_UP_SAMPLES: usize = 60;
/// The timeout for reading the stored incidents, after which the status has none.
const INCIDENT_TIMEOUT: Duration = Duration::from_secs(1);

/// The source of status documents. Sampling starts at the first request that no daemon serves.
pub struct StatusProvider<'a> {
    config: &'a Config,
    root_directory: &'a Path,
    /// Whether to ignore a daemon that replays a recording, whose status does not describe this node.
    requires_live_status: bool,
    /// `None` if no daemon was selected, or after the first failed request.
    daemon_client: Option<StatusClient>,
    samples: Option<SampleStream>,
    /// The incidents in the state directory, which are read once when local sampling starts.
    stored_incidents: IncidentList,
}

impl<'a> StatusProvider<'a> {
    /// Creates a provider that samples `root_directory`, unless [`Self::select_daemon`] is called.
    pub fn new(config: &'a Config, root_directory: &'a Path, requires_live_status: bool) -> Self {
        Self {
            config,
            root_directory,
            requires_live_status,
            daemon_client: None,
            samples: None,
            stored_incidents: IncidentList::default(),
        }
    }

    /// Resolves the configured `listen` address, and makes the daemon at that address the preferred source.
    pub async fn select_daemon(&mut self) -> Result<()> {
        let listen_address = self.config.listen.clone();
        self.daemon_client = Some(spawn_blocking(move || StatusClient::new(&listen_address)).await?);
        Ok(())
    }

    /// Returns `true` if local sampling has started, so that `NodeStatus` documents are built without the daemon.
    pub fn is_sampling(&self) -> bool {
        self.samples.is_some()
    }

    /// Returns the current status. With `needs_warm_up`, local sampling takes at least `MIN_WARM_UP_SAMPLES` samples.
    pub async fn fetch_status(&mut self, needs_warm_up: bool) -> Result<NodeStatus> {
        match self.query_daemon().await? {
            Some(status) => Ok(status),
            None => self.sample_status(needs_warm_up).await,
        }
    }

    /// Stops local sampling, if it has started.
    pub async fn stop_sampling(&self) {
        if let Some(samples) = &self.samples {
            samples.stop_sampling().await;
        }
    }

    /// Returns the daemon's status, or `None` to fall back to local sampling. Fails if the address belongs to another
    /// node and the request fails or, with `requires_live_status`, returns a replayed status.
    async fn query_daemon(&mut self) -> Result<Option<NodeStatus>> {
        let Some(client) = self.daemon_client.clone() else { return Ok(None) };
        let is_own_address = client.is_own_address();
        let listen_address = &self.config.listen;
        let reason = match spawn_blocking(move || client.fetch_status()).await? {
            Ok(status) if status.recording.is_some() && self.requires_live_status => {
                format!("the server at {listen_address} is replaying a recording")
            }
            Ok(status) => return Ok(Some(status)),
            Err(error) => format!("cannot query the daemon at {listen_address} ({error})"),
        };
        ensure!(is_own_address, "{reason}");
        print_notice(&format!("{reason}; sampling this node directly"));
        self.daemon_client = None;
        Ok(None)
    }

    async fn sample_status(&mut self, needs_warm_up: bool) -> Result<NodeStatus> {
        let samples = match &mut self.samples {
            Some(samples) => samples,
            unset => {
                if let Some(directory) = &self.config.state_dir {
                    let client = StoreClient::new(directory, self.config.find_service_user());
                    self.stored_incidents = client.load_incidents(INCIDENT_TIMEOUT).await.unwrap_or_default();
                }
                unset.insert(SampleStream::start_sampling(self.config, self.root_directory, ServiceMode::OneShot)?)
            }
        };
        let mut sample_count = 0;
        loop {
            let snapshot = samples.receive_sample().await.snapshot;
            sample_count += 1;
            let has_all_canary_results = snapshot.canaries.iter().all(|canary| canary.is_success().is_some());
            let required_count = if has_all_canary_results { MIN_WARM_UP_SAMPLES } else { MAX_WARM_UP_SAMPLES };
            if !needs_warm_up || sample_count >= required_count {
                let mut status = NodeStatus::new(&snapshot, &self.config.get_output_settings(), Some(get_hostname()));
                status.set_incidents(&self.stored_incidents);
                return Ok(status);
            }
        }
    }
}
