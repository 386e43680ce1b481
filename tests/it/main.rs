//! All tests of the product from outside, as one program, since each program costs a link.

mod audit;
mod batch;
mod canaries;
mod captures;
mod commands;
mod config;
mod credentials;
mod docs;
mod endurance;
mod experiments;
mod faults;
mod golden;
mod health_check;
mod lustre_cost;
mod per_ost;
mod properties;
mod recordings;
mod reload;
mod security;
mod series_cap;
mod servers;
mod serving;
mod simulation;
mod support;
mod system;
mod totals;
