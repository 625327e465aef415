//! Healthy dependencies of awkward shapes, which a policy must leave alone.

use std::f64::consts::PI;

use rand::RngExt;
use rand::rngs::SmallRng;

use super::END;
use crate::Measure::{Failures, P99};
use crate::Scenario;
use crate::Target::WithinBare;
use crate::backend::{Backend, Capacity};
use crate::latency::{job, lognormal, usual};
use crate::layout::Layout;
use crate::traffic::Batch;

/// In each, no more calls may fail than with no policy, and none may be much slower.
#[must_use]
pub fn healthy() -> Vec<Scenario> {
    let unbounded = |name, latency: fn(f64, &mut SmallRng) -> f64| {
        Scenario::usual(name, Backend::healthy(latency))
    };
    let pool = |name| {
        Scenario::usual(name, Backend::healthy(job).capacity(Capacity::Pool { workers: 10 }))
    };
    let batch = |scenario: &mut Scenario| {
        scenario.traffic.batch = Some(Batch { jobs: 2000, workers: 2000, start: 0.0 })
    };
    let shapes = [
        unbounded("Fast and slow calls under one key", |_, random| {
            if random.random_bool(0.3) { random.random_range(0.6..0.9) } else { 0.002 }
        }),
        unbounded("Long polls", |_, random| {
            if random.random_bool(0.8) { 25.0 } else { random.random_range(0.0..25.0) }
        })
        .rate(20.0, |_| 20.0)
        .deadline(30.0),
        unbounded("A cold start", |time, random| usual(time, random) + 0.85 * (-time / 5.0).exp())
            .with(|scenario| scenario.traffic.period.start = 0.0),
        pool("A daily ramp to 90% of capacity")
            .rate(450.0, |time| 20.0 + 430.0 * (PI * time.max(0.0) / END).sin()),
        unbounded("2,000 calls at once", usual).with(batch),
        pool("2,000 calls at once into a pool").with(batch).rate(20.0, |_| 20.0).deadline(5.0),
        unbounded("The process pauses for 0.8 s", usual)
            .with(|scenario| scenario.traffic.pause = 0.8),
        unbounded("Always close to the deadline", |_, random| random.random_range(0.7..0.95)),
        unbounded("Latency follows the traffic", |time, random| {
            lognormal(0.45 + 0.3 * (time / 3.0).sin(), 0.05, random)
        })
        .rate(400.0, |time| 250.0 + 150.0 * (time / 3.0).sin()),
        unbounded("A heavy tail", |_, random| lognormal(0.03, 1.5, random)),
        unbounded("The server stalls for 0.7 s in every 10", |time, random| {
            usual(time, random) + (0.7 - time.rem_euclid(10.0)).max(0.0)
        }),
        pool("Bursts that a pool absorbs")
            .rate(1500.0, |time| if time.rem_euclid(5.0) < 0.3 { 1500.0 } else { 100.0 }),
        unbounded("One slow call in ten seconds", |_, random| random.random_range(0.1..0.9))
            .rate(0.1, |_| 0.1),
    ];
    let judged = |shape: Scenario| {
        shape
            .layout(Layout::Both(1))
            .target(Failures(0.0), WithinBare(1.0))
            .target(P99(0.0), WithinBare(1.1))
    };
    shapes.into_iter().map(judged).collect()
}
