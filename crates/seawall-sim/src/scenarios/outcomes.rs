//! Scenarios that ask how many of the caller's calls succeed.
//!
//! Unlike the others, these leave Seawall its default deadline unless their name gives one.

use rand::RngExt;

use super::END;
use crate::Group::{Cheap, Costly, Good};
use crate::Measure::{
    BusiestSecond, Failures, FailuresOf, Goodput, Load, P99, P99Of, Reached, Success, SuccessOf,
    TimeToFail,
};
use crate::Scenario;
use crate::Target::{AtLeast, AtMost, WithinBare};
use crate::backend::Capacity::{Pool, Quota};
use crate::backend::Trouble::{BadCalls, ColdRestart, Errors, Flapping, MassReset, Outage};
use crate::backend::{Backend, Failure, Trouble};
use crate::latency::job;
use crate::layout::Layout;
use crate::traffic::{Bad, Batch, Leavers, Traffic};

const FOR_EVER: f64 = f64::INFINITY;

/// Blips, batches, bad callers, overloads and quotas, judged by what callers get.
#[must_use]
pub fn outcomes() -> Vec<Scenario> {
    [blips(), batches(), partial_failures(), outages(), high_concurrency(), overloads(), quotas()]
        .concat()
}

fn steady(rate: f64) -> Traffic {
    Traffic::steady(rate, -10.0..END)
}

/// A batch that begins `lead` seconds before the trouble does.
fn batch(jobs: u32, workers: u32, lead: f64) -> Traffic {
    Traffic::batch(Batch { jobs, workers, start: -lead })
}

fn troubled(trouble: Trouble) -> Backend {
    Backend::healthy(job).trouble(trouble)
}

/// It finishes 500 jobs a second.
fn pool() -> Backend {
    Backend::healthy(job).capacity(Pool { workers: 10 })
}

fn blips() -> Vec<Scenario> {
    let outage = |name, jobs, workers, until| {
        Scenario::new(name, batch(jobs, workers, 0.0), troubled(Outage { until }))
            .with(|scenario| scenario.runs_per_seed = 50)
    };
    let blip = |name, jobs, workers, until| {
        outage(name, jobs, workers, until).target(Success, AtLeast(0.99))
    };
    vec![
        blip("One call meets a blip of 1 s", 1, 1, 1.0),
        blip("One call meets a blip of 5 s", 1, 1, 5.0),
        blip("50 in turn meet a blip of 1 s", 50, 1, 1.0),
        blip("50 in turn meet a blip of 5 s", 50, 1, 5.0),
        blip("50 at once meet a blip of 1 s", 50, 50, 1.0),
        blip("50 at once meet a blip of 5 s", 50, 50, 5.0),
        outage("One call to a dead dependency", 1, 1, FOR_EVER)
            .target(TimeToFail, AtMost(10.5))
            .target(Reached(FOR_EVER), AtMost(11.0)),
    ]
}

fn batches() -> Vec<Scenario> {
    let outage = |name, workers, lead, until, most| {
        Scenario::new(name, batch(10_000, workers, lead), troubled(Outage { until }))
            .target(Failures(-FOR_EVER), AtMost(most))
    };
    vec![
        outage("Batch of 10,000 by 10, outage of 3 s", 10, 5.0, 3.0, 0.0),
        outage("Batch of 10,000 by 10, outage of 30 s", 10, 5.0, 30.0, 300.0),
        outage("Batch of 10,000 by 500, outage of 3 s", 500, 0.2, 3.0, 200.0),
        Scenario::new(
            "2,000 URLs in turn, 20 adjacent fail",
            Traffic { bad: Bad::Run { first: 500, calls: 20 }, ..batch(2000, 1, 0.0) },
            troubled(BadCalls { from: 0.0 }),
        )
        .target(FailuresOf(Good), AtMost(0.0)),
    ]
}

fn partial_failures() -> Vec<Scenario> {
    let bad_caller = |name, status| {
        let backend = troubled(BadCalls { from: 0.0 }).failure(Failure::Status(status));
        Scenario::new(name, Traffic { bad: Bad::Share(0.9), ..steady(200.0) }, backend)
            .target(SuccessOf(Good), AtLeast(0.99))
    };
    let errors = |name, share| {
        Scenario::new(name, steady(200.0), troubled(Errors { share, until: FOR_EVER }))
    };
    vec![
        bad_caller("Nine calls in ten always get 500", 500),
        bad_caller("Nine calls in ten always get 503", 503),
        errors("30% fail, deadline 1 s", 0.3).deadline(1.0).target(Success, AtLeast(0.97)),
        errors("90% fail, deadline 1 s", 0.9).deadline(1.0).target(Success, AtLeast(0.09)),
        errors("One call in five hangs", 0.2)
            .with(|scenario| scenario.backend.failure = Failure::Hang)
            .target(Success, AtLeast(0.93)),
        Scenario::new(
            "100 in flight are reset, in a handler",
            Traffic::steady(200.0, -10.0..10.0),
            Backend::healthy(|time, random| 25.0 * job(time, random)).trouble(MassReset),
        )
        .layout(Layout::Handlers(1))
        .target(Failures(-FOR_EVER), AtMost(5.0)),
        Scenario::new(
            "One of ten operations hangs, 1,000/s",
            Traffic { operations: 9, bad: Bad::Operation(0.1), ..steady(1000.0) },
            troubled(BadCalls { from: 0.0 }).failure(Failure::Hang),
        )
        .target(P99Of(Good), AtMost(0.05)),
    ]
}

