//! The limit that a bulkhead sets itself when queueing makes calls miss their deadlines.
//!
//! Slowness alone is no reason to limit anything: fewer calls help only if each call waits for
//! the others. So it first looks for evidence of that, and then searches for the smallest limit
//! that keeps the dependency busy. It weighs and holds back only the calls that are in that queue,
//! and a call's deadline is the time after which its caller really leaves.

mod evidence;
mod overload;
mod patience;
mod search;
mod standing;

use std::time::Duration;

use self::evidence::Evidence;
use self::patience::Patience;
use self::search::Search;
pub use self::standing::Standing;
use crate::latency::had_full_timeout;
use crate::{Nanos, Time};

/// A call is slow once it has used one part in this many of its time.
const SLOW: u64 = 8;

/// A call is quick if the calls of the keys that are held back take this many times as long.
const QUICK: f64 = 4.0;

/// Each slow call adds one to the concern, up to this. Any other call takes one away.
const MOST_CONCERN: f64 = 32.0;

/// A spared key may have far more calls than the one in trouble, so each takes only this much away.
const SPARED_RELIEF: f64 = 1.0 / 64.0;

/// A call that held a slot.
#[derive(Clone, Copy, Debug)]
pub struct Finished {
    /// The calls in flight when it was admitted, itself included.
    pub concurrency: u32,
    /// The time that it had when it reached the bulkhead.
    pub allowed: Nanos,
    /// How long it waited for its slot.
    pub waited: Nanos,
    /// How long the dependency had it.
    pub latency: Nanos,
    /// It succeeded. Otherwise it timed out or was abandoned.
    pub answered: bool,
}

impl Finished {
    /// Whether it could be the start of trouble.
    #[inline]
    #[must_use]
    pub fn is_troubling(&self) -> bool {
        !self.answered || self.is_slow()
    }

    /// Whether it used an eighth of its time or more.
    #[inline]
    #[must_use]
    pub fn is_slow(&self) -> bool {
        self.took().0 >= self.allowed.0 / SLOW
    }

    #[inline]
    fn took(&self) -> Nanos {
        Nanos(self.latency.0.saturating_add(self.waited.0))
    }

    /// Whether its caller left while the dependency had it, with time still on the clock.
    fn was_abandoned(&self) -> bool {
        !self.answered && self.latency > Nanos::ZERO && !had_full_timeout(self.took(), self.allowed)
    }
}

/// A call that has no slot yet.
#[derive(Clone, Copy, Debug)]
pub struct Waiter {
    /// How long it has waited.
    pub waited: Duration,
    /// The time that it has left.
    pub remaining: Duration,
    /// It waits for as long as it could still finish, even in an overload.
    pub is_critical: bool,
}

/// The adaptive limit of one bulkhead.
#[derive(Debug, Default)]
pub struct Adaptive {
    /// How many spells of trouble have ended.
    spell: u64,
    /// A spell of trouble ends when this runs out, unless there is a limit.
    concern: f64,
    /// The seconds that the latest calls of the keys that are held back took.
    held_latency: f64,
    patience: Patience,
    evidence: Evidence,
    search: Option<Search>,
}

impl Adaptive {
    /// The limit, while there is reason for one.
    #[must_use]
    pub fn limit(&self) -> Option<u32> {
        self.search.as_ref().map(Search::limit)
    }

    /// Whether it has no use for calls that are not [troubling](Finished::is_troubling).
    #[must_use]
    pub fn is_at_rest(&self) -> bool {
        !self.is_concerned() && self.patience.is_empty()
    }

    /// Whether calls have been slow, or there is a limit.
    #[must_use]
    pub fn is_concerned(&self) -> bool {
        self.search.is_some() || self.concern > 0.0
    }

    /// Whether the calls of a key pass the limit freely.
    #[must_use]
    pub fn spares(&self, key: &Standing) -> bool {
        key.is_spared(self.spell)
    }

    /// Takes in a call of `key` that has ended while `in_flight` were admitted and `queued` were
    /// waiting.
    pub fn observe(
        &mut self,
        mut call: Finished,
        key: &mut Standing,
        in_flight: u32,
        queued: u32,
        now: Time,
    ) {
        self.review(queued > 0, now);
        if !self.spares(key) || !call.answered {
            let was_known = self.patience.get().is_some();
            self.patience.observe(call, in_flight, self.search.is_some());
            if was_known && self.patience.get().is_none() {
                // What was concluded from that deadline falls with it.
                (self.evidence, self.search) = (Evidence::default(), None);
            }
        }
        if let Some(patience) = self.patience.get() {
            call.allowed = call.allowed.min(patience);
            if self.patience.began_in_a_crowd() {
                self.evidence.suspect(patience, now);
            }
            self.evidence.cap_timeout(patience);
        }
        let is_quick = self.classify(call, key);
        let is_spared = self.spares(key);
        let is_weighed = !is_quick && !is_spared;

        if let Some(search) = &mut self.search {
            search.note_end(queued, now);
            if is_weighed {
                search.observe(call, now);
            }
            return;
        }
        if is_weighed && call.is_slow() {
            self.concern = (self.concern + 1.0).min(MOST_CONCERN);
            let harm = self.evidence.observe(call, in_flight, now);
            self.search = harm.map(|harm| Search::new(harm, now));
        } else if call.answered {
            self.concern = (self.concern - if is_spared { SPARED_RELIEF } else { 1.0 }).max(0.0);
            if self.concern <= 0.0 {
                self.evidence = Evidence::default();
            } else if !is_spared {
                self.evidence.note_quick_answer();
            }
        }
        if self.is_at_rest() {
            self.stand_down();
        }
    }

    /// How much longer a call may wait for a slot, if there is a limit. With zero it is refused.
    pub fn allowance(&mut self, waiter: Waiter, now: Time) -> Option<Duration> {
        self.review(true, now);
        self.search.as_mut().map(|search| search.allowance(waiter, now))
    }

    /// Lifts any limit, and forgets the evidence for it.
    pub fn stand_down(&mut self) {
        *self = Self { spell: self.spell + 1, ..Self::default() };
    }

    /// Whether the call was quick, which also goes on its key's record.
    fn classify(&mut self, call: Finished, key: &mut Standing) -> bool {
        if !call.answered && !call.is_slow() {
            // Its caller left too soon to tell.
            return false;
        }
        let latency = call.latency.seconds();
        // A limit brings the others' latency down, which must not cost a spared key its standing.
        let is_far_ahead = self.spares(key) || latency * QUICK < self.held_latency;
        let is_quick = is_far_ahead && call.latency.0 < call.allowed.0 / SLOW;
        key.observe(is_quick, self.spell);
        if !self.spares(key) {
            self.held_latency += (latency - self.held_latency) / 4.0;
        }
        is_quick
    }

    fn review(&mut self, has_waiters: bool, now: Time) {
        if self.search.as_mut().is_some_and(|search| !search.is_needed(has_waiters, now)) {
            self.stand_down();
        }
    }
}

fn seconds(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
}
