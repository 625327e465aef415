//! The `retry` table.

use std::time::Duration;

use super::described;
use super::error::{Checked, require, require_count, require_share};
use super::{Limit, SettingsError, Statuses};

described! {
    /// When and how failed calls are repeated.
    #[derive(Clone, Copy, Debug, PartialEq)]
    #[non_exhaustive]
    pub struct RetrySettings {
        /// The most attempts for one call, the first included. Unless it is set, a call outside a
        /// handler gets more while nothing succeeds or the dependency throttles it.
        pub attempts: u32,
        /// How long a call may wait out an outage, by retrying or at an open circuit. In a handler
        /// it is at most 1 s. With `0s`, calls fail fast.
        pub window: Duration,
        /// The most calls under one key that may wait at an open circuit or for a retry token.
        /// Further ones fail at once.
        pub queue: u32,
        /// The waits between attempts.
        pub backoff: Backoff,
        /// The tokens that a dependency's retries and hedges are paid from. With `unlimited`, they
        /// cost nothing.
        pub budget: Limit<BudgetSettings>,
        /// The longest `Retry-After`, or similar hint, that is waited for. If the dependency asks
        /// for more, its response is returned at once.
        #[doc(alias = "max_retry_after")]
        pub max_hint: Duration,
        /// The most bytes recorded from a streaming request body. A longer one is sent only once.
        pub max_body: usize,
        /// The most bytes recorded from all of a dependency's request bodies at one time. Past it,
        /// further ones are sent only once.
        pub max_recorded: usize,
        /// HTTP statuses that are transient, in addition to the built-in ones.
        pub statuses: Statuses,
        /// HTTP statuses that are never retried.
        pub never_statuses: Statuses,
    }
}

described! {
    /// Waits that grow from `base` by `factor`, up to `max`.
    #[derive(Clone, Copy, Debug, PartialEq)]
    #[non_exhaustive]
    pub struct Backoff {
        /// The first wait, before jitter.
        pub base: Duration,
        /// How much each wait grows. With 1, they stay the same.
        pub factor: f64,
        /// The longest wait between attempts.
        pub max: Duration,
        /// How waits are spread: `full`, `decorrelated`, `none`, or the fraction that may be taken
        /// off.
        pub jitter: Jitter,
        pub(crate) schedule: Option<Schedule>,
    }
}

/// A user's own waits.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Schedule(pub(crate) fn(u32) -> Duration);

impl PartialEq for Schedule {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::fn_addr_eq(self.0, other.0)
    }
}

/// How waits are spread, so that callers who failed together do not return together.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Jitter {
    /// Anywhere from zero to the computed wait.
    Full,
    /// Anywhere from `base` to three times the previous wait. `factor` plays no part.
    Decorrelated,
    /// The computed wait, less up to this share of it.
    Fraction(f64),
    /// The computed wait.
    None,
}

described! {
    /// The size of a retry budget. A retry costs one token, and gets it back if it succeeds.
    #[derive(Clone, Copy, Debug, PartialEq)]
    #[non_exhaustive]
    pub struct BudgetSettings {
        /// The tokens that each origin's budget starts with.
        pub initial: u32,
        /// The tokens earned by each success.
        pub per_success: f64,
        /// The most tokens that the budget holds.
        pub max: u32,
    }
}

impl Default for RetrySettings {
    fn default() -> Self {
        Self {
            attempts: 3,
            window: Duration::from_secs(10),
            queue: 1024,
            backoff: Backoff::default(),
            budget: Limit::Of(BudgetSettings::default()),
            max_hint: Duration::from_secs(60),
            max_body: 1024 * 1024,
            max_recorded: 64 * 1024 * 1024,
            statuses: Statuses::default(),
            never_statuses: Statuses::default(),
        }
    }
}

impl Default for Backoff {
    fn default() -> Self {
        Self {
            base: Duration::from_millis(100),
            factor: 2.0,
            max: Duration::from_secs(30),
            jitter: Jitter::Full,
            schedule: None,
        }
    }
}

impl Default for BudgetSettings {
    fn default() -> Self {
        Self { initial: 10, per_success: 0.13, max: 100 }
    }
}

impl RetrySettings {
    pub(super) fn validate(&self) -> Checked {
        Self::validate_attempts(self.attempts)?;
        require_count("retry.queue", self.queue, 0..=10_000_000)?;
        self.backoff.validate()?;
        for (field, set) in
            [("retry.statuses", self.statuses), ("retry.never_statuses", self.never_statuses)]
        {
            if let Some(status) = set.invalid {
                let problem = format!("must hold HTTP statuses from 400 to 599, not {status}");
                return Err(SettingsError::new(field, problem));
            }
        }
        if let Some(status) = self.statuses.iter().find(|&one| self.never_statuses.contains(one)) {
            let problem = format!("has {status}, and so has `retry.never_statuses`; remove one");
            return Err(SettingsError::new("retry.statuses", problem));
        }
        self.budget.get().as_ref().map_or(Ok(()), BudgetSettings::validate)
    }

    /// Checks a number of attempts, which a single request may also set.
    ///
    /// # Errors
    /// If it is out of range.
    pub fn validate_attempts(attempts: u32) -> Checked {
        require_count("retry.attempts", attempts, 1..=1_000_000)
    }
}

impl Backoff {
    /// The same wait every time, with no jitter.
    #[must_use]
    pub fn fixed(wait: Duration) -> Self {
        Self { base: wait, factor: 1.0, max: wait, jitter: Jitter::None, schedule: None }
    }

    /// Waits of your own, given the number of the retry, which is counted from 1. They have no
    /// jitter or `max` until you set those, and a server's `Retry-After` can still lengthen them.
    ///
    /// ```
    /// # use seawall_core::settings::Backoff;
    /// # use std::time::Duration;
    /// let linear = Backoff::custom(|retry| Duration::from_millis(250) * retry);
    /// assert_eq!(linear.delay(3, Duration::ZERO, 0.5), Duration::from_millis(750));
    /// ```
    #[must_use]
    pub fn custom(wait: fn(u32) -> Duration) -> Self {
        Self {
            max: Duration::MAX,
            jitter: Jitter::None,
            schedule: Some(Schedule(wait)),
            ..Self::default()
        }
    }

    /// Checks it on its own.
    ///
    /// # Errors
    /// The first field that is out of range.
    pub fn validate(&self) -> Checked {
        require(
            self.base <= self.max,
            "retry.backoff.base",
            "must not exceed `retry.backoff.max`; lower it or raise that",
        )?;
        require(
            self.factor.is_finite() && self.factor >= 1.0,
            "retry.backoff.factor",
            "must be a finite number, 1 or more",
        )?;
        match self.jitter {
            Jitter::Fraction(fraction) => require(
                (0.0..=1.0).contains(&fraction),
                "retry.backoff.jitter",
                "must be from 0 to 1 when it is a fraction",
            ),
            Jitter::Full | Jitter::Decorrelated | Jitter::None => Ok(()),
        }
    }
}

impl BudgetSettings {
    /// A budget that starts with `initial` tokens, earns `per_success` and holds `max`.
    #[must_use]
    pub const fn new(initial: u32, per_success: f64, max: u32) -> Self {
        Self { initial, per_success, max }
    }

    fn validate(&self) -> Checked {
        require_count("retry.budget.max", self.max, 1..=1_000_000)?;
        require_count("retry.budget.initial", self.initial, 0..=self.max)?;
        require_share("retry.budget.per_success", self.per_success)
    }
}