fn outages() -> Vec<Scenario> {
    let usual = |name, trouble| Scenario::new(name, steady(200.0), troubled(trouble));
    vec![
        usual("Down for 2 s in every 4", Flapping { down: 2.0, period: 4.0 })
            .target(Success, AtLeast(0.9)),
        usual(
            "A cold restart that crashes under load",
            ColdRestart { down: 5.0, rate: 20.0, doubling: 2.0 },
        )
        .target(Success, AtLeast(0.65)),
        Scenario::new(
            "Outage of 8 s, then a pool at 80%",
            steady(400.0),
            pool().trouble(Outage { until: 8.0 }),
        )
        .target(P99(20.0), AtMost(0.5)),
        usual("Outage of 60 s, in a handler", Outage { until: 60.0 })
            .layout(Layout::Handlers(1))
            .target(TimeToFail, AtMost(0.1)),
        Scenario::new(
            "Calls of 5 to 120 s, deadline 300 s, outage of 3 s",
            Traffic::steady(9.0, -200.0..200.0),
            Backend::healthy(|_, random| random.random_range(5.0..120.0))
                .trouble(Outage { until: 3.0 }),
        )
        .deadline(300.0)
        .target(Failures(-FOR_EVER), WithinBare(1.0)),
        Scenario::new(
            "Server limit of 64, one route's dependency dead",
            Traffic { operations: 3, bad: Bad::Operation(0.5), ..steady(200.0) },
            troubled(BadCalls { from: 0.0 }).failure(Failure::Refused),
        )
        .layout(Layout::OneRouteCallsOut)
        .with(|scenario| scenario.needs.server_limit = Some(64))
        .target(SuccessOf(Good), AtLeast(0.999)),
    ]
}

fn high_concurrency() -> Vec<Scenario> {
    let healthy = |name, traffic, latency: f64| {
        let backend = Backend::healthy(move |_, random| latency * random.random_range(0.9..1.1));
        Scenario::new(name, traffic, backend).target(Success, AtLeast(1.0))
    };
    vec![
        healthy("Healthy, 5,000/s at 500 ms", Traffic::steady(5000.0, 0.0..END), 0.5),
        healthy("Healthy, 10,000 at once at 4 s", batch(10_000, 10_000, 0.0), 4.0),
    ]
}

fn overloads() -> Vec<Scenario> {
    // The pool gets 200 calls a second, and from time 0 twice what it can do.
    let overload = |name, cheap: f64, seconds| {
        let peak = 1000.0 / (1.0 - cheap);
        Scenario::new(name, Traffic { cheap, ..Traffic::steady(peak, -10.0..seconds) }, pool())
            .rate(peak, move |time| if time < 0.0 { peak / 5.0 } else { peak })
    };
    let leavers = |name, layout| {
        overload(name, 0.0, END)
            .with(|scenario| scenario.traffic.leavers = Some(Leavers { share: 1.0, after: 1.0 }))
            .layout(layout)
            .target(Goodput(END, 500.0), AtLeast(0.75))
    };
    vec![
        leavers("Pool at 2x, callers leave after 1 to 2 s, server alone", Layout::Server),
        leavers("Pool at 2x, callers leave after 1 to 2 s, client alone", Layout::Clients(1)),
        overload("Pool at 2x beside 30% cheap calls, deadline 1 s", 0.3, 30.0)
            .deadline(1.0)
            .target(Success, AtLeast(0.47)),
        overload("Server with one route at 2x, deadline 1 s", 0.3, 15.0)
            .deadline(1.0)
            .layout(Layout::Server)
            .with(|scenario| {
                (scenario.traffic.operations, scenario.sets_server_deadline) = (1, true)
            })
            .target(SuccessOf(Costly), AtLeast(0.45))
            .target(SuccessOf(Cheap), AtLeast(0.999)),
    ]
}

fn quotas() -> Vec<Scenario> {
    let quota = |calls, has_hint| Backend::healthy(job).capacity(Quota { calls, has_hint });
    let stall = Backend::healthy(|time, random| {
        job(time, random) + if (0.0..10.0).contains(&time) { 10.0 - time } else { 0.0 }
    });
    vec![
        Scenario::new("Quota of 100/s, 1,000 at once", batch(1000, 1000, 0.0), quota(100, true))
            .target(Success, AtLeast(0.99)),
        Scenario::new(
            "Quota of 100/s at 150/s for 3 minutes",
            Traffic::steady(150.0, 0.0..180.0),
            quota(100, true),
        )
        .target(Load(0.0..180.0), AtMost(2.9)),
        Scenario::new(
            "Quota of 10/s with no hint, 40 at once in a handler, 25 attempts",
            batch(40, 40, 0.0),
            quota(10, false),
        )
        .layout(Layout::Handlers(1))
        .with(|scenario| (scenario.needs.attempts, scenario.runs_per_seed) = (Some(25), 10))
        .target(Success, AtLeast(1.0)),
        Scenario::new("Paced at 10/s with a limit of 5, stall of 10 s", steady(10.0), stall)
            .with(|scenario| (scenario.needs.rate, scenario.needs.limit) = (Some(10), Some(5)))
            .target(BusiestSecond, AtMost(15.0)),
    ]
}
