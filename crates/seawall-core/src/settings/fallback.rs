//! The `fallback` table.

use std::time::Duration;

use super::Limit;
use super::described;
use super::error::{Checked, require, require_timeout};

described! {
    /// How long fallbacks may take, and whether stale copies are kept.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    #[non_exhaustive]
    pub struct FallbackSettings {
        /// The time for the primary call and all its fallbacks. When it is not set, it is twice
        /// `deadline.total`.
        pub total: Option<Limit<Duration>>,
        /// Keeps copies of HTTP responses, to serve for this long past their freshness if the
        /// dependency fails.
        pub stale_for: Option<Duration>,
        /// The most memory that a dependency's stale copies take. It is read when the cache is
        /// first used.
        pub stale_bytes: usize,
        /// The longest body that is kept as a stale copy.
        pub stale_max_body: usize,
        /// The operation answers every caller alike, so they may all be served one copy. Only an
        /// operation can declare this.
        pub public: bool,
    }
}

impl Default for FallbackSettings {
    fn default() -> Self {
        const MIB: usize = 1024 * 1024;
        Self {
            total: None,
            stale_for: None,
            stale_bytes: 64 * MIB,
            stale_max_body: MIB,
            public: false,
        }
    }
}

impl FallbackSettings {
    /// The time for the primary call and every rung, given the primary's own.
    #[inline]
    #[must_use]
    pub fn total_given(&self, primary: Duration) -> Duration {
        self.total.map_or_else(|| primary.saturating_add(primary), Limit::or_max)
    }

    pub(super) fn validate(&self) -> Checked {
        self.total.map_or(Ok(()), |total| require_timeout("fallback.total", total))?;
        require(
            self.stale_for != Some(Duration::ZERO),
            "fallback.stale_for",
            "must be above zero",
        )?;
        require(self.stale_bytes > 0, "fallback.stale_bytes", "must be above zero")?;
        require(self.stale_max_body > 0, "fallback.stale_max_body", "must be above zero")
    }
}
