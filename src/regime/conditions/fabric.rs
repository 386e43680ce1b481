//! Reads LNet's credits, drop counter and routes, and yields the conditions of the fabric.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::regime::adapters::AdapterContext;
use crate::regime::condition::{Condition, ConditionKind};
use crate::source::lustre::LnetStats;
use crate::util::format::{format_count, format_duration, format_number, format_percent};

/// A burst on a healthy node exhausts the send credits for milliseconds. While they are negative, the source reads them
/// in every sample.
const CREDIT_DELAYS: Delays = Delays { start_seconds: 10.0, end_seconds: 4.0 };
/// A failover or a reconnection drops late replies in one burst, which can span two intervals of 15 s. The condition
/// starts with the third consecutive interval with drops, and ends with the second without.
const DROP_DELAYS: Delays = Delays { start_seconds: 25.0, end_seconds: 10.0 };
/// The minimum length in seconds of an interval for the drop rate. A recording adds reads between the periodic ones.
const MIN_DROP_INTERVAL_SECONDS: f64 = 13.0;
/// The minimum rate of dropped messages per second. Pings to a few peers that are powered off stay below it.
const MIN_DROPS_PER_SECOND: f64 = 0.3;
/// The minimum fraction of all messages that is dropped. The late replies on a busy server stay below it.
const MIN_DROP_FRACTION: f64 = 1e-4;
/// The maximum number of routers, and of interfaces, that have a condition. It bounds the series.
const MAX_RESOURCE_COUNT: usize = 16;

/// The state of LNet's conditions between samples.
#[derive(Debug, Default)]
pub struct FabricConditions {
    /// The time of the last read that has been evaluated, in seconds on the monotonic clock.
    last_read_seconds: Option<f64>,
    /// The conditions as of that read.
    conditions: Vec<Condition>,
    /// The state of each local interface, by NID.
    credits: BTreeMap<Arc<str>, Debouncer>,
    drops: Debouncer,
    /// The counters at the start of the current interval.
    previous_counts: Option<MessageCounts>,
}

/// The times for which consecutive observations must agree to start and to end a condition.
#[derive(Clone, Copy)]
struct Delays {
    start_seconds: f64,
    end_seconds: f64,
}

/// A condition that follows its observations with [`Delays`].
#[derive(Debug, Default)]
struct Debouncer {
    /// The latest observation of the fault, while the condition holds.
    condition: Option<Condition>,
    /// The time of the first of the consecutive observations that contradict `condition`.
    change_start_seconds: Option<f64>,
}

impl Debouncer {
    /// Adds the observation at `now_seconds`. `fault` is `None` if the resource was healthy.
    fn add_observation(&mut self, fault: Option<Condition>, now_seconds: f64, delays: Delays) {
        if fault.is_some() != self.condition.is_some() {
            let delay_seconds = if fault.is_some() { delays.start_seconds } else { delays.end_seconds };
            if now_seconds - *self.change_start_seconds.get_or_insert(now_seconds) < delay_seconds {
                return;
            }
        }
        *self = Self { condition: fault, change_start_seconds: None };
    }
}

#[derive(Clone, Copy, Debug)]
struct MessageCounts {
    read_seconds: f64,
    dropped_count: u64,
    /// The number of sent, received and routed messages.
    transferred_count: u64,
}

impl FabricConditions {
    /// Adds the conditions that hold in the sample of `context` to `conditions`.
    pub fn add_conditions(&mut self, context: &AdapterContext, conditions: &mut Vec<Condition>) {
        let Some(lnet) = context.sample.lnet.get() else {
            *self = Self::default();
            return;
        };
        // Every read of the source includes the credits.
        if self.last_read_seconds.replace(lnet.credit_read_seconds) != Some(lnet.credit_read_seconds) {
            self.update_credits(lnet);
            self.update_drops(lnet);
            let credit_conditions = self.credits.values().filter_map(|debouncer| debouncer.condition.clone());
            self.conditions = list_router_conditions(lnet);
            self.conditions.extend(credit_conditions.take(MAX_RESOURCE_COUNT).chain(self.drops.condition.clone()));
        }
        conditions.extend_from_slice(&self.conditions);
    }

    fn update_credits(&mut self, lnet: &LnetStats) {
        let mut previous_credits = std::mem::take(&mut self.credits);
        for (nid, &free_credits) in lnet.send_credits.iter() {
            let (nid, mut debouncer) = previous_credits
                .remove_entry(nid.as_str())
                .unwrap_or_else(|| (nid.as_str().into(), Debouncer::default()));
            let fault = (free_credits < 0).then(|| create_credit_condition(&nid, free_credits.unsigned_abs()));
            debouncer.add_observation(fault, lnet.credit_read_seconds, CREDIT_DELAYS);
            self.credits.insert(nid, debouncer);
        }
    }

