//! Incidents: the saturations, stalls and conditions that last, each with a recording that starts a minute earlier.
//!
//! | Runs in | Modules |
//! |---|---|
//! | The sampler thread | `log` holds one `entry` for each incident. `tracker` updates its `record`, and `capture` collects its recording |
//! | The worker process | `worker` passes each request of `protocol` to `store`, which removes what `retention` selects |

mod capture;
mod entry;
mod log;
mod protocol;
mod record;
mod retention;
mod store;
mod tracker;
pub mod worker;

pub use log::IncidentLog;
pub use protocol::{StoreRequest, StoreResponse};
pub use record::{Incident, IncidentEpisode, IncidentList, Victim};
pub use store::{IncidentStore, MAX_INCIDENT_COUNT};
pub use tracker::IncidentSample;
pub use worker::StoreClient;

/// Returns a verdict of `regime` on the disk `sda`.
#[cfg(test)]
fn create_test_verdict(regime: crate::regime::Regime, waiting_tasks: f64) -> crate::regime::NodeVerdict {
    let resource = regime.is_degraded().then(|| "sda".into());
    crate::regime::NodeVerdict { regime, resource, waiting_tasks: Some(waiting_tasks), ..Default::default() }
}
