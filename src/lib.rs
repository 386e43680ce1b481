//! Names the storage saturation regime of a node as it happens.
//!
//! `ARCHITECTURE.md` describes the modules. The library exists for the binary, the tests and the developer tools; it is
//! not a stable interface.

pub mod alerting;
pub mod audit;
pub mod canary;
pub mod cli;
pub mod cluster;
pub mod config;
pub mod daemon;
pub mod experiment;
pub mod http;
pub mod incident;
pub mod monitor;
pub mod output;
pub mod recording;
pub mod regime;
pub mod service;
pub mod source;
pub mod sys;
pub mod util;
pub mod workload;
