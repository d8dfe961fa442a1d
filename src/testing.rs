//! What the unit tests share.

use proptest::test_runner::{Config, RngSeed};

/// A property test that tries the same `cases` inputs on every run.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(9309), failure_persistence: None, ..Config::default() }
}

/// A file of public test data, which lies beside the checkout or in `$POLITEGATE_TEST_DATA`.
pub fn public_data(name: &str) -> std::path::PathBuf {
    std::env::var_os("POLITEGATE_TEST_DATA")
        .map_or_else(|| concat!(env!("CARGO_MANIFEST_DIR"), "/../shared/data").into(), std::path::PathBuf::from)
        .join(name)
}
