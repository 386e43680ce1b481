//! Connects the `IncidentLog` to the sampler thread and to the worker process of the store.

use std::path::Path;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tracing::{info, warn};

use crate::config::IncidentSettings;
use crate::incident::{IncidentList, IncidentLog, IncidentSample, StoreClient, StoreRequest, StoreResponse};
use crate::monitor::Snapshot;
use crate::output::incident_text::list_victims;
use crate::recording::RecordedSample;
use crate::util::format::escape_control_characters;

/// The time after which a request without a response is reported. The request is not cancelled.
const RESPONSE_WARNING_DELAY: Duration = Duration::from_secs(30);
/// The delay after a failed request.
const RETRY_DELAY: Duration = Duration::from_secs(10);

/// The incidents that the sampler thread updates and the main thread saves.
#[derive(Default)]
pub struct IncidentRecorder {
    /// The log, which is never locked during I/O.
    log: Mutex<IncidentLog>,
    request_notifier: Notify,
    stop_notifier: Notify,
}

impl IncidentRecorder {
    /// Applies `settings` to the following samples.
    pub fn apply_settings(&self, settings: IncidentSettings) {
        self.log.lock().apply_settings(settings);
    }

    /// Adds a sample, and returns the incidents to serve, or `None` if incidents are disabled.
    pub fn add_snapshot(&self, snapshot: &Snapshot, recorded_sample: Option<RecordedSample>) -> Option<IncidentList> {
        let victims = list_victims(snapshot);
        let sample =
            IncidentSample { time: snapshot.sample.time, verdict: &snapshot.assessment.verdict, victims: &victims };
        let mut log = self.log.lock();
        log.add_sample(sample, recorded_sample);
        if log.has_pending_request() {
            self.request_notifier.notify_one();
        }
        log.list_incidents()
    }

    /// Ends the open incidents, and makes `save_incidents` return once they are saved.
    pub fn stop_recording(&self) {
        self.log.lock().stop_tracking();
        self.stop_notifier.notify_one();
    }

    /// Executes the requests of the log, one at a time, until `stop_recording` is called.
    pub async fn save_incidents(&self, state_directory: Option<&Path>) {
        let Some(state_directory) = state_directory else {
            self.log.lock().set_request_error("state_dir is not set, so incidents are kept only in memory".into());
            return self.stop_notifier.notified().await;
        };
        let mut client = StoreClient::new(state_directory, None);
        let mut previous_error = None;
        loop {
            let error = self.execute_pending_requests(&mut client).await.err();
            if error != previous_error {
                log_store_state(error.as_deref());
            }
            previous_error = error;
            if !self.log.lock().has_open_incident() {
                client.stop_worker().await;
            }
            tokio::select! {
                () = self.stop_notifier.notified() => break,
                () = self.request_notifier.notified(), if previous_error.is_none() => {}
                () = tokio::time::sleep(RETRY_DELAY), if previous_error.is_some() => {}
            }
        }
        if let Err(error) = self.execute_pending_requests(&mut client).await {
            log_store_state(Some(&error));
        }
    }

    async fn execute_pending_requests(&self, client: &mut StoreClient) -> Result<(), String> {
        loop {
            let Some(request) = self.log.lock().take_request() else { return Ok(()) };
            let result = self.execute_request(client, &request).await;
            let error = result.as_ref().err().cloned();
            self.log.lock().complete_request(&request, result);
            error.map_or(Ok(()), Err)?;
        }
    }

    async fn execute_request(&self, client: &mut StoreClient, request: &StoreRequest) -> Result<StoreResponse, String> {
        let path = client.get_store_path();
        let mut response = std::pin::pin!(client.execute_request(request));
        if let Ok(result) = tokio::time::timeout(RESPONSE_WARNING_DELAY, &mut response).await {
            return result;
        }
        let message = format!("{} has not responded for over {RESPONSE_WARNING_DELAY:?}", path.display());
        log_store_state(Some(&message));
        self.log.lock().set_request_error(message);
        response.await.inspect(|_| log_store_state(None))
    }
}

fn log_store_state(error: Option<&str>) {
    match error.map(escape_control_characters) {
        Some(error) => warn!(%error, "cannot access the incidents in state_dir; unsaved incidents are lost on restart"),
        None => info!("the incidents in state_dir are accessible again"),
    }
}
