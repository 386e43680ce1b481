//! Reads a resource's entry of `baselines.json` in format 1 or 2, and yields its `ResourceBaseline`.

use serde::Deserialize;

use super::baseline::ResourceBaseline;
use super::capacity::{OperatingPoint, OperatingPoints, RequestMix};
use super::size_bin::{MIN_REQUEST_BYTES, SizeBin};
use crate::util::ReadWrite;

/// The request size that is assumed for a byte rate of format 1, which stores no size with it.
const LARGE_REQUEST_BYTES: f64 = 1024.0 * 1024.0;

/// The fields of both formats. `peak_bytes_per_second` of format 1 follows from the peak rates in `bins`.
#[derive(Deserialize)]
pub struct StoredResourceBaseline {
    bins: Vec<SizeBin>,
    #[serde(default)]
    operating_points: OperatingPoints,
    /// In format 1, the rates at which the resource last saturated.
    #[serde(default)]
    ceilings: Ceilings,
    /// Format 1 permits an entry without this field.
    intervals: Option<u8>,
}

/// The requests per second at which small requests saturated a resource, and the bytes per second for large ones.
#[derive(Default, Deserialize)]
struct Ceilings(Option<ReadWrite<f64>>, Option<ReadWrite<f64>>);

impl From<StoredResourceBaseline> for ResourceBaseline {
    fn from(stored: StoredResourceBaseline) -> Self {
        let Ceilings(ops_per_second, bytes_per_second) = stored.ceilings;
        let large_ops_per_second = bytes_per_second.map(|rates| rates.map(|rate| rate / LARGE_REQUEST_BYTES));
        let mut operating_points = stored.operating_points;
        for (rates, size_bytes) in [(ops_per_second, MIN_REQUEST_BYTES), (large_ops_per_second, LARGE_REQUEST_BYTES)] {
            operating_points.0.extend(rates.map(|rates| OperatingPoint {
                mix: RequestMix { size_bytes, write_share: rates.write / rates.get_total(), metadata_share: 0.0 },
                ops_per_second: rates.get_total(),
                is_capacity: true,
                ..OperatingPoint::default()
            }));
        }
        Self { bins: stored.bins, operating_points, interval_count: stored.intervals.unwrap_or(u8::MAX) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ceilings_of_format_1_become_capacities() {
        let json = r#"{"bins":[],"peak_bytes_per_second":[0,0,0],"ceilings":[[300,100],[2097152,0]]}"#;
        let baseline: ResourceBaseline = serde_json::from_str(json).unwrap();
        let summarize = |point: &OperatingPoint| {
            (point.mix.size_bytes, point.mix.write_share, point.ops_per_second, point.is_capacity)
        };
        let points: Vec<_> = baseline.operating_points.0.iter().map(summarize).collect();
        assert_eq!(points, [(4096.0, 0.25, 400.0, true), (LARGE_REQUEST_BYTES, 0.0, 2.0, true)]);
        assert!(baseline.has_enough_samples());
        assert_eq!(
            serde_json::from_value::<ResourceBaseline>(serde_json::to_value(&baseline).unwrap()).unwrap(),
            baseline
        );
    }
}
