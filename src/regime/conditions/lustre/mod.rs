//! Reads the Lustre sources of a client and of a server, and yields their conditions.

mod client;
mod list;
mod presence;
mod server;
mod space;

use crate::regime::adapters::AdapterContext;
use crate::regime::condition::{Condition, ConditionKind};
use crate::source::lustre::LustreInfo;
use list::ConditionList;

/// The seconds for which an eviction is reported. An eviction takes less than a second, and its condition must last for
/// several scrapes and for the duration of an alert rule.
const EVICTION_VISIBILITY_SECONDS: f64 = 300.0;

/// The state of the Lustre conditions between samples.
#[derive(Debug, Default)]
pub struct LustreConditions {
    client: client::ClientConditions,
    server: server::ServerConditions,
    space: space::SpaceConditions,
}

impl LustreConditions {
    /// Appends the Lustre conditions that hold in the sample of `context` to `conditions`.
    pub fn add_conditions(&mut self, context: &AdapterContext, conditions: &mut Vec<Condition>) {
        let sample = context.sample;
        let mut list = ConditionList::default();
        if let Some(info) = sample.lustre.get() {
            add_health_condition(info, &mut list);
        }
        // The first condition of a kind and a target is retained, and the target's own server has the best evidence.
        if let Some(backends) = sample.lustre_backends.get() {
            self.space.add_conditions(backends, &mut list);
        }
        self.server.add_conditions(sample, &mut list);
        self.client.add_conditions(sample, &mut list);
        conditions.extend(list.into_conditions());
    }
}

fn add_health_condition(info: &LustreInfo, list: &mut ConditionList) {
    if info.is_healthy != Some(false) {
        return;
    }
    let (result, advice) = if info.has_failed_assertion {
        ("LBUG", "A Lustre assertion has failed. Save the kernel log, and reboot this node.")
    } else {
        (
            "NOT HEALTHY",
            "Search the kernel log for \"reported unhealthy\". The usual causes are a read-only target and requests \
             that have been queued for longer than at_max.",
        )
    };
    list.add_condition(ConditionKind::HealthCheckFailed, &"lustre".into(), advice, || {
        format!("the health_check of lustre reports {result}")
    });
}
