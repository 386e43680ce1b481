//! Property tests of the sources, the classifier and the parsers on generated input.

use ioregime::config::Config;
use ioregime::regime::Regime;
use ioregime::source::lustre::stripe_layout;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::support::*;

const EXTREME_WORDS: [&str; 11] =
    ["0", "1", "-1", "4294967295", "4294967296", "9223372036854775807", "18446744073709551615", "NaN", "inf", "", "\n"];

/// Returns a seeded proptest configuration, so that a failure is reproducible. `PROPERTY_SEED` overrides the seed.
fn create_proptest_config() -> ProptestConfig {
    let seed = std::env::var("PROPERTY_SEED").map_or(1, |seed| seed.parse().unwrap());
    ProptestConfig { rng_seed: RngSeed::Fixed(seed), failure_persistence: None, ..ProptestConfig::default() }
}

/// A mutation of one space-separated token in one kernel file.
#[derive(Clone, Debug)]
struct FileCorruption {
    file_index: Index,
    word_index: Index,
    /// The replacement token. `None` truncates the file before the token.
    replacement: Option<String>,
    /// The sampling duration in seconds before the next scrape. If 0, the next corruption precedes the next sample.
    sample_seconds: u64,
}

prop_compose! {
    fn generate_corruption()(
        file_index in any::<Index>(),
        word_index in any::<Index>(),
        replacement in prop_oneof![
            1 => Just(None),
            3 => select(&EXTREME_WORDS).prop_map(|word| Some(word.to_owned())),
            2 => any::<u32>().prop_map(|number| Some(number.to_string())),
            1 => ".{0,8}".prop_map(Some),
        ],
        sample_seconds in prop_oneof![4 => Just(0), 3 => Just(1), 1 => Just(6)],
    ) -> FileCorruption {
        FileCorruption { file_index, word_index, replacement, sample_seconds }
    }
}

fn corrupt_file(node: &mut MockNode, corruption: &FileCorruption) {
    let file_index = corruption.file_index.index(node.root_fs.files.len());
    let text = node.root_fs.files.values_mut().nth(file_index).unwrap();
    let mut words: Vec<_> = text.split(' ').collect();
    let non_empty_indices: Vec<_> = (0..words.len()).filter(|&index| !words[index].is_empty()).collect();
    let word_index = if non_empty_indices.is_empty() { 0 } else { *corruption.word_index.get(&non_empty_indices) };
    match &corruption.replacement {
        Some(replacement) => words[word_index] = replacement,
        None => words.truncate(word_index),
    }
    *text = words.join(" ");
}

/// The I/O counter increments of a disk during a 1 s interval.
#[derive(Clone, Debug)]
struct DiskCounterDeltas {
    read_count: u64,
    read_ms: u64,
    in_flight: u64,
    busy_ms: u64,
}

prop_compose! {
    fn generate_disk_counter_deltas()(
        read_count in 1..100_000u64, read_ms in 0..1_000_000u64, in_flight in 0..500u64, busy_ms in 0..1000u64,
    ) -> DiskCounterDeltas {
        DiskCounterDeltas { read_count, read_ms, in_flight, busy_ms }
    }
}

