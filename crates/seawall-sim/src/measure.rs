//! What is measured of a run, and what it should come to.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::Trace;
use crate::trace::Call;

/// Recovery ends with the last step of arrivals that had less than this share succeed.
const RECOVERY: (f64, f64) = (0.1, 0.95);

/// One measure. Times are in seconds from when the fault begins.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Measure {
    /// The share of calls that succeeded in time.
    Success,
    /// The same, for some of the calls.
    SuccessOf(Group),
    /// The calls that failed, of those that arrived from this time on.
    Failures(f64),
    /// The calls of a group that failed.
    FailuresOf(Group),
    /// The mean time that a call took to fail.
    TimeToFail,
    /// The requests that reached the server for each call, over this period.
    Load(Range<f64>),
    /// The requests that reached the server before this time.
    Reached(f64),
    /// How long calls kept failing after this time.
    Recovery(f64),
    /// Replies in time during this many seconds, as a share of this many a second.
    Goodput(f64, f64),
    /// The 99th percentile of the latency of successes, from this time on.
    P99(f64),
    /// The 99th percentile of the latency of a group's successes.
    P99Of(Group),
    /// The most requests that reached the server within any one second.
    BusiestSecond,
    /// Writes applied again, for every 10,000 calls.
    Duplicates,
    /// The 429s for each success.
    Throttled,
}

/// Some of a scenario's calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Group {
    /// All but those that the server always fails.
    Good,
    /// Those that need none of the server's workers.
    Cheap,
    /// Those that need one.
    Costly,
}

impl Group {
    fn includes(self, call: &Call) -> bool {
        match self {
            Self::Good => !call.job.is_bad,
            Self::Cheap => call.job.is_cheap,
            Self::Costly => !call.job.is_cheap,
        }
    }
}

/// What a measure should come to.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Target {
    /// This or more.
    AtLeast(f64),
    /// This or less.
    AtMost(f64),
    /// At least what no policy gets, plus this.
    AboveBare(f64),
    /// At most what no policy gets, times this.
    WithinBare(f64),
}

/// A measure, as it came out.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Figure {
    /// What was measured.
    pub measure: Measure,
    /// What it should come to.
    pub target: Target,
    /// What it came to.
    pub value: f64,
}

impl Figure {
    /// Whether it is on target. A target that is relative to no policy needs that value.
    #[must_use]
    pub fn meets_target(&self, bare: Option<f64>) -> bool {
        match self.target {
            Target::AtLeast(least) => self.value >= least,
            Target::AtMost(most) => self.value <= most,
            Target::AboveBare(margin) => bare.is_some_and(|bare| self.value >= bare + margin),
            Target::WithinBare(factor) => bare.is_some_and(|bare| self.value <= bare * factor),
        }
    }
}

impl Measure {
    pub(crate) fn of(&self, trace: &Trace) -> f64 {
        let from = |start: f64| trace.calls.iter().filter(move |call| call.arrived >= start);
        let among = |group: Group| from(0.0).filter(move |call| group.includes(call));
        let within = |times: &[f64], period: &Range<f64>| {
            times.iter().filter(|time| period.contains(time)).count() as f64
        };
        match *self {
            Self::Success => success(from(0.0)),
            Self::SuccessOf(group) => success(among(group)),
            Self::Failures(start) => failures(from(start)).count() as f64,
            Self::FailuresOf(group) => failures(among(group)).count() as f64,
            Self::TimeToFail => {
                let times: Vec<_> = failures(from(0.0)).map(Call::latency).collect();
                times.iter().sum::<f64>() / times.len().max(1) as f64
            }
            Self::Load(ref period) => {
                let calls = trace.calls.iter().filter(|call| period.contains(&call.arrived));
                within(&trace.server.arrivals, period) / calls.count().max(1) as f64
            }
            Self::Reached(end) => within(&trace.server.arrivals, &(0.0..end)),
            Self::Recovery(end) => {
                let mut steps = BTreeMap::<u64, Vec<&Call>>::new();
                from(end).for_each(|call| {
                    steps.entry(((call.arrived - end) / RECOVERY.0) as u64).or_default().push(call)
                });
                let last_bad = steps
                    .into_iter()
                    .rfind(|(_, calls)| success(calls.iter().copied()) < RECOVERY.1);
                last_bad.map_or(0.0, |(step, _)| (step + 1) as f64 * RECOVERY.0)
            }
            Self::Goodput(seconds, capacity) => {
                trace.replies(0.0..seconds) as f64 / (seconds * capacity * trace.clock.volume())
            }
            Self::P99(start) => p99(from(start)),
            Self::P99Of(group) => p99(among(group)),
            Self::BusiestSecond => {
                let times = &trace.server.arrivals;
                let in_second_from = |(index, start): (usize, &f64)| {
                    times[index..].partition_point(|time| *time < start + 1.0)
                };
                times.iter().enumerate().map(in_second_from).max().unwrap_or(0) as f64
            }
            Self::Duplicates => {
                f64::from(trace.server.duplicates) * 1e4 / trace.calls.len().max(1) as f64
            }
            Self::Throttled => {
                within(&trace.server.throttled, &(0.0..f64::MAX))
                    / trace.replies(0.0..f64::MAX) as f64
            }
        }
    }

