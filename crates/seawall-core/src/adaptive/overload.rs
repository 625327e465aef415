//! Whether waiters are refused after a short wait, or only when they can no longer finish.
//!
//! With more work than can be done, a long wait helps nobody whose calls arrive regardless. But a
//! worker that is refused comes straight back with its next job, and would lose its whole batch in
//! moments. Early refusals give this away, by coming far faster than the backlog can explain.

use super::seconds;
use crate::Time;

/// An overload is over when nobody has timed out or waited in vain for this many deadlines.
const MEMORY: f64 = 10.0;

/// In one deadline, this many times the backlog may be refused early.
const PLAUSIBLE: f64 = 4.0;

/// The refusals beyond that which are put down to chance: a share of the backlog, and a number.
const SLACK: (f64, f64) = (0.25, 4.0);

/// Each time that refusals feed on themselves, waits stay long for this many times longer.
const BACKOFF: f64 = 4.0;

#[derive(Debug)]
pub(super) struct Overload {
    until: Time,
    /// The most calls that were ever waiting, here or at the dependency.
    backlog: f64,
    /// The early refusals that the backlog does not explain, and when the last was.
    excess: (f64, Time),
    /// Calls that arrive until then have long waits, even in an overload.
    patient_until: Time,
    /// The deadlines for which they will be long the next time.
    next_patience: f64,
}

impl Overload {
    pub(super) fn new(backlog: u32, now: Time) -> Self {
        Self {
            until: now,
            backlog: backlog.into(),
            excess: (0.0, now),
            patient_until: now,
            next_patience: 1.0,
        }
    }

    /// Whether a call that began to wait at `arrived` may wait only briefly. Those who were waiting
    /// before the overload began keep their places, in case it is only the end of a burst.
    pub(super) fn refuses_early(&self, arrived: Time, now: Time) -> bool {
        self.patient_until <= arrived && now < self.until
    }

    pub(super) fn note_queue(&mut self, queued: u32) {
        self.backlog = self.backlog.max(queued.into());
    }

    /// Notes that a call timed out or waited in vain, where callers have `timeout` seconds.
    pub(super) fn note_loss(&mut self, timeout: f64, now: Time) {
        if self.until <= now {
            self.patient_until = self.patient_until.max(now);
        }
        self.until = now + seconds(MEMORY * timeout);
    }

    pub(super) fn note_early_refusal(&mut self, timeout: f64, now: Time) {
        let (excess, last) = self.excess;
        let explained = PLAUSIBLE * self.backlog * now.since(last).as_secs_f64() / timeout;
        self.excess = ((excess - explained).max(0.0) + 1.0, now);
        if self.excess.0 > SLACK.0 * self.backlog + SLACK.1 {
            self.patient_until = now + seconds(self.next_patience * timeout);
            self.next_patience *= BACKOFF;
        }
    }
}
