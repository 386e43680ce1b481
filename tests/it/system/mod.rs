//! Tests that require root or external programs. Each test reads host-wide counters, so `.ci/run` runs them serially.

mod browser;
mod cgroups;
mod container;
mod experiments;
mod incidents;
mod mounts;
mod prometheus;
mod rig;
mod service_user;
mod startup;

pub use prometheus::assert_promtool_accepts;
