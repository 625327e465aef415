//! How long callers really wait, when they leave before their deadline without having said so.

use super::{Finished, SLOW, seconds};
use crate::Nanos;

/// So many callers must have left before their patience stands in for the deadline.
const ENOUGH: f64 = 4.0;

/// The most callers that are remembered.
const MEMORY: f64 = 16.0;

/// Each answer wipes out this much of one caller who left, so that a few cancellations in healthy
/// traffic add up to nothing.
const FADING: f64 = 1.0 / 8.0;

#[derive(Debug, Default)]
pub(super) struct Patience {
    /// The callers who have left, less those forgotten.
    leavers: f64,
    /// The mean number of seconds after which they did.
    mean: f64,
    began_in_a_crowd: bool,
}

impl Patience {
    pub(super) fn is_empty(&self) -> bool {
        self.leavers <= 0.0
    }

    /// The time after which callers leave, if enough of them do.
    pub(super) fn get(&self) -> Option<Nanos> {
        (self.leavers >= ENOUGH).then(|| seconds(self.mean).into())
    }

    /// Whether calls were already slow, by the callers' standard, when the first of them was sent.
    ///
    /// Nobody was timing calls against that standard then. But the number in flight is in proportion
    /// to latency, so it tells a queue that built up from a dependency that stopped dead.
    pub(super) fn began_in_a_crowd(&self) -> bool {
        self.began_in_a_crowd
    }

    /// Under a limit callers stop leaving because of it, so their patience is not forgotten then.
    pub(super) fn observe(&mut self, call: Finished, in_flight: u32, is_limited: bool) {
        let took = call.took().seconds();
        // Callers who leave the limit's queue are not seen, so it takes more to outstay them.
        let has_outstayed =
            if is_limited { call.latency.seconds() > 2.0 * self.mean } else { took > self.mean };
        if call.was_abandoned() {
            if self.is_empty() {
                let ahead = call.concurrency.saturating_sub(1);
                self.began_in_a_crowd = u64::from(ahead) * SLOW >= u64::from(in_flight);
            }
            self.leavers = (self.leavers + 1.0).min(MEMORY);
            self.mean += (took - self.mean) / self.leavers;
        } else if has_outstayed {
            // Those who left speak for all only if they outnumber those who stayed for longer.
            self.leavers = (self.leavers - 1.0).max(0.0);
        } else if !is_limited {
            self.leavers = (self.leavers - FADING).max(0.0);
        }
    }
}
