//! Handles SIGTERM and SIGINT for graceful shutdown.

use tokio::signal::unix::{SignalKind, signal};

/// Installs handlers for SIGTERM and SIGINT, and returns a future that completes when either signal is received.
pub fn listen_for_stop_signal() -> std::io::Result<impl Future<Output = ()> + use<>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
