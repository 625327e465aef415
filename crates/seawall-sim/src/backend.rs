//! The description of a simulated dependency: its latency, its capacity and what goes wrong.

use std::sync::Arc;

use rand::rngs::SmallRng;

use crate::latency::Latency;

/// How long an error takes, unless a scenario says otherwise.
pub(crate) const ERROR_LATENCY: f64 = 0.005;

/// How a dependency behaves.
#[derive(Clone)]
pub(crate) struct Backend {
    pub(crate) latency: Latency,
    /// A slow call is as slow on every attempt, as a heavy query is, so repeating it gains nothing.
    pub(crate) is_latency_inherent: bool,
    /// The latency of a cheap call, which needs no worker.
    pub(crate) cheap_latency: f64,
    pub(crate) error_latency: f64,
    /// How long a response body takes after its head, if it is a stream.
    pub(crate) stream: Option<f64>,
    pub(crate) capacity: Capacity,
    pub(crate) trouble: Trouble,
    pub(crate) failure: Failure,
}

/// How much work a dependency can take.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Capacity {
    Unlimited,
    /// Workers behind an unbounded queue, who finish a job even if its caller has left.
    Pool {
        workers: u32,
    },
    /// The same with no queue. It answers 503 when every worker is busy.
    NoQueue {
        workers: u32,
    },
    /// So many calls in each second, and then 429, with or without `Retry-After`.
    Quota {
        calls: u32,
        has_hint: bool,
    },
}

/// Which requests fail. Trouble begins at time 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Trouble {
    None,
    /// Each request fails with this chance.
    Errors {
        share: f64,
        until: f64,
    },
    /// Every request fails.
    Outage {
        until: f64,
    },
    /// Every request fails for the first `down` seconds of each `period`.
    Flapping {
        down: f64,
        period: f64,
    },
    /// The calls that the traffic has marked as bad fail on every attempt.
    BadCalls {
        from: f64,
    },
    /// Every request that is in flight at time 0 is reset.
    MassReset,
    /// Work takes so many times as long.
    Slowdown {
        factor: f64,
        until: f64,
    },
    /// It is down for `down` seconds. Then it takes `rate` calls a second, which doubles every
    /// `doubling` seconds, and any more than that crash it again.
    ColdRestart {
        down: f64,
        rate: f64,
        doubling: f64,
    },
    /// Some writes are refused, and some are applied with no answer.
    LossyWrites,
}

/// What a request that fails gets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Failure {
    Status(u16),
    /// No answer, ever.
    Hang,
    /// No connection, which proves that nothing was sent.
    Refused,
    Reset,
    /// A 200 whose body is cut off.
    BrokenBody,
}

impl Backend {
    /// A dependency that takes any number of calls at once, and never fails.
    pub(crate) fn healthy(
        latency: impl Fn(f64, &mut SmallRng) -> f64 + Send + Sync + 'static,
    ) -> Self {
        Self {
            latency: Arc::new(latency),
            is_latency_inherent: false,
            cheap_latency: 0.002,
            error_latency: ERROR_LATENCY,
            stream: None,
            capacity: Capacity::Unlimited,
            trouble: Trouble::None,
            failure: Failure::Status(503),
        }
    }

    pub(crate) fn capacity(self, capacity: Capacity) -> Self {
        Self { capacity, ..self }
    }

    pub(crate) fn trouble(self, trouble: Trouble) -> Self {
        Self { trouble, ..self }
    }

    pub(crate) fn failure(self, failure: Failure) -> Self {
        Self { failure, ..self }
    }
}
