//! The `pace` table.

use std::time::Duration;

use super::described;
use super::error::{Checked, require, require_count};

described! {
    /// A client-side rate limit: how fast calls may start. Each origin and partition has its own
    /// quota.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    #[doc(alias = "RateLimit")]
    #[non_exhaustive]
    pub struct PaceSettings {
        /// The fastest that calls may start, such as `100/s`.
        pub rate: Option<Rate>,
        /// How many calls may start together after a lull.
        pub burst: u32,
        /// Learns the rate from the dependency's 429s, within `pace.rate` if that is set.
        pub adaptive: bool,
    }
}

/// So many calls in so much time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    /// The calls.
    pub calls: u32,
    /// The time.
    pub per: Duration,
}

impl Rate {
    /// `calls` a second.
    #[must_use]
    pub const fn per_second(calls: u32) -> Self {
        Self { calls, per: Duration::from_secs(1) }
    }
}

impl Default for PaceSettings {
    fn default() -> Self {
        Self { rate: None, burst: 1, adaptive: false }
    }
}

impl PaceSettings {
    /// Whether calls are paced at all.
    #[inline]
    #[must_use]
    pub fn is_on(&self) -> bool {
        self.adaptive || self.rate.is_some()
    }

    pub(super) fn validate(&self) -> Checked {
        let is_positive = |rate: Rate| rate.calls > 0 && !rate.per.is_zero();
        require(self.rate.is_none_or(is_positive), "pace.rate", "must be above zero")?;
        require_count("pace.burst", self.burst, 1..=1_000_000)
    }
}
