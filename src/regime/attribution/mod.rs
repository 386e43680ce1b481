//! Names the consumers that cause the load on a saturated resource.
//!
//! `disks` attributes the load on a disk to cgroups, and `lustre` the load on a Lustre server to jobs and clients.

pub mod disks;
pub mod lustre;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::source::consumer::ConsumerKind;

/// A consumer is named only if it has at least this share of the load, so at most four of each kind are named.
const MIN_CONSUMER_RATIO: f64 = 0.25;

/// One consumer of a resource. The serialized form is a public interface.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Consumer {
    /// The type of the consumer.
    pub kind: ConsumerKind,
    /// The identifier of the consumer. It is outside text, which may contain control characters.
    pub name: Arc<str>,
    /// The consumer's share of the load, from 0 to 1.
    pub ratio: f64,
}

/// Who causes the load on a resource, according to one source of statistics.
#[derive(Debug)]
pub struct Attribution {
    /// The consumers with a large share, the largest first.
    pub consumers: Vec<Consumer>,
    /// A clause for the evidence, in which the caller must escape control characters.
    pub description: String,
}

/// Returns those of `consumers` that have a large share, the largest first. A consumer with less than half of the
/// largest share is omitted, because it is more likely a victim.
fn select_top_consumers(consumers: impl Iterator<Item = Consumer>) -> Vec<Consumer> {
    let mut consumers = Vec::from_iter(consumers.filter(|consumer| consumer.ratio >= MIN_CONSUMER_RATIO));
    consumers.sort_by(|left, right| right.ratio.total_cmp(&left.ratio));
    let max_ratio = consumers.first().map_or(0.0, |consumer| consumer.ratio);
    consumers.retain(|consumer| 2.0 * consumer.ratio >= max_ratio);
    consumers
}

/// Returns a clause such as `job 17 has 51% and user 1002 has 40%`.
fn describe_shares(consumers: &[Consumer]) -> String {
    let describe_share =
        |consumer: &Consumer| format!("{} {} has {:.0}%", consumer.kind, consumer.name, 100.0 * consumer.ratio);
    Vec::from_iter(consumers.iter().map(describe_share)).join(" and ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_large_shares_are_selected() {
        let cases: [(&[f64], &[f64]); 4] =
            [(&[0.02; 50], &[]), (&[0.3, 0.7], &[0.7]), (&[0.4, 0.1, 0.5], &[0.5, 0.4]), (&[0.2], &[])];
        for (ratios, expected) in cases {
            let consumers = ratios.iter().map(|&ratio| Consumer { kind: ConsumerKind::Job, name: "1".into(), ratio });
            assert_eq!(Vec::from_iter(select_top_consumers(consumers).iter().map(|consumer| consumer.ratio)), expected);
        }
    }
}
