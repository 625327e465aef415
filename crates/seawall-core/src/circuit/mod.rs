//! The circuit of one key: when it opens, how it probes, and when it closes.

mod brake;
mod ramp;
mod recovery;
mod trip;
mod window;

use std::fmt;
use std::num::NonZeroU64;
use std::time::Duration;

use self::ramp::Ramp;
use self::recovery::{Probing, Recovery};
use self::trip::Trip;
use crate::patience::Patience;
use crate::settings::CircuitSettings;
use crate::time::scale;
use crate::{Health, Time};

/// A dependency has relapsed if it fails again this soon after the circuit closes, and then stays
/// down for at least that long.
const RELAPSE: (Duration, Duration) = (Duration::from_millis(200), Duration::from_secs(1));

/// Where a circuit stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum State {
    /// Calls pass.
    Closed,
    /// Calls wait, or are refused, until the next probe is due.
    Open,
    /// Probes are finding out whether the dependency is back, or traffic is being ramped up.
    HalfOpen,
    /// An operator holds it open. Nothing is probed.
    Quarantined,
}

impl State {
    /// The name used in events and labels.
    #[must_use]
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Closed => "closed",
            Self::Open => "open",
            Self::HalfOpen => "half-open",
            Self::Quarantined => "quarantined",
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// One change of state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transition {
    /// The state before.
    pub from: State,
    /// The state after.
    pub to: State,
    /// Counts this circuit's changes from 1, since threads may report them out of order.
    pub sequence: u64,
}

/// A time during which a circuit is not closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outage {
    /// When it began.
    pub since: Time,
    /// The latest failure. A quarantine needs none to hold, and has [`Time::NEVER`].
    pub confirmed: Time,
}

/// Leave for one call. Its result counts only in the generation that issued it.
#[derive(Debug, PartialEq, Eq)]
#[must_use]
pub struct Permit {
    generation: u64,
    probe: Option<NonZeroU64>,
}

impl Permit {
    /// A permit from a circuit that was seen closed in `generation`.
    #[inline]
    pub const fn ordinary(generation: u64) -> Self {
        Self { generation, probe: None }
    }

    /// Whether the call is a probe.
    #[inline]
    #[must_use]
    pub const fn is_probe(&self) -> bool {
        self.probe.is_some()
    }
}

/// The answer to a call that asks to pass.
#[derive(Debug, PartialEq, Eq)]
#[must_use]
pub enum Admission {
    /// It may go.
    Granted(Permit),
    /// A probe will tell. Ask again at this time, or when there is [news](Circuit::take_news).
    Wait(Time),
    /// It may not.
    Refused {
        /// The time until the next probe, if one is due.
        retry_after: Option<Duration>,
    },
}

/// How an admitted call ended.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// What it says about the dependency.
    pub health: Health,
    /// How long the dependency took to answer.
    pub latency: Duration,
    /// The response had begun well, and this is how its body ended.
    pub after_good_head: bool,
    /// Its caller gave up before the configured timeout.
    pub is_hurried: bool,
}

impl Sample {
    fn sent(&self, now: Time) -> Time {
        now - self.latency
    }
}

/// A call that would rather wait for the circuit than be refused.
#[derive(Clone, Copy, Debug)]
pub struct Waiter {
    /// How long it may wait.
    pub patience: Patience,
    /// An earlier attempt of it has failed.
    pub has_failed: bool,
    /// The same for requests that ask for the same thing.
    pub fingerprint: Option<u64>,
    /// It has been told to wait before.
    pub is_waiting: bool,
    /// The calls under its key that are waiting.
    pub crowd: u32,
}

/// What the caller supplies to each decision.
#[derive(Clone, Copy, Debug)]
pub struct Moment<'a> {
    /// The settings in force.
    pub settings: &'a CircuitSettings,
    /// The time.
    pub now: Time,
    /// Uniform in `[0, 1)`.
    pub random: f64,
    /// The slow end of the key's usual latency.
    pub usual: Option<Duration>,
    /// The time after which a call to this key is well past its usual latency.
    pub well_past: Option<Duration>,
}

/// One circuit. After each operation, collect [`Circuit::take_transitions`].
#[derive(Debug, Default)]
pub struct Circuit {
    phase: Phase,
    generation: u64,
    trip: Trip,
    /// When probes last closed it, and all the waiting calls went at once.
    released: Option<Time>,
    has_news: bool,
    sequence: u64,
    transitions: Vec<Transition>,
}

#[derive(Debug, Default)]
enum Phase {
    #[default]
    Closed,
    Tripped(Box<Recovery>),
    Ramping(Ramp),
    Quarantined(Time),
}

impl Circuit {
    /// Where it stands.
    #[must_use]
    pub fn state(&self) -> State {
        match &self.phase {
            Phase::Closed => State::Closed,
            Phase::Tripped(recovery) if recovery.is_probing() => State::HalfOpen,
            Phase::Tripped(_) => State::Open,
            Phase::Ramping(_) => State::HalfOpen,
            Phase::Quarantined(_) => State::Quarantined,
        }
    }

    /// Changes whenever results that are still on their way should no longer count.
    #[must_use]
    pub fn generation(&self) -> u64 {
        self.generation
    }

    /// How long it has been open, unless it is closed.
    #[must_use]
    pub fn outage(&self) -> Option<Outage> {
        match &self.phase {
            Phase::Closed | Phase::Ramping(_) => None,
            Phase::Tripped(recovery) => Some(recovery.outage()),
            Phase::Quarantined(since) => Some(Outage { since: *since, confirmed: Time::NEVER }),
        }
    }

    /// Whether it is closed, and failures are no more than occasional.
    #[must_use]
    pub fn is_calm(&self) -> bool {
        matches!(self.phase, Phase::Closed) && self.trip.is_calm()
    }

