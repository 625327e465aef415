//! Faults, overload, and the healthy shapes that are easiest to mistake for them.

use rand::RngExt;
use rand::rngs::SmallRng;

use super::END;
use crate::Group::Good;
use crate::Measure::{
    Duplicates, Failures, Goodput, Load, P99, Reached, Recovery, Success, SuccessOf, Throttled,
};
use crate::Scenario;
use crate::Target::{AboveBare, AtLeast, AtMost, WithinBare};
use crate::backend::Capacity::{NoQueue, Pool, Quota};
use crate::backend::{Backend, Failure, Trouble};
use crate::latency::{job, lognormal, usual};
use crate::layout::Layout;
use crate::traffic::Bad;

/// The scenarios that the defaults are judged by.
#[must_use]
pub fn faults() -> Vec<Scenario> {
    [errors(), overload(), lookalikes(), opt_ins()].concat()
}

fn troubled(trouble: Trouble) -> Backend {
    Backend::healthy(usual).trouble(trouble)
}

fn flaky(share: f64) -> Backend {
    troubled(Trouble::Errors { share, until: f64::INFINITY })
}

fn down(until: f64) -> Backend {
    troubled(Trouble::Outage { until })
}

/// It finishes 500 jobs a second.
fn pool() -> Backend {
    Backend::healthy(job).capacity(Pool { workers: 10 })
}

fn errors() -> Vec<Scenario> {
    let chain = |name| {
        Scenario::usual(name, down(f64::INFINITY))
            .layout(Layout::Chain { clients: 1, hops: 3 })
            .deadline(10.0)
    };
    vec![
        Scenario::usual("5% answer 503", flaky(0.05))
            .target(Success, AtLeast(0.999))
            .target(Load(0.0..END), AtMost(1.06)),
        Scenario::usual("30% answer 503", flaky(0.3)).target(Success, AtLeast(0.93)),
        Scenario::usual("60% answer 503", flaky(0.6))
            .target(Success, AboveBare(0.0))
            .target(Load(0.0..END), AtMost(1.15)),
        Scenario::usual("Outage of 30 s", down(30.0))
            .target(Reached(30.0), AtMost(70.0))
            .target(Recovery(30.0), AtMost(1.0)),
        Scenario::usual("Outage of 2 s", down(2.0))
            .target(Reached(2.0), AtMost(40.0))
            .target(Failures(2.0), AtMost(100.0)),
        Scenario::usual("Hangs for 30 s", down(30.0).failure(Failure::Hang))
            .target(Reached(30.0), AtMost(280.0))
            .target(Recovery(30.0), AtMost(1.0)),
        chain("Three hops, leaf down").target(Load(0.0..END), AtMost(0.01)),
        chain("Three hops, leaf down, 1 call/s")
            .rate(1.0, |_| 1.0)
            .target(Load(0.0..END), AtMost(0.8))
            .target(Load(0.0..5.0), AtMost(3.0)),
        Scenario::usual("One of ten operations fails", troubled(Trouble::BadCalls { from: 0.0 }))
            .with(|scenario| {
                (scenario.traffic.operations, scenario.traffic.bad) = (9, Bad::Operation(0.5))
            })
            .target(SuccessOf(Good), AtLeast(1.0)),
        Scenario::usual("Writes refused, reset and hung", troubled(Trouble::LossyWrites))
            .with(|scenario| scenario.traffic.writes = 1.0)
            .target(Duplicates, AtMost(0.0)),
    ]
}

