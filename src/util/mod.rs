//! General-purpose functions and types that do no I/O.

pub mod document;
pub mod format;
pub mod format_version;
pub mod host_list;
pub mod moving_average;
pub mod rate_limit;
mod read_write;
pub mod stats;
pub mod units;

pub use read_write::ReadWrite;

/// Returns a seeded proptest configuration, so that a failure is reproducible. `PROPERTY_SEED` overrides the seed.
#[cfg(test)]
pub(crate) fn create_proptest_config() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    let seed = std::env::var("PROPERTY_SEED").map_or(1, |seed| seed.parse().unwrap());
    Config { rng_seed: RngSeed::Fixed(seed), failure_persistence: None, ..Config::default() }
}
