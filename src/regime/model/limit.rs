//! The `[limits]` section of the configuration, and the comparison of a `RequestFlow` with `iops` and `bandwidth`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::flow::RequestFlow;

/// The configured limits, keyed by the kernel's name for the resource.
pub type ResourceLimits = BTreeMap<String, ResourceLimit>;

/// The configured `iops`, `bandwidth` and `latency` of one resource.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ResourceLimit {
    /// The maximum rate in requests per second.
    pub iops: Option<f64>,
    /// The maximum throughput in bytes per second.
    pub bandwidth: Option<f64>,
    /// The baseline latency in seconds of a request of up to `MIN_REQUEST_BYTES`.
    pub latency: Option<f64>,
}

/// The use of the tightest configured limit of a resource.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LimitUsage {
    /// The rate divided by the limit.
    pub ratio: f64,
    /// Whether the limit is `bandwidth` instead of `iops`.
    pub is_bandwidth: bool,
}

impl ResourceLimit {
    /// Returns the use of `iops` or `bandwidth` by `flow`, whichever is higher, or `None` if neither is configured.
    pub(in crate::regime) fn compute_usage(self, flow: &RequestFlow) -> Option<LimitUsage> {
        let bytes_per_second = flow.sum_all_classes().byte_count / flow.duration_seconds;
        let iops_usage =
            self.iops.map(|iops| LimitUsage { ratio: flow.get_ops_per_second() / iops, is_bandwidth: false });
        let bandwidth_usage =
            self.bandwidth.map(|bandwidth| LimitUsage { ratio: bytes_per_second / bandwidth, is_bandwidth: true });
        iops_usage.into_iter().chain(bandwidth_usage).max_by(|left, right| left.ratio.total_cmp(&right.ratio))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usage_is_that_of_tighter_limit() {
        let flow = RequestFlow::from_reads(100.0, 1000.0, 0.01);
        let limit = ResourceLimit { iops: Some(400.0), bandwidth: Some(200_000.0), latency: None };
        assert_eq!(limit.compute_usage(&flow), Some(LimitUsage { ratio: 0.5, is_bandwidth: true }));
        assert_eq!(ResourceLimit::default().compute_usage(&flow), None);
    }
}