fn overload() -> Vec<Scenario> {
    fn surge<const RATE: u16>(time: f64) -> f64 {
        if (0.0..30.0).contains(&time) { RATE.into() } else { 200.0 }
    }
    let twice = |name, backend| Scenario::usual(name, backend).rate(1000.0, surge::<1000>);
    let fivefold = |name| Scenario::usual(name, pool()).rate(2500.0, surge::<2500>);
    let goodput = |scenario: Scenario, layout, least| {
        let scenario = scenario.layout(layout).target(Goodput(30.0, 500.0), AtLeast(least));
        scenario.with(|scenario| scenario.traffic.sends_deadline = matches!(layout, Layout::Server))
    };
    let slow_pool =
        Backend::healthy(|time, random| 10.0 * job(time, random)).capacity(Pool { workers: 100 });
    vec![
        goodput(twice("Pool at 2x, both sides", pool()), Layout::Both(1), 0.95),
        goodput(fivefold("Pool at 5x, both sides"), Layout::Both(1), 0.95),
        goodput(twice("Pool at 2x, client alone", pool()), Layout::Clients(1), 0.8),
        goodput(fivefold("Pool at 5x, client alone"), Layout::Clients(1), 0.8),
        goodput(twice("Pool at 2x, server alone", pool()), Layout::Server, 0.95),
        goodput(fivefold("Pool at 5x, server alone"), Layout::Server, 0.95),
        goodput(twice("100 slow workers at 2x, both sides", slow_pool), Layout::Both(1), 0.95),
        goodput(twice("Pool at 2x from 20 clients", pool()), Layout::Both(20), 0.95)
            .target(P99(5.0), AtMost(0.15)),
        goodput(
            twice("No queue, 503 when busy, 2x", pool().capacity(NoQueue { workers: 10 })),
            Layout::Clients(1),
            0.94,
        )
        .target(Load(0.0..30.0), AtMost(1.15)),
        Scenario::usual(
            "Pool at 80%, 4x slower for 10 s",
            pool().trouble(Trouble::Slowdown { factor: 4.0, until: 10.0 }),
        )
        .rate(400.0, |_| 400.0)
        .layout(Layout::Both(1))
        .target(Recovery(10.0), AtMost(0.5)),
    ]
}

fn lookalikes() -> Vec<Scenario> {
    let bursts = |name, latency: fn(f64, &mut SmallRng) -> f64| {
        let rate = |time: f64| if time.rem_euclid(5.0) < 0.5 { 1000.0 } else { 20.0 };
        Scenario::usual(name, Backend::healthy(latency))
            .rate(1000.0, rate)
            .deadline(5.0)
            .target(Failures(0.0), AtMost(0.0))
    };
    vec![
        bursts("Healthy bursts", |_, random| lognormal(0.05, 1.0, random).min(2.0)),
        bursts("Healthy bursts, latency cycling", |time, random| {
            lognormal([0.01, 0.25, 0.05][(time.rem_euclid(9.0) / 3.0) as usize % 3], 0.7, random)
                .min(2.0)
        })
        .target(P99(0.0), WithinBare(1.1)),
        Scenario::usual(
            "Latency steps up 30x",
            Backend::healthy(|time, random| {
                usual(time, random) * if time < 0.0 { 1.0 } else { 30.0 }
            }),
        )
        .target(Success, AboveBare(-0.01)),
    ]
}

fn opt_ins() -> Vec<Scenario> {
    let quota = |name| {
        Scenario::usual(
            name,
            Backend::healthy(usual).capacity(Quota { calls: 100, has_hint: true }),
        )
        .with(|scenario| scenario.needs.pacing = true)
    };
    let tail = Backend::healthy(|time, random| {
        usual(time, random) * if random.random_bool(0.02) { 50.0 } else { 1.0 }
    });
    vec![
        quota("Quota of 100/s at 150/s, paced")
            .rate(150.0, |_| 150.0)
            .deadline(5.0)
            .target(Throttled, AtMost(0.01))
            .target(Goodput(END, 100.0), AtLeast(0.9)),
        quota("Quota of 100/s in bursts, paced")
            .rate(300.0, |time| if time.rem_euclid(10.0) < 2.0 { 300.0 } else { 30.0 })
            .deadline(10.0)
            .target(Success, AtLeast(0.999)),
        Scenario::usual("2% of calls 50x slower, hedged", tail)
            .with(|scenario| scenario.needs.hedging = true)
            .deadline(5.0)
            .target(P99(0.0), AtMost(0.065))
            .target(Load(0.0..END), AtMost(1.03)),
    ]
}