    /// What it is called in a table.
    #[must_use]
    pub fn name(&self) -> &'static str {
        match self {
            Self::Success => "success",
            Self::SuccessOf(Group::Good | Group::Cheap) => "success of the rest",
            Self::SuccessOf(Group::Costly) => "its success",
            Self::FailuresOf(Group::Good | Group::Cheap) => "failures of the rest",
            Self::FailuresOf(Group::Costly) => "its failures",
            Self::P99Of(Group::Good | Group::Cheap) => "p99 of the rest",
            Self::P99Of(Group::Costly) => "its p99",
            Self::TimeToFail => "time to fail",
            Self::BusiestSecond => "busiest second",
            Self::Failures(start) if *start > 0.0 => "failures after it",
            Self::Failures(_) => "failures",
            Self::Load(period) if period.end <= 5.0 => "load, first 5 s",
            Self::Load(_) => "load",
            Self::Reached(_) => "calls that reach it",
            Self::Recovery(_) => "recovery",
            Self::Goodput(..) => "goodput",
            Self::P99(_) => "p99",
            Self::Duplicates => "duplicates per 10,000",
            Self::Throttled => "429s per success",
        }
    }

    /// `value` with its unit.
    #[must_use]
    pub fn show(&self, value: f64) -> String {
        match self {
            Self::Success | Self::SuccessOf(_) => format!("{:.2}%", value * 100.0),
            Self::Goodput(..) => format!("{:.1}%", value * 100.0),
            Self::Failures(_)
            | Self::FailuresOf(_)
            | Self::BusiestSecond
            | Self::Reached(_)
            | Self::Duplicates => {
                format!("{}", (value * 10.0).round() / 10.0)
            }
            Self::Load(_) | Self::Throttled => format!("{value:.3}"),
            Self::Recovery(_) => format!("{value:.2} s"),
            Self::TimeToFail => format!("{value:.3} s"),
            Self::P99(_) | Self::P99Of(_) => format!("{:.0} ms", value * 1000.0),
        }
    }
}

fn failures<'c>(calls: impl Iterator<Item = &'c Call>) -> impl Iterator<Item = &'c Call> {
    calls.filter(|call| !call.is_success())
}

fn p99<'c>(calls: impl Iterator<Item = &'c Call>) -> f64 {
    let mut latencies: Vec<_> = calls.filter(|call| call.is_success()).map(Call::latency).collect();
    latencies.sort_by(f64::total_cmp);
    latencies.get(latencies.len() * 99 / 100).copied().unwrap_or(f64::INFINITY)
}

fn success<'c>(calls: impl Iterator<Item = &'c Call>) -> f64 {
    let (good, all) =
        calls.fold((0, 0), |(good, all), call| (good + u32::from(call.is_success()), all + 1));
    f64::from(good) / f64::from(all.max(1))
}
