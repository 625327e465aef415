//! The `hedge` table.

use std::time::Duration;

use super::described;
use super::error::{Checked, require};

described! {
    /// When a slow read is sent a second time, to take whichever answer comes first.
    #[derive(Clone, Copy, Debug, PartialEq)]
    #[non_exhaustive]
    pub struct HedgeSettings {
        /// Sends a slow read a second time, and takes whichever answer comes first.
        pub enabled: bool,
        /// The share of calls that are answered before a hedge is sent. The delay is learned from
        /// it.
        pub quantile: f64,
        /// A fixed delay before the hedge, in place of a learned one.
        pub delay: Option<Duration>,
    }
}

impl Default for HedgeSettings {
    fn default() -> Self {
        Self { enabled: false, quantile: 0.975, delay: None }
    }
}

impl HedgeSettings {
    pub(super) fn validate(&self) -> Checked {
        require(
            (0.5..1.0).contains(&self.quantile),
            "hedge.quantile",
            "must be at least 0.5 and below 1 (0.95 is the 95th percentile)",
        )?;
        require(self.delay != Some(Duration::ZERO), "hedge.delay", "must be above zero")
    }
}
