//! The HTTP server and its client. Every response is rendered from the [`SnapshotStore`], so no request waits for
//! storage.
//!
//! `server` owns the thread, `listener` accepts and evicts connections, and `connection` implements TLS and HTTP/1.1.
//! The `auth` and `response_cache` middleware wraps the handlers in `routes`.

mod auth;
mod client_config;
mod connection;
mod listener;
mod login_queue;
mod passwords;
mod pending_responses;
mod policy;
mod prometheus_client;
mod prometheus_response;
mod response_cache;
mod routes;
mod server;
mod snapshot_store;
mod status_client;
mod status_socket;
mod tls_config;
pub mod web_config;

pub use policy::{TlsPolicy, WebPolicy};
pub use prometheus_client::PrometheusClient;
pub use server::{BoundPort, HttpServer, SecurityDowngradeError};
pub use snapshot_store::SnapshotStore;
pub use status_client::StatusClient;
