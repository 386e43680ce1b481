//! The daemon: starts sampling and the HTTP server, applies reloads, saves baselines and incidents, and shuts down on a signal.

mod change_log;
mod condition_log;
mod incident_recorder;
mod reload;
mod trace_log;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use tracing::{debug, info, warn};

use crate::config::{Config, ConfigOrigin};
use crate::http::{BoundPort, SnapshotStore, web_config};
use crate::service::{MonitorService, SamplerOutput, ServiceMode};
use crate::sys::file_reader::{FileReader, STARTUP_TIMEOUT};
use crate::sys::hostname::get_hostname;
use crate::sys::sandbox::{self, SandboxProfile};
use crate::sys::signal::listen_for_stop_signal;
use crate::workload::WorkloadError;
use change_log::ChangeLogger;
use incident_recorder::IncidentRecorder;
use reload::{ConfigReloader, ReloadTargets};

/// The maximum time for which the start of the HTTP server waits for the first sample.
const FIRST_SAMPLE_TIMEOUT: Duration = Duration::from_millis(500);
/// The delay of the first baseline save. It is shorter than `SAVE_INTERVAL`, so that the initial baselines persist if
/// the node is reset soon after boot.
const FIRST_SAVE_DELAY: Duration = Duration::from_secs(60);
/// The interval between subsequent baseline saves. A crash loses the baseline updates since the last save.
const SAVE_INTERVAL: Duration = Duration::from_secs(300);
/// The timeout for the saves at shutdown, so that blocked I/O in `state_dir` does not delay the exit.
const LAST_SAVE_TIMEOUT: Duration = Duration::from_millis(500);

/// Runs the daemon until SIGTERM or SIGINT. `config` was loaded from `origin` through `config_reader`, and
/// `root_directory` holds `proc/` and `sys/`.
pub async fn run_daemon(
    origin: ConfigOrigin,
    config: Config,
    config_reader: FileReader,
    root_directory: &Path,
) -> anyhow::Result<()> {
    let hangup_signal = signal(SignalKind::hangup())?;
    // Loading the policy and binding can block, so SIGTERM and SIGINT keep their default action until both return.
    let mut web_config_reader = FileReader::with_timeout(STARTUP_TIMEOUT);
    let policy = sandbox::run_sandboxed(SandboxProfile::UserFiles, || {
        Ok(web_config::load_policy(&config, &mut web_config_reader))
    })??;
    let port = BoundPort::bind(&config.listen)?;
    let stop_signal = listen_for_stop_signal()?;
    // Any other working directory would prevent unmounting its file system.
    std::env::set_current_dir("/")?;

    let store = Arc::new(SnapshotStore::new(get_hostname(), false, config.get_output_settings()));
    let (first_sample_sender, first_sample_receiver) = oneshot::channel();
    let incidents = Arc::new(IncidentRecorder::default());
    incidents.apply_settings(config.incidents);
    let sink = create_sample_sink(store.clone(), incidents.clone(), first_sample_sender);
    let service = MonitorService::start_monitoring(&config, root_directory, ServiceMode::Daemon, sink)?;
    // Only the threads that `service` has started need CAP_DAC_READ_SEARCH.
    sandbox::apply_sandbox(SandboxProfile::UserFiles)?;
    if let Some(warning) = sandbox::get_sandbox_warning() {
        info!("{warning}");
    }
    let reloader = ConfigReloader::start_watchers(origin, &config, config_reader, web_config_reader);
    // Until the server starts, connections wait in the listen backlog instead of receiving HTTP 503.
    tokio::time::timeout(FIRST_SAMPLE_TIMEOUT, first_sample_receiver).await.ok();
    let server = port.start_server(store.clone(), policy, notify_systemd_watchdog(store.clone()))?;

    let targets = ReloadTargets {
        initial_config: &config,
        service: &service,
        store: &store,
        server: &server,
        incidents: &incidents,
    };
    let mut incident_saver = std::pin::pin!(incidents.save_incidents(config.state_dir.as_deref()));
    tokio::select! {
        () = stop_signal => info!("stopping on SIGINT or SIGTERM"),
        () = reloader.apply_reloads(hangup_signal, targets) => {}
        () = save_baselines_periodically(&service) => {}
        () = &mut incident_saver => {}
    }
    // Close the listening socket first, because `save_baselines` and `stop_monitoring` can block on storage.
    drop(server);
    incidents.stop_recording();
    let (baseline_result, _) = tokio::join!(
        tokio::time::timeout(LAST_SAVE_TIMEOUT, service.save_baselines()),
        tokio::time::timeout(LAST_SAVE_TIMEOUT, incident_saver)
    );
    if let Ok(Err(error)) = baseline_result {
        log_save_error(&error);
    }
    service.stop_monitoring().await;
    Ok(())
}

/// Returns the sampler's callback, which logs the changes in each snapshot, updates `incidents`, and publishes the
/// snapshot and the incidents to `store`.
fn create_sample_sink(
    store: Arc<SnapshotStore>,
    incidents: Arc<IncidentRecorder>,
    first_sample_sender: oneshot::Sender<()>,
) -> impl FnMut(SamplerOutput) + Send + 'static {
    let mut change_logger = ChangeLogger::default();
    let mut first_sample_sender = Some(first_sample_sender);
    move |output| {
        change_logger.log_changes(&output.snapshot);
        trace_log::log_verdict_trace(&output.snapshot.assessment);
        store.set_incidents(incidents.add_snapshot(&output.snapshot, output.recorded_sample));
        store.publish_snapshot(output.snapshot);
        if let Some(sender) = first_sample_sender.take() {
            sender.send(()).ok();
        }
    }
}

/// Sends `READY=1` to systemd, and then `WATCHDOG=1` while `store.has_fresh_snapshot()` is `true`. This task runs on
/// the HTTP thread, so the watchdog monitors both serving and sampling. Blocked storage I/O stops neither.
async fn notify_systemd_watchdog(store: Arc<SnapshotStore>) {
    sd_notify::notify(&[NotifyState::Ready]).ok();
    while let Some(watchdog_timeout) = sd_notify::watchdog_enabled() {
        tokio::time::sleep(watchdog_timeout / 4).await;
        if store.has_fresh_snapshot() {
            sd_notify::notify(&[NotifyState::Watchdog]).ok();
        }
    }
}

/// Saves the baselines every `SAVE_INTERVAL`, and logs an error unless the previous save had the same error.
async fn save_baselines_periodically(service: &MonitorService) {
    let mut previous_error = None;
    tokio::time::sleep(FIRST_SAVE_DELAY).await;
    loop {
        let current_error = service.save_baselines().await.err();
        debug!(succeeded = current_error.is_none(), "finished the periodic save of the baselines");
        if let Some(error) = &current_error
            && current_error != previous_error
        {
            log_save_error(error);
        }
        previous_error = current_error;
        tokio::time::sleep(SAVE_INTERVAL).await;
    }
}

fn log_save_error(error: &WorkloadError) {
    warn!(error = %error.detail, "cannot save the baselines to state_dir; unsaved baselines are lost on restart");
}
