//! Simulates a Lustre cluster on loopback, for testing the rules and dashboards and for sizing Prometheus.
//!
//! Only the kernel files and the canary results are simulated. Each node runs the daemon's sources, classifier and
//! encoder. The first line of standard output lists the scrape targets in the format of Prometheus's
//! `file_sd_configs`. Each line of standard input is a command, and EOF ends the simulation:
//!
//! ```text
//! freeze scratch-OST0003    stops the target's disk; a server name or a name prefix selects several targets
//! slow scratch-OST0003      multiplies the target's latency by 40
//! flood scratch-OST0003     lets job 9001, which runs on no simulated node, saturate the target
//! kill oss1                 takes the server offline, without failover
//! heal                      removes all faults
//! ```

mod client;
mod host;
mod import;
mod server;
mod storage;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Parser;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use ioregime::config::Config;
use ioregime::monitor::Snapshot;
use ioregime::output::metrics;
use ioregime::sys::clock::SampleTime;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use client::SimulatedClient;
use server::SimulatedServer;
use storage::SimulatedStorage;

const NODES_PER_RACK: usize = 40;

#[derive(Parser)]
struct FleetArguments {
    /// Total number of nodes, including the nine servers
    #[arg(long = "nodes", default_value_t = 1000, value_parser = clap::value_parser!(u16).range(20..))]
    node_count: u16,
    /// Sample period of each node. The daemon uses 1s; a longer period lets one core simulate more nodes
    #[arg(long, default_value = "2s", value_parser = humantime::parse_duration)]
    period: Duration,
    /// Address on which each node's metrics are served at /NODE_NAME
    #[arg(long, default_value = "127.0.0.1:0")]
    listen: String,
}

/// The latest snapshot of each online node, keyed by host name.
type SnapshotsByNode = Arc<Mutex<BTreeMap<String, Arc<Snapshot>>>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments = FleetArguments::parse();
    let storage = SimulatedStorage::new();
    let servers: Vec<_> = storage.list_server_names().into_iter().map(SimulatedServer::new).collect();
    let client_count = usize::from(arguments.node_count) - servers.len();
    let clients: Vec<_> = (0..client_count).map(|index| SimulatedClient::new(index, &storage)).collect();

    let listener = TcpListener::bind(&arguments.listen).await?;
    println!("{}", build_scrape_targets(listener.local_addr()?, &clients, &servers));

    let storage = Arc::new(Mutex::new(storage));
    let snapshots = SnapshotsByNode::default();
    std::thread::spawn({
        let storage = storage.clone();
        let snapshots = snapshots.clone();
        move || run_simulation(clients, servers, arguments.period, &storage, &snapshots)
    });
    tokio::spawn(serve_metrics(listener, snapshots));
    let execute_commands = move || std::io::stdin().lines().try_for_each(|line| storage.lock().execute_command(&line?));
    tokio::task::spawn_blocking(execute_commands).await?
}

/// Returns the `file_sd_configs` document, which has one entry for each node.
fn build_scrape_targets(address: SocketAddr, clients: &[SimulatedClient], servers: &[SimulatedServer]) -> Value {
    let build_entry = |name: &str, rack: &str| {
        let labels = json!({"__metrics_path__": format!("/{name}"), "instance": name, "rack": rack});
        json!({"targets": [address], "labels": labels})
    };
    let client_entries = clients
        .iter()
        .enumerate()
        .map(|(index, client)| build_entry(&client.name, &format!("r{}", index / NODES_PER_RACK)));
    client_entries.chain(servers.iter().map(|server| build_entry(&server.name, "storage"))).collect()
}

/// Samples each node once per `period` and stores the results in `snapshots`. Never returns.
fn run_simulation(
    mut clients: Vec<SimulatedClient>,
    mut servers: Vec<SimulatedServer>,
    period: Duration,
    storage: &Mutex<SimulatedStorage>,
    snapshots: &SnapshotsByNode,
) {
    // The clients' samples are staggered evenly over `period`, because real nodes are not synchronized.
    let client_offset = period / clients.len() as u32;
    loop {
        let mut next_sample_at = Instant::now();
        for client in &mut clients {
            let snapshot = client.advance_and_sample(SampleTime::now(), &mut storage.lock());
            snapshots.lock().insert(client.name.clone(), Arc::new(snapshot));
            next_sample_at += client_offset;
            std::thread::sleep(next_sample_at.saturating_duration_since(Instant::now()));
        }
        for server in &mut servers {
            let snapshot = server.advance_and_sample(SampleTime::now(), &storage.lock());
            match snapshot {
                Some(snapshot) => snapshots.lock().insert(server.name.clone(), Arc::new(snapshot)),
                None => snapshots.lock().remove(&server.name),
            };
        }
    }
}

/// Responds to `GET /NODE_NAME` with the node's metrics, or with status 503 if the node has no snapshot.
async fn serve_metrics(listener: TcpListener, snapshots: SnapshotsByNode) -> Result<()> {
    let settings = Config::default().get_output_settings();
    loop {
        let snapshots = snapshots.clone();
        let service = service_fn(move |request: Request<_>| {
            let snapshot = snapshots.lock().get(request.uri().path().trim_start_matches('/')).cloned();
            let response = Response::builder()
                .status(if snapshot.is_some() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE })
                .header("Content-Type", "text/plain; version=0.0.4")
                .body(snapshot.map(|snapshot| metrics::encode_snapshot(&snapshot, &settings)).unwrap_or_default());
            std::future::ready(response)
        });
        let (stream, _) = listener.accept().await?;
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}
