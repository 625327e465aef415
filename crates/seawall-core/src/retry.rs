//! Whether a failed attempt is repeated, and when.

use std::fmt;
use std::time::Duration;

use crate::budget::Budget;
use crate::settings::{Backoff, Limit, RetrySettings};
use crate::time::scale;
use crate::{Effect, Health, Turnover, Verdict};

/// Where backoff starts for a dependency that asked for less traffic without saying how long.
const THROTTLED_BASE: Duration = Duration::from_secs(1);

/// The most that is added to a hint, so that callers told the same time do not return together.
const HINT_SPREAD: f64 = 0.2;

/// The reason for giving up: why a failed call was not tried again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(alias("StopReason", "give up"))]
#[non_exhaustive]
pub enum Stop {
    /// The failure is not one that passes.
    NotTransient,
    /// It was already retried closer to the fault, or the dependency forbade a retry.
    Spent,
    /// The request may have been applied, and is not known to be safe to repeat.
    NotRepeatable,
    /// Every attempt was used.
    Attempts,
    /// The request body could not be sent a second time.
    NotReplayable,
    /// The dependency asked for a longer wait than `retry.max_hint`.
    HintTooLong,
    /// The deadline would pass before the next attempt.
    Deadline,
    /// The dependency's retry budget is empty.
    Budget,
    /// The circuit is open.
    CircuitOpen,
    /// Another layer refused the attempt.
    Refused,
}

impl Stop {
    /// The name used in events and labels.
    #[must_use]
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::NotTransient => "not-transient",
            Self::Spent => "spent",
            Self::NotRepeatable => "not-repeatable",
            Self::Attempts => "attempts",
            Self::NotReplayable => "not-replayable",
            Self::HintTooLong => "hint-too-long",
            Self::Deadline => "deadline",
            Self::Budget => "budget",
            Self::CircuitOpen => "circuit-open",
            Self::Refused => "refused",
        }
    }
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// Counts how often one call has met a connection's routine life, to tell when it stops being routine.
#[derive(Clone, Copy, Debug, Default)]
pub struct Turnovers {
    closed: u8,
    refused: u8,
}

impl Turnovers {
    /// A large burst can outlast many connections, as each serves only so many requests.
    const MAX_CLOSED: u8 = 20;
    /// A second refusal means that the server is not taking work (gRFC A6).
    const MAX_REFUSED: u8 = 1;

    /// Counts the turnover in `verdict`, and makes it an ordinary failure if there have been too many.
    pub fn count(&mut self, verdict: &mut Verdict) {
        let (seen, max) = match verdict.turnover {
            None => return,
            Some(Turnover::Refused) => (&mut self.refused, Self::MAX_REFUSED),
            Some(Turnover::GoAway | Turnover::Closed) => (&mut self.closed, Self::MAX_CLOSED),
        };
        if *seen < max {
            *seen += 1;
        } else {
            (verdict.turnover, verdict.health) = (None, Health::Failure);
        }
    }
}

/// A call whose latest attempt has just failed.
#[derive(Clone, Copy, Debug)]
pub struct Failed {
    /// The verdict on that attempt.
    pub verdict: Verdict,
    /// The attempts made so far.
    pub attempts: u32,
    /// The attempts allowed.
    pub max_attempts: u32,
    /// Applying the request twice does no harm.
    pub repeatable: bool,
    /// The request can be sent again, whole.
    pub replayable: bool,
    /// The circuit would refuse the next attempt.
    pub circuit_open: bool,
    /// A hedge was about to be sent anyway, so there is no backoff.
    pub hedge_was_due: bool,
    /// The time left until the deadline.
    pub remaining: Duration,
    /// The wait before that attempt.
    pub previous_wait: Duration,
}

/// Leave to try again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retry {
    /// How long to wait first.
    pub wait: Duration,
    /// Whether a token was taken from the budget.
    pub paid: bool,
}

impl Failed {
    /// Decides on a retry, and pays for it. `random` is uniform in `[0, 1)`.
    ///
    /// # Errors
    /// The first reason not to retry. The budget is untouched.
    pub fn decide(
        &self,
        settings: &RetrySettings,
        budget: &Budget,
        random: f64,
    ) -> Result<Retry, Stop> {
        let verdict = &self.verdict;
        let wait = self.wait(settings.backoff, random);
        let obstacles = [
            (verdict.spent, Stop::Spent),
            (!verdict.transient, Stop::NotTransient),
            (!self.repeatable && verdict.effect != Effect::NotApplied, Stop::NotRepeatable),
            (self.attempts >= self.max_attempts, Stop::Attempts),
            (!self.replayable, Stop::NotReplayable),
            (verdict.hint > Some(settings.max_hint), Stop::HintTooLong),
            (wait >= self.remaining, Stop::Deadline),
            (self.circuit_open, Stop::CircuitOpen),
        ];
        if let Some((_, stop)) = obstacles.into_iter().find(|(blocks, _)| *blocks) {
            return Err(stop);
        }

        let invited =
            verdict.throttled && verdict.hint.is_some() && verdict.effect == Effect::NotApplied;
        let paid = !invited && settings.budget != Limit::Unlimited;
        if paid && !budget.withdraw() {
            return Err(Stop::Budget);
        }
        Ok(Retry { wait, paid })
    }

    fn wait(&self, mut backoff: Backoff, random: f64) -> Duration {
        if self.verdict.throttled && self.verdict.hint.is_none() {
            backoff.base = backoff.base.max(THROTTLED_BASE);
        }
        let delay = if self.hedge_was_due && !self.verdict.throttled {
            Duration::ZERO
        } else {
            backoff.delay(self.attempts, self.previous_wait, random)
        };
        let hint = self.verdict.hint.unwrap_or_default();
        // The spread must not be what makes a wait miss the deadline.
        let spread = scale(hint, HINT_SPREAD).min(self.remaining.saturating_sub(hint) / 2);
        delay.max(hint.saturating_add(scale(spread, random)))
    }
}
