//! Brings traffic back gradually, to a dependency that fell over when it last came back all at once.

use std::time::Duration;

use crate::Time;
use crate::time::scale;

/// The time between calls at first, and how long it takes to halve.
const FIRST_GAP: Duration = Duration::from_millis(100);
const HALVING: Duration = Duration::from_secs(2);

/// Turns that nobody took are kept for this long, so that waiters need not all wake for each.
pub(super) const SLACK: Duration = Duration::from_millis(100);

/// The ramp ends once it has held nobody back for this long.
const CAUGHT_UP: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Ramp {
    began: Time,
    next_turn: Time,
    last_held: Time,
}

impl Ramp {
    pub(super) fn new(now: Time) -> Self {
        Self { began: now, next_turn: now, last_held: now }
    }

    pub(super) fn is_over(&self, now: Time) -> bool {
        now.since(self.last_held) >= CAUGHT_UP
    }

    /// Takes a turn, or says when the next one is.
    pub(super) fn take_turn(&mut self, now: Time) -> Result<(), Time> {
        if now < self.next_turn {
            self.last_held = now;
            return Err(self.next_turn);
        }
        let gap = scale(FIRST_GAP, (-now.since(self.began).div_duration_f64(HALVING)).exp2());
        self.next_turn = self.next_turn.max(now - SLACK) + gap;
        Ok(())
    }
}