    fn update_drops(&mut self, lnet: &LnetStats) {
        let Some(read_seconds) = lnet.counter_read_seconds else {
            (self.drops, self.previous_counts) = Default::default();
            return;
        };
        let transferred_counts = [lnet.sent, lnet.received, lnet.routed].map(|traffic| traffic.messages.total());
        let counts = MessageCounts {
            read_seconds,
            dropped_count: lnet.dropped.messages.total(),
            transferred_count: transferred_counts.into_iter().fold(0, u64::saturating_add),
        };
        let previous = *self.previous_counts.get_or_insert(counts);
        let elapsed_seconds = read_seconds - previous.read_seconds;
        if elapsed_seconds < MIN_DROP_INTERVAL_SECONDS {
            return;
        }
        self.previous_counts = Some(counts);
        let dropped_count = counts.dropped_count.saturating_sub(previous.dropped_count) as f64;
        let message_count = counts.transferred_count.saturating_sub(previous.transferred_count) as f64 + dropped_count;
        let has_drops =
            dropped_count >= (MIN_DROPS_PER_SECOND * elapsed_seconds).max(MIN_DROP_FRACTION * message_count);
        let fault = has_drops.then(|| create_drop_condition(dropped_count, message_count, elapsed_seconds));
        self.drops.add_observation(fault, read_seconds, DROP_DELAYS);
    }
}

fn create_credit_condition(nid: &Arc<str>, queued_count: u64) -> Condition {
    let summary =
        format!("LNet interface {nid} has no send credits, with {} queued", format_count(queued_count, "message"));
    let advice = "Check the link for saturation and errors, and look for an unresponsive peer with `lnetctl peer show -v`. \
                  If both are healthy, increase `credits` for this network.";
    Condition::new(ConditionKind::LnetCreditsExhausted, nid, &summary, advice)
}

fn create_drop_condition(dropped_count: f64, message_count: f64, elapsed_seconds: f64) -> Condition {
    let fraction = dropped_count / message_count;
    let summary = format!(
        "LNet dropped {} messages in {}, which is {} of its messages",
        format_number(dropped_count),
        format_duration(elapsed_seconds),
        if fraction < 0.01 { "under 1%".into() } else { format_percent(fraction) },
    );
    let advice = "Find the affected peers in dmesg and with `lnetctl peer show -v`, and check their links and routers.";
    Condition::new(ConditionKind::LnetDrops, &"LNet".into(), &summary, advice)
}

/// Returns one condition for each router with a route that is down, those of unreachable networks first. LNet marks a
/// route as down only after a failed ping or send, so the state needs no delay.
fn list_router_conditions(lnet: &LnetStats) -> Vec<Condition> {
    let mut counts_by_network = BTreeMap::<&str, (usize, usize)>::new();
    for route in lnet.routes.iter() {
        let (up_count, route_count) = counts_by_network.entry(&route.network).or_default();
        *up_count += usize::from(route.is_up);
        *route_count += 1;
    }
    let mut down_routes: Vec<_> = lnet.routes.iter().filter(|route| !route.is_up).collect();
    down_routes.sort_by_key(|route| (counts_by_network[&*route.network].0, &route.router));
    let mut conditions: Vec<Condition> = Vec::new();
    for route in down_routes {
        if conditions.len() == MAX_RESOURCE_COUNT {
            break;
        }
        if conditions.iter().any(|condition| condition.resource == route.router) {
            continue;
        }
        let (router, network) = (&route.router, &route.network);
        let summary = match counts_by_network[&**network] {
            (0, _) => format!("LNet router {router} is down, and {network} is unreachable"),
            (up_count, route_count) => {
                format!("LNet router {router} is down, which leaves {up_count} of {route_count} routes to {network}")
            }
        };
        let advice = format!("Run `lnetctl ping {router}`, and check the router's interfaces on both networks.");
        conditions.push(Condition::new(ConditionKind::LnetRouterDown, router, &summary, &advice));
    }
    conditions
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn debouncer_changes_only_after_consecutive_observations() {
        let mut debouncer = Debouncer::default();
        let delays = Delays { start_seconds: 2.0, end_seconds: 1.0 };
        let mut states = String::new();
        for (second, observation) in "110111010011".chars().enumerate() {
            let fault = (observation == '1').then(|| create_credit_condition(&"10.0.0.1@tcp".into(), 1));
            debouncer.add_observation(fault, second as f64, delays);
            states.push(if debouncer.condition.is_some() { '1' } else { '0' });
        }
        assert_eq!(states, "000001111000");
    }
}
