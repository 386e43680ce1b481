//! Tests the enum variant names used in both JSON and labels, which serde and strum derive independently.
//!
//! `replay_output` covers the enums without a serde representation: disk layers, source states and OST probe states.

use std::fmt::Display;

use ioregime::canary::status::ProbeOperation;
use ioregime::regime::{Cause, Confidence, Regime, ResourceKind, ResourceScope};
use ioregime::workload::WorkloadErrorKind;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Asserts that each word of `names` is the JSON value, the label value and the `Display` output of a variant of `T`.
#[track_caller]
fn assert_variant_names<T: Copy + DeserializeOwned + Display + Into<&'static str> + Serialize>(names: &str) {
    for name in names.split_whitespace() {
        let variant: T = serde_json::from_value(Value::from(name)).unwrap();
        let label_value: &str = variant.into();
        assert_eq!(label_value, name, "Prometheus label value of variant {name}");
        assert_eq!(serde_json::to_value(variant).unwrap(), name, "JSON serialization of variant {name}");
        assert_eq!(variant.to_string(), name, "Display output of variant {name}");
    }
}

#[test]
fn verdict_enums_keep_their_external_names() {
    assert_variant_names::<Regime>(
        "idle healthy latency iops bandwidth network client metadata contention stalled unknown",
    );
    assert_variant_names::<Cause>(
        "synchronous_io own_load external_load slow_device maintenance server_threads link_full rpc_slots dirty_limit \
         grant cgroup_limit lock_contention no_response recovery unmeasured_filesystem unreadable_source warming_up",
    );
    assert_variant_names::<ResourceKind>("disk link ost mdt nfs service canary");
    assert_variant_names::<ResourceScope>("node shared");
    assert_variant_names::<Confidence>("firm tentative");
}

#[test]
fn canary_enums_keep_their_external_names() {
    assert_variant_names::<ProbeOperation>("read write metadata command");
    assert_variant_names::<WorkloadErrorKind>(
        "timeout full quota read_only permission not_mounted missing wrong_data misplaced no_create exit io worker",
    );
}
