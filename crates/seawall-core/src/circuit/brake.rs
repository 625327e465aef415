//! Slows a loop that calls a handler again as soon as it is refused.
//!
//! In an old outage a handler's calls are refused at once. A refusal that takes no time lets a loop
//! run through all its work, which the dependency's own failures would not have.

use crate::Time;
use crate::circuit::Waiter;

/// The fewest calls that a key is taken to get in one window.
const LEAST_CROWD: u32 = 16;

/// Refusals are a loop's when they come this many times as often as calls did when the outage began.
const RUNAWAY: u32 = 2;

/// Workers that were stuck in hung calls at first are held too, one for every so many refusals.
const REFUSALS_PER_WAITER: u32 = 2;

#[derive(Debug, Default)]
pub(super) struct Brake {
    /// The most calls that waited at once while the outage was young.
    crowd: u32,
    /// When the current window began, and the refusals in it.
    refusals: Option<(Time, u32)>,
}

impl Brake {
    pub(super) fn note_early(&mut self, waiter: &Waiter) {
        self.crowd = self.crowd.max(waiter.crowd + 1);
    }

    /// Whether a call waits for its window to end. Only a share of them do, so the server keeps its
    /// slots if the calls are a real surge.
    pub(super) fn holds(&mut self, waiter: &Waiter, now: Time) -> bool {
        if waiter.is_waiting {
            return true;
        }
        let current = self.refusals.filter(|&(began, _)| now.since(began) < waiter.patience.window);
        let (began, refusals) = current.unwrap_or((now, 0));
        self.refusals = Some((began, refusals.saturating_add(1)));
        let crowd = self.crowd.max(LEAST_CROWD);
        refusals >= crowd.saturating_mul(RUNAWAY)
            && waiter.crowd < crowd.max(refusals / REFUSALS_PER_WAITER)
    }
}