    /// Whether it is closed and remembers no failure, so that a success changes nothing unless a
    /// window counts it.
    #[must_use]
    pub fn is_clean(&self) -> bool {
        matches!(self.phase, Phase::Closed) && self.trip.is_clean()
    }

    /// The changes of state since the last time that this was called.
    pub fn take_transitions(&mut self) -> Vec<Transition> {
        std::mem::take(&mut self.transitions)
    }

    /// Whether anything has happened, since this was last called, that waiting calls should look at.
    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    /// Whether a call that finds it open would be kept waiting, and not refused.
    #[must_use]
    pub fn holds(&self, waiter: &Waiter, now: Time) -> bool {
        match &self.phase {
            Phase::Tripped(recovery) => recovery.holds(waiter, now),
            Phase::Closed | Phase::Ramping(_) => now < waiter.patience.until,
            Phase::Quarantined(_) => false,
        }
    }

    /// Decides whether a call may pass. Without a `waiter`, it is one that would rather be refused.
    pub fn admit(&mut self, waiter: Option<&Waiter>, moment: Moment<'_>) -> Admission {
        let now = moment.now;
        self.step(|circuit| match &mut circuit.phase {
            Phase::Tripped(recovery) => {
                let probing = recovery.review(moment);
                circuit.follow(probing, moment);
            }
            Phase::Ramping(ramp) if ramp.is_over(now) => circuit.enter(Phase::Closed),
            _ => {}
        });
        let granted = Admission::Granted(Permit::ordinary(self.generation));
        self.step(|circuit| match &mut circuit.phase {
            Phase::Closed => granted,
            Phase::Tripped(recovery) => recovery.admit(circuit.generation, waiter, moment),
            Phase::Ramping(ramp) => match (ramp.take_turn(now), waiter) {
                (Ok(()), _) => granted,
                (Err(turn), Some(Waiter { patience, .. })) if now < patience.until => {
                    let spread = scale(2 * ramp::SLACK, moment.random);
                    Admission::Wait(patience.until.min(turn + spread))
                }
                (Err(turn), _) => Admission::Refused { retry_after: Some(turn.since(now)) },
            },
            Phase::Quarantined(_) => Admission::Refused { retry_after: None },
        })
    }

    /// Notes that a caller stopped waiting of its own accord, after `waited`.
    pub fn waiter_left(&mut self, waited: Duration) {
        if let Phase::Tripped(recovery) = &mut self.phase {
            recovery.waiter_left(waited);
        }
    }

    /// Notes that a response began well, while its body may yet fail.
    ///
    /// Without this, callers that read their bodies late would leave only failures to be counted.
    pub fn good_head(&mut self, permit: &Permit) {
        if permit.generation != self.generation {
            return;
        }
        match (&mut self.phase, permit.probe) {
            (Phase::Tripped(recovery), Some(probe)) => {
                recovery.good_head(probe);
                self.has_news = true;
            }
            _ => self.trip.good_head(),
        }
    }

    /// Counts the result of a call.
    pub fn settle(&mut self, permit: Permit, sample: Sample, moment: Moment<'_>) {
        if permit.generation != self.generation {
            return;
        }
        self.step(|circuit| match (&mut circuit.phase, permit.probe) {
            (Phase::Closed, _) => {
                let must_open = circuit.trip.count(sample, moment);
                if must_open {
                    let began = circuit.trip.run_began().unwrap_or(moment.now);
                    circuit.enter(Phase::Tripped(Box::new(Recovery::new(began, sample, moment))));
                }
            }
            (Phase::Tripped(recovery), Some(probe)) => {
                let probing = recovery.settle(probe, sample, moment);
                circuit.has_news = true;
                circuit.follow(probing, moment);
            }
            // It fails under light traffic too, so the traffic is not what makes it fail.
            (Phase::Ramping(_), _) if sample.health == Health::Failure => {
                circuit.enter(Phase::Closed);
            }
            _ => {}
        });
    }

    /// Holds it open until [`Circuit::reset`].
    pub fn quarantine(&mut self, now: Time) {
        let since = self.outage().map_or(now, |outage| outage.since);
        self.step(|circuit| circuit.enter(Phase::Quarantined(since)));
    }

    /// Closes it and forgets its history.
    pub fn reset(&mut self) {
        self.trip = Trip::default();
        self.step(|circuit| circuit.enter(Phase::Closed));
    }

    fn follow(&mut self, probing: Probing, Moment { settings, now, .. }: Moment<'_>) {
        match (probing, &self.phase) {
            (Probing::Failed, _) if settings.has_own_rule() => self.generation += 1,
            (Probing::Recovered, Phase::Tripped(recovery)) => {
                let began = recovery.began();
                let has_relapsed = self.released.is_some_and(|at| began.since(at) < RELAPSE.0)
                    && now.since(began) >= RELAPSE.1;
                if has_relapsed && !settings.has_own_rule() {
                    self.enter(Phase::Ramping(Ramp::new(now)));
                    self.released = None;
                } else {
                    self.enter(Phase::Closed);
                    self.released = Some(now);
                }
            }
            _ => {}
        }
    }

    fn enter(&mut self, phase: Phase) {
        self.phase = phase;
        self.generation += 1;
        self.has_news = true;
        self.trip.start_afresh();
    }

    /// Runs a change, and notes the transition if it made one.
    fn step<T>(&mut self, change: impl FnOnce(&mut Self) -> T) -> T {
        let from = self.state();
        let result = change(self);
        let to = self.state();
        if from != to {
            self.sequence += 1;
            self.transitions.push(Transition { from, to, sequence: self.sequence });
        }
        result
    }
}
