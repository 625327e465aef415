//! Each decision, with time and randomness given to it.

#![cfg(test)]

mod adaptive;
mod circuit;
mod estimates;
mod limiter;
mod pace;
mod retry;
mod vocabulary;

use std::time::Duration;

use proptest::test_runner::{Config, RngSeed};
use seawall_core::Time;

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn at(millis: u64) -> Time {
    Time::ORIGIN + ms(millis)
}

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}
