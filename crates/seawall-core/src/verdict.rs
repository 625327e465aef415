//! The one classification of an outcome that every layer reads.

use std::time::Duration;

/// What an outcome says about the dependency. This is what a circuit counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Health {
    /// It is working, even if it said no.
    Success,
    /// It is not working.
    Failure,
    /// Nothing either way.
    Neutral,
}

/// Whether a request took effect.
///
/// The order is that of certainty that something happened, so the effect of several attempts is
/// their maximum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Effect {
    /// It provably did not.
    NotApplied,
    /// It may have. A timeout and a 5xx both leave it open.
    Unknown,
    /// The dependency processed it and answered.
    Applied,
}

impl Effect {
    /// The name used in events and on the wire.
    #[must_use]
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::NotApplied => "not-applied",
            Self::Unknown => "unknown",
            Self::Applied => "applied",
        }
    }
}

/// How a healthy HTTP/2 or keep-alive connection can end a request without answering it.
///
/// Servers do these things as a matter of routine, for example after a thousand requests or when
/// they reload. So the request is sent again at once if that is safe, and nothing counts as a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Turnover {
    /// The server sent a graceful `GOAWAY`.
    GoAway,
    /// The connection was closing when the request reached it.
    Closed,
    /// The server sent `REFUSED_STREAM`.
    Refused,
}

/// The classification of one attempt. Start from a constant and change what differs.
///
/// ```
/// # use seawall_core::Verdict;
/// # use std::time::Duration;
/// let slow_down = Verdict::THROTTLED.with_hint(Duration::from_secs(2));
/// assert!(slow_down.transient);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verdict {
    /// What it says about the dependency.
    pub health: Health,
    /// Whether the request took effect.
    pub effect: Effect,
    /// The same request may do better later. It is repeated only if that is also safe.
    pub transient: bool,
    /// A fallback may answer instead.
    pub degradable: bool,
    /// The dependency asked for less traffic, so backoff starts from a second.
    pub throttled: bool,
    /// Time ran out, here or at the dependency.
    pub expired: bool,
    /// The call was already retried closer to the fault, or the dependency forbade a retry.
    pub spent: bool,
    /// The least time that the dependency asked us to wait.
    pub hint: Option<Duration>,
    /// Set if the attempt ended only because of a connection's routine life.
    pub turnover: Option<Turnover>,
}

impl Verdict {
    /// The dependency answered. That includes answers such as "not found".
    pub const SUCCESS: Self = Self {
        health: Health::Success,
        effect: Effect::Applied,
        transient: false,
        degradable: false,
        throttled: false,
        expired: false,
        spent: false,
        hint: None,
        turnover: None,
    };

    /// An error that is no fault of the dependency, such as a missing row.
    pub const NEUTRAL: Self =
        Self { health: Health::Neutral, effect: Effect::Unknown, ..Self::SUCCESS };

    /// A fault that trying again will not cure, such as a malformed response.
    pub const PERMANENT: Self = Self { health: Health::Failure, degradable: true, ..Self::NEUTRAL };

    /// A fault that may pass, such as a 503 or a reset. The request may have been applied.
    pub const TRANSIENT: Self = Self { transient: true, ..Self::PERMANENT };

    /// The request provably never left, so any request may be repeated.
    pub const UNSENT: Self = Self { effect: Effect::NotApplied, ..Self::TRANSIENT };

    /// The dependency turned the request away unprocessed because of its rate, as with a 429.
    pub const THROTTLED: Self = Self { health: Health::Neutral, throttled: true, ..Self::UNSENT };

    /// The request was turned away before it was sent, and is not worth repeating.
    pub const REFUSED: Self = Self { health: Health::Neutral, transient: false, ..Self::UNSENT };

    /// A request that a connection's routine life ended. Only a refused stream proves by itself
    /// that the request was not applied.
    #[must_use]
    pub const fn turned_over(turnover: Turnover) -> Self {
        let base =
            if matches!(turnover, Turnover::Refused) { Self::UNSENT } else { Self::TRANSIENT };
        Self { health: Health::Neutral, turnover: Some(turnover), ..base }
    }

    /// Sets what the outcome says about the dependency.
    #[must_use]
    pub const fn with_health(self, health: Health) -> Self {
        Self { health, ..self }
    }

    /// Sets whether the request took effect.
    #[must_use]
    pub const fn with_effect(self, effect: Effect) -> Self {
        Self { effect, ..self }
    }

    /// Sets the least time to wait before a retry.
    #[must_use]
    pub const fn with_hint(self, hint: Duration) -> Self {
        Self { hint: Some(hint), ..self }
    }

    /// Whether the outcome is an answer that leaves nothing for any layer to do.
    #[inline]
    #[must_use]
    pub const fn is_final_answer(&self) -> bool {
        matches!(self.health, Health::Success) && !self.transient && !self.degradable
    }
}
