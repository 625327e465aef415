//! Faults, overload, and the healthy shapes that are easiest to mistake for them.

use http::Method;
use rand::RngExt;

use super::END;
use crate::Measure::{
    Duplicates, Failures, Goodput, Load, P99, Reached, Recovery, Success, SuccessOfOthers,
    Throttled,
};
use crate::Scenario;
use crate::Target::{AboveBare, AtLeast, AtMost, WithinBare};
use crate::backend::Backend::{self, Down, Flaky, Healthy, Hung, Pool};
use crate::latency::{job, lognormal, usual};
use crate::scenario::Layout;

/// It finishes 500 jobs a second.
const POOL: Backend = Pool { workers: 10, job, has_queue: true };

/// The scenarios that the defaults are judged by.
#[must_use]
pub fn faults() -> Vec<Scenario> {
    [errors(), overload(), lookalikes(), opt_ins()].concat()
}

fn errors() -> Vec<Scenario> {
    let chain =
        |name| Scenario::new(name, Down { until: f64::MAX }).layout(Layout::Chain).patience(10.0);
    vec![
        Scenario::new("5% answer 503", Flaky(0.05))
            .target(Success, AtLeast(0.999))
            .target(Load(0.0..END), AtMost(1.06)),
        Scenario::new("30% answer 503", Flaky(0.3)).target(Success, AtLeast(0.93)),
        Scenario::new("60% answer 503", Flaky(0.6))
            .target(Success, AboveBare(0.0))
            .target(Load(0.0..END), AtMost(1.15)),
        Scenario::new("Outage of 30 s", Down { until: 30.0 })
            .target(Reached(30.0), AtMost(70.0))
            .target(Recovery(30.0), AtMost(1.0)),
        Scenario::new("Outage of 2 s", Down { until: 2.0 })
            .target(Reached(2.0), AtMost(40.0))
            .target(Failures(2.0), AtMost(100.0)),
        Scenario::new("Hangs for 30 s", Hung { until: 30.0 })
            .target(Reached(30.0), AtMost(280.0))
            .target(Recovery(30.0), AtMost(1.0)),
        chain("Three hops, leaf down").target(Load(0.0..END), AtMost(0.01)),
        chain("Three hops, leaf down, 1 call/s")
            .rate(1.0, |_| 1.0)
            .target(Load(0.0..END), AtMost(0.8))
            .target(Load(0.0..5.0), AtMost(3.0)),
        Scenario::new("One of ten operations fails", Backend::OneBadOperation)
            .with(|scenario| scenario.traffic.operations = 10)
            .target(SuccessOfOthers, AtLeast(1.0)),
        Scenario::new("Writes refused, reset and hung", Backend::LossyWrites)
            .with(|scenario| scenario.traffic.method = Method::POST)
            .target(Duplicates, AtMost(0.0)),
    ]
}

fn overload() -> Vec<Scenario> {
    fn surge<const RATE: u16>(time: f64) -> f64 {
        if (0.0..30.0).contains(&time) { RATE.into() } else { 200.0 }
    }
    let twice = |name, backend| Scenario::new(name, backend).rate(1000.0, surge::<1000>);
    let fivefold = |name| Scenario::new(name, POOL).rate(2500.0, surge::<2500>);
    let goodput = |scenario: Scenario, layout, least| {
        let scenario = scenario.layout(layout).target(Goodput(30.0, 500.0), AtLeast(least));
        scenario.with(|scenario| scenario.traffic.sends_deadline = matches!(layout, Layout::Server))
    };
    let slow_pool =
        Pool { workers: 100, job: |time, random| 10.0 * job(time, random), has_queue: true };
    let slowdown = |time, random: &mut _| {
        job(time, random) * if (0.0..10.0).contains(&time) { 4.0 } else { 1.0 }
    };
    vec![
        goodput(twice("Pool at 2x, both sides", POOL), Layout::Both(1), 0.95),
        goodput(fivefold("Pool at 5x, both sides"), Layout::Both(1), 0.95),
        goodput(twice("Pool at 2x, client alone", POOL), Layout::Client, 0.8),
        goodput(fivefold("Pool at 5x, client alone"), Layout::Client, 0.8),
        goodput(twice("Pool at 2x, server alone", POOL), Layout::Server, 0.95),
        goodput(fivefold("Pool at 5x, server alone"), Layout::Server, 0.95),
        goodput(twice("100 slow workers at 2x, both sides", slow_pool), Layout::Both(1), 0.95),
        goodput(twice("Pool at 2x from 20 clients", POOL), Layout::Both(20), 0.95)
            .target(P99(5.0), AtMost(0.15)),
        goodput(
            twice("No queue, 503 when busy, 2x", Pool { workers: 10, job, has_queue: false }),
            Layout::Client,
            0.94,
        )
        .target(Load(0.0..30.0), AtMost(1.15)),
        Scenario::new(
            "Pool at 80%, 4x slower for 10 s",
            Pool { workers: 10, job: slowdown, has_queue: true },
        )
        .rate(400.0, |_| 400.0)
        .layout(Layout::Both(1))
        .target(Recovery(10.0), AtMost(0.5)),
    ]
}

fn lookalikes() -> Vec<Scenario> {
    let bursts = |name, latency| {
        let rate = |time: f64| if time.rem_euclid(5.0) < 0.5 { 1000.0 } else { 20.0 };
        Scenario::new(name, Healthy(latency))
            .rate(1000.0, rate)
            .patience(5.0)
            .target(Failures(0.0), AtMost(0.0))
    };
    vec![
        bursts("Healthy bursts", |_, random| lognormal(0.05, 1.0, random).min(2.0)),
        bursts("Healthy bursts, latency cycling", |time, random| {
            lognormal([0.01, 0.25, 0.05][(time.rem_euclid(9.0) / 3.0) as usize % 3], 0.7, random)
                .min(2.0)
        })
        .target(P99(0.0), WithinBare(1.1)),
        Scenario::new(
            "Latency steps up 30x",
            Healthy(|time, random| usual(time, random) * if time < 0.0 { 1.0 } else { 30.0 }),
        )
        .target(Success, AboveBare(-0.01)),
    ]
}

fn opt_ins() -> Vec<Scenario> {
    let quota = |name| {
        Scenario::new(name, Backend::Quota(100)).with(|scenario| scenario.needs.pacing = true)
    };
    let tail = Healthy(|time, random| {
        usual(time, random) * if random.random_bool(0.02) { 50.0 } else { 1.0 }
    });
    vec![
        quota("Quota of 100/s at 150/s, paced")
            .rate(150.0, |_| 150.0)
            .patience(5.0)
            .target(Throttled, AtMost(0.01))
            .target(Goodput(END, 100.0), AtLeast(0.9)),
        quota("Quota of 100/s in bursts, paced")
            .rate(300.0, |time| if time.rem_euclid(10.0) < 2.0 { 300.0 } else { 30.0 })
            .patience(10.0)
            .target(Success, AtLeast(0.999)),
        Scenario::new("2% of calls 50x slower, hedged", tail)
            .with(|scenario| scenario.needs.hedging = true)
            .patience(5.0)
            .target(P99(0.0), AtMost(0.065))
            .target(Load(0.0..END), AtMost(1.03)),
    ]
}
