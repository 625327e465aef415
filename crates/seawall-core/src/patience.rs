//! How long a call may wait for a failing dependency to recover.

use std::time::Duration;

use crate::Time;
use crate::settings::RetrySettings;
use crate::time::scale;

/// The longest window of a call that is made while serving another.
const HANDLER_WINDOW: Duration = Duration::from_secs(1);

/// The share of its remaining time that a call may spend waiting. The rest is for the answer.
const WAITING_SHARE: f64 = 0.85;

/// What else depends on a call, in order of how little it can wait.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Situation {
    /// Only its own caller waits for it.
    #[default]
    Alone,
    /// It is made by a server's handler, which holds one of that server's slots meanwhile.
    Handler,
    /// A fallback can answer in its place.
    Fallback,
}

/// The time in which a call that has met trouble may wait for it to pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Patience {
    /// When the call first failed or found the circuit open.
    pub since: Time,
    /// When it stops waiting.
    pub until: Time,
    /// `retry.window`, as it applies in the call's situation.
    pub window: Duration,
    /// Whether the call is made by a handler.
    pub in_handler: bool,
    /// The latest that it could wait and still leave time for an answer.
    latest: Time,
}

impl Patience {
    /// The patience of a call that met trouble at `since`. `None` if it must not wait at all.
    #[must_use]
    pub fn new(
        settings: &RetrySettings,
        situation: Situation,
        since: Time,
        deadline: Time,
    ) -> Option<Self> {
        let window = match situation {
            Situation::Alone => settings.window,
            Situation::Handler => settings.window.min(HANDLER_WINDOW),
            Situation::Fallback => Duration::ZERO,
        };
        let latest = since + scale(since.until(deadline), WAITING_SHARE);
        (!window.is_zero()).then_some(Self {
            since,
            until: latest.min(since + window),
            window,
            in_handler: situation == Situation::Handler,
            latest,
        })
    }

    /// The same patience with so many windows to wait in, as far as the deadline allows.
    #[must_use]
    pub fn times(self, windows: f64) -> Self {
        Self { until: self.latest.min(self.since + scale(self.window, windows)), ..self }
    }

    /// Whether trouble that began at `began` was less than a window old when the call met it.
    #[must_use]
    pub fn is_recent(&self, began: Time) -> bool {
        self.since.since(began) < self.window
    }
}
