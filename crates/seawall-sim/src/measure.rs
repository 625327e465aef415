//! What is measured of a run, and what it should come to.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::Trace;
use crate::traffic::Call;

/// Recovery ends with the last step of arrivals that had less than this share succeed.
const RECOVERY: (f64, f64) = (0.1, 0.95);

/// One measure. Times are in seconds from when the fault begins.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Measure {
    /// The share of calls that succeeded in time.
    Success,
    /// The same, leaving out the first operation.
    SuccessOfOthers,
    /// The calls that failed, of those that arrived from this time on.
    Failures(f64),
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
    /// Writes applied again, for every 10,000 calls.
    Duplicates,
    /// The 429s for each success.
    Throttled,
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
        let within = |times: &[f64], period: &Range<f64>| {
            times.iter().filter(|time| period.contains(time)).count() as f64
        };
        match *self {
            Self::Success => success(from(0.0)),
            Self::SuccessOfOthers => success(from(0.0).filter(|call| call.operation > 0)),
            Self::Failures(start) => {
                from(start).filter(|call| call.succeeded.is_none()).count() as f64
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
            Self::P99(start) => {
                let mut latencies: Vec<_> =
                    from(start).filter_map(|call| Some(call.succeeded? - call.arrived)).collect();
                latencies.sort_by(f64::total_cmp);
                latencies.get(latencies.len() * 99 / 100).copied().unwrap_or(f64::INFINITY)
            }
            Self::Duplicates => {
                let mut applied = trace.server.applied.clone();
                applied.sort();
                applied.dedup();
                (trace.server.applied.len() - applied.len()) as f64 * 1e4 / trace.calls.len() as f64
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
            Self::SuccessOfOthers => "success of the rest",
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
            Self::Success | Self::SuccessOfOthers => format!("{:.2}%", value * 100.0),
            Self::Goodput(..) => format!("{:.1}%", value * 100.0),
            Self::Failures(_) | Self::Reached(_) | Self::Duplicates => {
                format!("{}", (value * 10.0).round() / 10.0)
            }
            Self::Load(_) | Self::Throttled => format!("{value:.3}"),
            Self::Recovery(_) => format!("{value:.2} s"),
            Self::P99(_) => format!("{:.0} ms", value * 1000.0),
        }
    }
}

fn success<'c>(calls: impl Iterator<Item = &'c Call>) -> f64 {
    let (good, all) = calls
        .fold((0, 0), |(good, all), call| (good + u32::from(call.succeeded.is_some()), all + 1));
    f64::from(good) / f64::from(all.max(1))
}
