//! Watches the configuration and the web configuration with its certificates, and applies their changes.

use tokio::signal::unix::Signal;
use tokio::sync::mpsc;
use tracing::{debug, error, info, warn};

use super::incident_recorder::IncidentRecorder;
use crate::config::{self, Config, ConfigError, ConfigOrigin, ConfigWatcher};
use crate::http::{HttpServer, SnapshotStore, WebPolicy, web_config};
use crate::service::MonitorService;
use crate::sys::file_reader::FileReader;

/// The result of reloading the configuration files (`Config`) or the web configuration file (`WebPolicy`).
enum ReloadEvent {
    Config(Result<Config, ConfigError>),
    WebConfig(Result<WebPolicy, ConfigError>),
}

/// The file watchers, and the channel on which they send each `ReloadEvent`.
pub struct ConfigReloader {
    watchers: Vec<ConfigWatcher>,
    event_receiver: mpsc::UnboundedReceiver<ReloadEvent>,
}

/// The components that a configuration reload updates.
pub struct ReloadTargets<'a> {
    /// The configuration at startup, whose `listen`, `web_config_file` and `state_dir` stay in effect.
    pub initial_config: &'a Config,
    /// The service to which the reloaded canaries, limits and polling settings are applied.
    pub service: &'a MonitorService,
    /// The store to which the reloaded `OutputSettings` are applied.
    pub store: &'a SnapshotStore,
    /// The server to which the reloaded `WebPolicy` is applied.
    pub server: &'a HttpServer,
    /// The recorder to which the reloaded `IncidentSettings` are applied.
    pub incidents: &'a IncidentRecorder,
}

impl ConfigReloader {
    /// Starts the watchers of both configurations. `config_reader` and `web_config_reader` hold the file contents from
    /// startup, against which the watchers detect changes.
    pub fn start_watchers(
        origin: ConfigOrigin,
        initial_config: &Config,
        config_reader: FileReader,
        web_config_reader: FileReader,
    ) -> Self {
        let (event_sender, event_receiver) = mpsc::unbounded_channel();
        let send_event = move |event| drop(event_sender.send(event));
        let load_config = move |reader: &mut FileReader| ReloadEvent::Config(origin.load_config(reader));
        let mut watchers = vec![config::spawn_watcher(config_reader, load_config, send_event.clone())];
        if let Some(path) = initial_config.web_config_file.clone() {
            let load_policy =
                move |reader: &mut FileReader| ReloadEvent::WebConfig(web_config::load_policy_file(&path, reader));
            watchers.push(config::spawn_watcher(web_config_reader, load_policy, send_event));
        }
        Self { watchers, event_receiver }
    }

    /// Applies each reloaded file to `targets`, and forces a reload at each `hangup_signal`. Never returns.
    pub async fn apply_reloads(mut self, mut hangup_signal: Signal, targets: ReloadTargets<'_>) {
        let mut settings = targets.initial_config.get_output_settings();
        let mut applied_files = targets.initial_config.files.clone();
        let mut is_config_valid = true;
        let mut is_web_config_valid = true;
        loop {
            let event = tokio::select! {
                Some(event) = self.event_receiver.recv() => event,
                _ = hangup_signal.recv() => {
                    self.request_reload();
                    continue;
                }
            };
            let (subject, result) = match event {
                ReloadEvent::Config(loaded) => {
                    let loaded =
                        loaded.and_then(|config| config.files.check_truncation(&applied_files).map(|()| config));
                    if let Ok(config) = &loaded {
                        targets.apply_config(config);
                        settings = config.get_output_settings();
                        applied_files.clone_from(&config.files);
                    }
                    is_config_valid = loaded.is_ok();
                    ("configuration", loaded.map(drop).map_err(anyhow::Error::from))
                }
                ReloadEvent::WebConfig(loaded) => {
                    let result = targets.apply_policy(loaded);
                    is_web_config_valid = result.is_ok();
                    ("web configuration", result)
                }
            };
            settings.last_reload_succeeded = is_config_valid && is_web_config_valid;
            targets.store.set_settings(settings);
            match result {
                Ok(()) => info!("reloaded the {subject}"),
                Err(error) => error!(%error, "the reload failed, so the previous {subject} stays in effect"),
            }
        }
    }

    fn request_reload(&self) {
        debug!(watcher_count = self.watchers.len(), "received SIGHUP");
        self.watchers.iter().for_each(ConfigWatcher::request_reload);
    }
}

impl ReloadTargets<'_> {
    fn apply_config(&self, config: &Config) {
        for key in list_keys_needing_restart(self.initial_config, config) {
            warn!(key, "`{key}` has changed, and requires a restart to take effect");
        }
        debug!(canary_count = config.list_canaries().len(), "applying the new configuration");
        self.incidents.apply_settings(config.incidents);
        self.service.apply_config(&Config { state_dir: self.initial_config.state_dir.clone(), ..config.clone() });
    }

    fn apply_policy(&self, loaded: Result<WebPolicy, ConfigError>) -> anyhow::Result<()> {
        let policy = loaded?;
        debug!(security_features = policy.list_security_features().join(", "), "applying the new web configuration");
        Ok(self.server.update_policy(policy)?)
    }
}

/// Returns the keys that differ between `initial_config` and `new_config` and that are read only at startup.
fn list_keys_needing_restart(initial_config: &Config, new_config: &Config) -> Vec<&'static str> {
    let mut keys = Vec::new();
    if new_config.listen != initial_config.listen {
        keys.push("listen");
    }
    if new_config.web_config_file != initial_config.web_config_file {
        keys.push("web_config_file");
    }
    if new_config.state_dir != initial_config.state_dir {
        keys.push("state_dir");
    }
    keys
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changed_keys_need_restart_only_if_read_at_startup() {
        let initial_config = Config::default();
        let mut new_config = Config { max_devices: 7, ..initial_config.clone() };
        assert!(list_keys_needing_restart(&initial_config, &new_config).is_empty());

        new_config.listen = "127.0.0.1:1".into();
        new_config.web_config_file = Some("/web.yml".into());
        new_config.state_dir = Some("/state".into());
        assert_eq!(list_keys_needing_restart(&initial_config, &new_config), ["listen", "web_config_file", "state_dir"]);
    }
}
