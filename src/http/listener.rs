//! Accepts TCP connections, and evicts the least recently used connection at the connection limit, so that idle clients
//! cannot deny service to a scraper.

use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tracing::debug;

use super::connection::{ClientConnection, ConnectionHandler};

const MAX_CONNECTION_COUNT: u64 = 256;
/// The minimum idle time of a connection that is evicted because file descriptors are exhausted.
const MIN_IDLE_BEFORE_EVICTION: Duration = Duration::from_secs(1);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// An open connection and the task that serves it.
struct ConnectionTask {
    connection: Rc<ClientConnection>,
    task: JoinHandle<()>,
}

/// Spawns a task on the current `LocalSet` for each connection to `listener`. Never returns.
pub async fn accept_connections(listener: TcpListener, handler: Rc<ConnectionHandler>) {
    let max_connections = compute_connection_limit(getrlimit(Resource::Nofile).current);
    let mut tasks = Vec::<ConnectionTask>::new();
    // `spare_descriptor` is closed when `accept` fails, so that a scrape can still report descriptor exhaustion.
    let reserve_descriptor = || listener.as_fd().try_clone_to_owned().ok();
    let mut spare_descriptor = reserve_descriptor();
    loop {
        let accept_result = listener.accept().await;
        tasks.retain(|entry| !entry.task.is_finished());
        let mut needs_descriptor = false;
        if accept_result.is_err() {
            needs_descriptor = spare_descriptor.is_none();
            spare_descriptor = None;
        }
        if let Some(index) = find_least_recently_used(&tasks) {
            // Linux returns EMFILE even if no client is waiting, so a failed `accept` must not evict a connection
            // whose request is in progress.
            let is_idle = tasks[index].connection.get_activity().last_use_time.elapsed() > MIN_IDLE_BEFORE_EVICTION;
            if tasks.len() >= max_connections || (needs_descriptor && is_idle) {
                let evicted = tasks.swap_remove(index);
                debug!(client = %evicted.connection.client_address, "evicted the least recently used connection");
                evicted.task.abort();
            }
        }
        let Ok((stream, peer_address)) = accept_result else {
            tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            continue;
        };
        spare_descriptor = spare_descriptor.or_else(reserve_descriptor);
        let connection = Rc::new(ClientConnection::new(peer_address.ip()));
        let task = tokio::task::spawn_local(handler.clone().handle_connection(stream, connection.clone()));
        tasks.push(ConnectionTask { connection, task });
        // Yield, so that the new task reads its request before subsequent connections can evict it.
        tokio::task::yield_now().await;
    }
}

/// Returns the maximum number of connections. Half of `open_file_limit` is left for sampling and canaries.
fn compute_connection_limit(open_file_limit: Option<u64>) -> usize {
    open_file_limit.map_or(MAX_CONNECTION_COUNT, |limit| MAX_CONNECTION_COUNT.min(limit / 2)) as usize
}

fn find_least_recently_used(tasks: &[ConnectionTask]) -> Option<usize> {
    (0..tasks.len()).min_by_key(|&index| tasks[index].connection.get_activity().last_use_time)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn connection_limit_is_half_of_open_file_limit_up_to_256() {
        assert_eq!([Some(65), Some(512), Some(1024), None].map(compute_connection_limit), [32, 256, 256, 256]);
    }
}
