//! Whether a failed attempt is repeated, and when.

use std::fmt;
use std::time::Duration;

use crate::budget::Budget;
use crate::patience::Patience;
use crate::settings::{Backoff, Limit, RetrySettings};
use crate::time::scale;
use crate::{Effect, Health, Time, Turnover, Verdict};

/// Where backoff starts for a dependency that asked for less traffic without saying how long.
const THROTTLED_BASE: Duration = Duration::from_secs(1);

/// The most that is added to a hint, so that callers told the same time do not return together.
const HINT_SPREAD: f64 = 0.2;

/// The attempts that a throttled call gets, unless a number is set. Its turn in a quota takes a few.
const THROTTLED_ATTEMPTS: u32 = 6;

/// Beyond its usual attempts, a call waits this share of the time that it has been failing, and at
/// least this long. That makes about ten attempts in ten seconds.
const PERSISTENCE: (f64, Duration) = (0.8, Duration::from_millis(250));

/// The longest pause before the last of the usual attempts.
const LAST_PAUSE: Duration = Duration::from_secs(1);

/// The share of its window that a call waits for a token when retries have not been helping. Failing
/// at once would let a loop run through all its work while the dependency is merely full.
const FUTILE_SHARE: f64 = 0.3;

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
    /// The user chose that number, so nothing adds to it.
    pub is_capped: bool,
    /// How long the call may wait for things to get better, if it may.
    pub patience: Option<Patience>,
    /// When the key's attempts began to fail, if none has succeeded since.
    pub failing_since: Option<Time>,
    /// Retries under this key have been failing while other calls succeed.
    pub is_futile: bool,
    /// The time.
    pub now: Time,
    /// Applying the request twice does no harm.
    pub repeatable: bool,
    /// The request can be sent again, whole.
    pub replayable: bool,
    /// What the circuit would do with the next attempt.
    pub circuit: Passage,
    /// A hedge was about to be sent anyway, so there is no backoff.
    pub hedge_was_due: bool,
    /// The time left until the deadline.
    pub remaining: Duration,
    /// The wait before that attempt.
    pub previous_wait: Duration,
}

/// What a circuit would do with an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passage {
    /// Let it pass.
    Clear,
    /// Keep it waiting until the dependency is back.
    Held,
    /// Refuse it.
    Refused,
}

/// Leave to try again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retry {
    /// How long to wait first.
    pub wait: Duration,
    /// Whether a token was taken from the budget.
    pub payment: Payment,
}

/// How a retry stands with the budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Payment {
    /// It needs no token.
    Free,
    /// It has its token.
    Paid,
    /// There was none. It may wait for one until this time.
    Owed(Time),
}

impl Failed {
    /// Decides on a retry, and pays for it if it can. `random` is uniform in `[0, 1)`.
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
        let (usual_wait, extra_wait) =
            (self.wait(settings.backoff, random), self.extra_wait(settings.backoff, random));
        let has_attempts = self.attempts < self.max_attempts;
        let wait = extra_wait.filter(|_| !has_attempts).unwrap_or(usual_wait);
        let pause =
            self.pause_before_last(random).filter(|_| settings.backoff == Backoff::default());
        let wait = wait.max(pause.unwrap_or_default());
        let obstacles = [
            (verdict.spent, Stop::Spent),
            (!verdict.transient, Stop::NotTransient),
            (!self.repeatable && verdict.effect != Effect::NotApplied, Stop::NotRepeatable),
            (!has_attempts && extra_wait.is_none(), Stop::Attempts),
            (!self.replayable, Stop::NotReplayable),
            (verdict.hint > Some(settings.max_hint), Stop::HintTooLong),
            (wait >= self.remaining, Stop::Deadline),
            (self.circuit == Passage::Refused, Stop::CircuitOpen),
        ];
        if let Some((_, stop)) = obstacles.into_iter().find(|(blocks, _)| *blocks) {
            return Err(stop);
        }

        // Where attempts are added, only the first invitation is free. Otherwise a lasting excess
        // would be sent six times over.
        let is_invited = verdict.throttled
            && verdict.hint.is_some()
            && verdict.effect == Effect::NotApplied
            && (self.attempts == 1 || self.is_capped || self.patience.is_none());
        if is_invited || self.circuit == Passage::Held || settings.budget == Limit::Unlimited {
            return Ok(Retry { wait, payment: Payment::Free });
        }
        if budget.withdraw() {
            return Ok(Retry { wait, payment: Payment::Paid });
        }
        match self.token_patience().filter(|&until| self.now + wait <= until) {
            Some(until) => Ok(Retry { wait, payment: Payment::Owed(until) }),
            None => Err(Stop::Budget),
        }
    }

    /// A throttled call is in a line that moves, so it may wait one window for each retry.
    fn token_patience(&self) -> Option<Time> {
        let patience = self.patience?;
        let windows = match (self.verdict.throttled, self.is_futile && !patience.in_handler) {
            (true, _) => f64::from(self.max_attempts.saturating_sub(1)),
            (false, true) => FUTILE_SHARE,
            (false, false) => 1.0,
        };
        Some(patience.times(windows).until)
    }

    /// The usual attempts are over in a moment, and much trouble lasts a little longer. So the last
    /// one is kept for later, unless the user has set their number or their waits.
    fn pause_before_last(&self, random: f64) -> Option<Duration> {
        let patience = self.patience.filter(|_| !self.is_capped && !self.verdict.throttled)?;
        let is_last = self.attempts >= 2 && self.attempts + 1 == self.max_attempts;
        let left = self.now.until(patience.until).min(LAST_PAUSE);
        is_last.then(|| scale(left, 0.3 + 0.6 * random))
    }

    /// The wait before an attempt beyond the usual number, if the call gets one.
    fn extra_wait(&self, backoff: Backoff, random: f64) -> Option<Duration> {
        let patience = self.patience.filter(|patience| !self.is_capped && !patience.in_handler)?;
        let usual = Self { attempts: self.max_attempts - 1, ..*self }.wait(backoff, random);
        if self.verdict.throttled {
            return (self.attempts < THROTTLED_ATTEMPTS).then_some(usual);
        }
        // Nothing has succeeded since before this call's latest wait, so this is an outage.
        let began = self.failing_since.filter(|&began| began + self.previous_wait <= self.now)?;
        let left = self.now.until(patience.until);
        let spaced = scale(self.now.since(patience.since), PERSISTENCE.0).max(PERSISTENCE.1);
        let spaced = scale(spaced, 1.0 + HINT_SPREAD * random).min(left);
        let may_pass = patience.is_recent(began) && !self.is_futile;
        (may_pass && !left.is_zero() && usual <= left).then_some(spaced.max(usual))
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
