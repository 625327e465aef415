//! The `circuit` table.

use std::time::Duration;

use super::described;
use super::error::{Checked, require, require_count, require_share};

described! {
    /// When a circuit breaker opens, and how it closes again.
    ///
    /// With no rule set, it opens on a run of failures too long to be chance at the key's recent
    /// failure rate: 10 for a healthy key. Setting any of `consecutive_failures`, `failure_rate`
    /// and `slow_call_rate` replaces that, and whichever is met first opens it.
    #[derive(Clone, Copy, Debug, PartialEq)]
    #[non_exhaustive]
    pub struct CircuitSettings {
        /// Opens after this many failures in a row.
        pub consecutive_failures: Option<u32>,
        /// Opens when this share of the window has failed.
        pub failure_rate: Option<f64>,
        /// Opens when this share of the window was slow.
        pub slow_call_rate: Option<f64>,
        /// The time to the response head from which a call is slow.
        pub slow_call: Option<Duration>,
        /// The recent calls that rates are taken over: a duration or a number of calls.
        pub window: Window,
        /// The fewest calls in the window for a rate to count.
        pub min_calls: u32,
        /// A fixed wait before probing. Without it, probes start after 50 ms and thin out to one a
        /// second.
        pub open_for: Option<Duration>,
        /// The most probes awaiting an answer.
        pub probes: u32,
        /// The number of successful probes that close the circuit.
        pub successes: u32,
    }
}

/// The calls that a rate is taken over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Window {
    /// The latest so many.
    Calls(u32),
    /// Those that ended within this time.
    Time(Duration),
}

impl Default for CircuitSettings {
    fn default() -> Self {
        Self {
            consecutive_failures: None,
            failure_rate: None,
            slow_call_rate: None,
            slow_call: None,
            window: Window::Time(Duration::from_secs(30)),
            min_calls: 20,
            open_for: None,
            probes: 8,
            successes: 1,
        }
    }
}

impl CircuitSettings {
    /// Whether a rate is set, so that every call must be counted.
    #[inline]
    #[must_use]
    pub fn has_window(&self) -> bool {
        self.failure_rate.is_some() || self.slow_call_rate.is_some()
    }

    /// Whether a rule or a fixed wait is set. Such a circuit does just what it says, and holds no calls.
    #[must_use]
    pub fn has_own_rule(&self) -> bool {
        self.has_window() || self.consecutive_failures.is_some() || self.open_for.is_some()
    }

    pub(crate) fn is_slow(&self, latency: Duration) -> bool {
        self.slow_call.is_some_and(|slow| latency >= slow)
    }

    pub(super) fn validate(&self) -> Checked {
        if let Some(failures) = self.consecutive_failures {
            require_count("circuit.consecutive_failures", failures, 1..=1_000_000)?;
        }
        self.failure_rate.map_or(Ok(()), |rate| require_share("circuit.failure_rate", rate))?;
        self.slow_call_rate.map_or(Ok(()), |rate| require_share("circuit.slow_call_rate", rate))?;
        require(
            self.slow_call.is_some() == self.slow_call_rate.is_some(),
            "circuit.slow_call",
            "and `circuit.slow_call_rate` work only together; set both or neither",
        )?;
        for (field, duration) in
            [("circuit.slow_call", self.slow_call), ("circuit.open_for", self.open_for)]
        {
            require(duration != Some(Duration::ZERO), field, "must be above zero")?;
        }
        let most_calls = match self.window {
            Window::Calls(calls) => {
                require_count("circuit.window", calls, 1..=10_000).map(|()| calls)
            }
            Window::Time(span) => {
                require(!span.is_zero(), "circuit.window", "must be above zero").map(|()| 1_000_000)
            }
        }?;
        require_count("circuit.min_calls", self.min_calls, 1..=most_calls)?;
        require_count("circuit.probes", self.probes, 1..=1_000)?;
        require_count("circuit.successes", self.successes, 1..=1_000)
    }
}