proptest! {
    #![proptest_config(create_proptest_config())]

    /// `MetricsScrape::from_exposition` also asserts that every value is finite and that no series is duplicated.
    #[test]
    fn corrupt_files_yield_valid_scrape_with_monotonic_counters(corruptions in vec(generate_corruption(), 1..40)) {
        let mut node = MockNode::new_with_all_sources();
        let mut previous_scrape: Option<MetricsScrape> = None;
        for corruption in corruptions {
            corrupt_file(&mut node, &corruption);
            if corruption.sample_seconds == 0 {
                continue;
            }
            node.advance_and_sample(corruption.sample_seconds);
            let scrape = node.scrape_metrics();
            prop_assert_eq!(scrape.sum_series("regime", &[]), Some(1.0), "sum of all ioregime_regime series");
            if let Some(previous_scrape) = &previous_scrape {
                scrape.assert_no_counter_decreased_since(previous_scrape);
            }
            // Every source must export `source_state` after any corruption, and `source_up` must match `health`.
            for (source, health) in node.get_snapshot().sample.iter_source_health() {
                let label = format!("source={source}");
                prop_assert_eq!(
                    scrape.find_value("source_state", &[&label]), Some(1.0),
                    "value of source_state with label {}, expected 1", label
                );
                let is_down = scrape.find_value("source_up", &[&label]) == Some(0.0);
                prop_assert_eq!(
                    is_down, health.get_error_if_unreadable().is_some(),
                    "expected source_up with label {} to be 0 if and only if the source is unreadable", label
                );
            }
            previous_scrape = Some(scrape);
        }
    }

    #[test]
    fn lustre_total_equals_sum_of_increases_across_resets(steps in vec((0..1_000_000u64, any::<bool>()), 1..12)) {
        let mut node = MockNode::with_files(&[]);
        let mut raw_value = 0;
        let mut start_time = 0;
        let mut expected_total = 0;
        for (increase, is_reset) in steps {
            if is_reset {
                raw_value = 0;
                start_time += 1;
            }
            raw_value += increase;
            expected_total += increase;
            let stats = format!(
                "snapshot_time 1.0\nstart_time {start_time}.0\nread_bytes {raw_value} samples [bytes] 1 1 {raw_value} 1\n"
            );
            node.root_fs.set_file("proc/fs/lustre/llite/fs-ffff/stats", stats);
            let total = node.advance_and_scrape(1).find_value("lustre_client_bytes_total", &["op=read"]);
            prop_assert_eq!(total, Some(expected_total as f64));
        }
    }

    #[test]
    fn disk_with_completed_requests_is_never_stalled_or_idle(intervals in vec(generate_disk_counter_deltas(), 2..30)) {
        let mut node = MockNode::with_files(&[]);
        let mut read_count = 0;
        let mut read_ms = 0;
        let mut busy_ms = 0;
        for (index, interval) in intervals.into_iter().enumerate() {
            read_count += interval.read_count;
            read_ms += interval.read_ms;
            busy_ms += interval.busy_ms;
            let line = format_diskstats_line("sda", read_count, read_ms, interval.in_flight, busy_ms);
            node.root_fs.set_file("proc/diskstats", line);
            node.advance_and_scrape(1);
            let regime = node.get_verdict().regime;
            let is_active = !matches!(regime, Regime::Stalled | Regime::Idle | Regime::Unknown);
            prop_assert!(
                index == 0 || is_active,
                "regime of interval {} is {:?}, expected none of Stalled, Idle, Unknown", index, regime
            );
        }
    }

    #[test]
    fn rising_queue_depth_at_constant_latency_is_not_saturation(
        latency_microseconds in 50..40_000u64,
        depth_increases in vec(1..200u64, 1..8),
    ) {
        let mut node = MockNode::with_files(&[]);
        let mut read_count = 0;
        let mut busy_ms = 0;
        let mut depth = 1;
        for depth_increase in depth_increases {
            for _ in 0..6 {
                read_count += depth * 1_000_000 / latency_microseconds;
                let read_ms = read_count * latency_microseconds / 1000;
                node.root_fs.set_file("proc/diskstats", format_diskstats_line("sda", read_count, read_ms, depth, busy_ms));
                node.advance_and_scrape(1);
                prop_assert!(
                    !node.get_verdict().regime.is_saturated_or_stalled(),
                    "expected no saturation or stall, got {:?}", node.get_verdict()
                );
                busy_ms += 1000;
            }
            depth += depth_increase;
        }
    }

    #[test]
    fn truncated_plain_layout_has_one_ost_per_complete_object(length in 0..=80usize) {
        const HEADER_BYTES: usize = 32;
        const OBJECT_BYTES: usize = 24;
        let [plain_layout, _] = crate::audit::decode_captured_layouts();
        let expected_osts = length.checked_sub(HEADER_BYTES).map(|bytes| [1, 2][..bytes / OBJECT_BYTES].to_vec());
        let osts = stripe_layout::parse_layout(&plain_layout[..length]).map(|components| components[0].ost_indices.clone());
        prop_assert_eq!(osts, expected_osts);
    }

    #[test]
    fn truncated_composite_layout_is_rejected(length in any::<Index>()) {
        let [_, composite_layout] = crate::audit::decode_captured_layouts();
        prop_assert_eq!(stripe_layout::parse_layout(&composite_layout).map(|components| components.len()), Some(2));
        prop_assert!(stripe_layout::parse_layout(&composite_layout[..length.index(composite_layout.len())]).is_none());
    }

    /// The parser must not panic on any layout, and must accept a plain layout whose 4-byte magic number is intact.
    #[test]
    fn corrupt_layout_has_at_most_one_ost_per_stripe(
        is_plain in any::<bool>(),
        byte_index in any::<Index>(),
        byte in any::<u8>(),
    ) {
        let [plain_layout, composite_layout] = crate::audit::decode_captured_layouts();
        let mut layout = if is_plain { plain_layout } else { composite_layout };
        let byte_index = byte_index.index(layout.len());
        layout[byte_index] = byte;
        match stripe_layout::parse_layout(&layout) {
            None => prop_assert!(
                !is_plain || byte_index < 4,
                "expected a plain layout with mutated byte {} to parse, got None", byte_index
            ),
            Some(components) => {
                for component in components {
                    prop_assert!(
                        component.ost_indices.len() <= component.stripe_count.max(0) as usize,
                        "expected at most stripe_count ost_indices in {:?}", component
                    );
                }
            }
        }
    }

    #[test]
    fn config_value_with_unit_is_accepted_and_with_unknown_suffix_is_rejected(
        (key, unit) in select(&[
            ("floor_per_core", "MB/s"),
            ("lustre.max_targets", ""),
            ("limits.a.latency", "ms"),
            ("limits.a.bandwidth", "MB/s"),
        ]),
        number in 1..1000u32,
        suffix in "[qzİß]{1,4}",
    ) {
        let parse_value = |value: String| Config::from_toml(&format!("{key} = \"{value}\"")).map(drop);
        prop_assert_eq!(parse_value(format!("{number}{unit}")).map_err(|error| error.to_string()), Ok(()));
        let message = parse_value(format!("{number}{unit}{suffix}")).unwrap_err().to_string();
        prop_assert!(message.starts_with(&format!("{key}: ")), "expected prefix {} in error {:?}", key, message);
    }

    /// The parser must not panic on any value, and must reject a value without a digit for every key but `state_dir`.
    #[test]
    fn config_error_for_arbitrary_value_starts_with_key(
        key in select(&[
            "listen", "floor_per_core", "state_dir", "lustre.max_targets", "limits.a.latency", "limits.a.bandwidth",
        ]),
        value in "[0-9]{0,25}[.]?[0-9]? ?[a-zA-Z/µİß]{0,6}",
    ) {
        let result = Config::from_toml(&format!("{key} = \"{value}\""));
        match result {
            Err(error) => prop_assert!(
                error.to_string().starts_with(&format!("{key}: ")),
                "expected prefix {} in error {}", key, error
            ),
            Ok(_) => {
                let has_digit = value.contains(|character: char| character.is_ascii_digit());
                prop_assert!(
                    has_digit || key == "state_dir",
                    "{} = {:?} was accepted, expected an error for a value without a digit", key, value
                );
            }
        }
    }
}
