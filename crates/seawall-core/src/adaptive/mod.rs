//! The limit that a bulkhead sets itself when queueing makes calls miss their deadlines.
//!
//! Slowness alone is no reason to limit anything: fewer calls help only if each call waits for
//! the others. So it first looks for evidence of that, and then searches for the smallest limit
//! that keeps the dependency busy.

mod evidence;
mod search;

use std::time::Duration;

use self::evidence::Evidence;
use self::search::Search;
use crate::{Nanos, Time};

/// A call is slow once it has used one part in this many of its time.
const SLOW: u64 = 8;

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
    pub fn is_slow(&self) -> bool {
        self.latency.0.saturating_add(self.waited.0) >= self.allowed.0 / SLOW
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
    evidence: Evidence,
    search: Option<Search>,
}

impl Adaptive {
    /// The limit, while there is reason for one.
    #[must_use]
    pub fn limit(&self) -> Option<u32> {
        self.search.as_ref().map(Search::limit)
    }

    /// Whether it has no use for calls that are not [slow](Finished::is_slow).
    #[must_use]
    pub fn is_at_rest(&self) -> bool {
        self.search.is_none() && self.evidence.is_empty()
    }

    /// Takes in a call that has ended while `in_flight` were admitted and `queued` were waiting.
    pub fn observe(&mut self, call: Finished, in_flight: u32, queued: u32, now: Time) {
        self.review(queued > 0, now);
        match &mut self.search {
            Some(search) => search.observe(call, now),
            None => {
                let harm = self.evidence.observe(call, in_flight, now);
                self.search = harm.map(|harm| Search::new(harm, now));
            }
        }
    }

    /// How much longer a call may wait for a slot, if there is a limit. With zero it is refused.
    pub fn allowance(&mut self, waiter: Waiter, now: Time) -> Option<Duration> {
        self.review(true, now);
        self.search.as_mut().map(|search| search.allowance(waiter, now))
    }

    fn review(&mut self, has_waiters: bool, now: Time) {
        if self.search.as_mut().is_some_and(|search| !search.is_needed(has_waiters, now)) {
            *self = Self::default();
        }
    }
}
