//! The `fallback` table.

use std::time::Duration;

use super::Limit;
use super::error::{Checked, require_timeout};

/// How long fallbacks may take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FallbackSettings {
    /// The time for the primary call and every rung. When it is not set, twice `deadline.total`.
    pub total: Option<Limit<Duration>>,
}

impl FallbackSettings {
    /// The time for the primary call and every rung, given the primary's own.
    #[inline]
    #[must_use]
    pub fn total_given(&self, primary: Duration) -> Duration {
        self.total.map_or_else(|| primary.saturating_add(primary), Limit::or_max)
    }

    pub(super) fn validate(&self) -> Checked {
        self.total.map_or(Ok(()), |total| require_timeout("fallback.total", total))
    }
}
