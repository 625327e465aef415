//! What the layers did, and why.

mod log;
mod observers;

use std::time::Duration;

use seawall_core::circuit::State;
use seawall_core::retry::Stop;

pub use self::observers::Observer;
pub(crate) use self::observers::{Observers, Reporter};
use crate::{ErrorKind, TimeLimit};

/// Something that a layer did. It carries names, kinds and numbers, and nothing from the request.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Event<'a> {
    /// The dependency, or `server`. A layer that stands alone has none.
    pub dependency: Option<&'a str>,
    /// The scheme, host and port that were called.
    pub origin: Option<&'a str>,
    /// The operation, if it has a name.
    pub operation: Option<&'a str>,
    /// What happened.
    pub kind: EventKind<'a>,
}

/// What happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind<'a> {
    /// An attempt failed, and another will follow.
    #[non_exhaustive]
    Retry {
        /// The attempts made so far.
        attempts: u32,
        /// The wait before the next.
        wait: Duration,
        /// How the attempt failed.
        reason: ErrorKind,
    },
    /// A call has begun to wait for an outage to pass.
    #[non_exhaustive]
    Waiting {
        /// What would otherwise have stopped it: the open circuit, or the empty retry budget.
        reason: Stop,
    },
    /// A slow read is being sent a second time.
    Hedge,
    /// A call failed, and is not tried again.
    #[non_exhaustive]
    GaveUp {
        /// The attempts made.
        attempts: u32,
        /// Why there are no more.
        stop: Stop,
        /// How the call failed.
        reason: ErrorKind,
    },
    /// A request was turned away unsent.
    #[non_exhaustive]
    Refused {
        /// What turned it away.
        reason: ErrorKind,
    },
    /// A request would have been turned away or held back, but for `observe_only`.
    #[non_exhaustive]
    WouldRefuse {
        /// The refusal that it would have got.
        reason: ErrorKind,
    },
    /// An adaptive bulkhead has begun to limit concurrency, or has stopped.
    #[non_exhaustive]
    Adapted {
        /// The limit that it starts from, or `None` if it has stopped.
        limit: Option<u32>,
    },
    /// Time ran out.
    #[non_exhaustive]
    TimedOut {
        /// The limit that ran out.
        limit: TimeLimit,
    },
    /// A circuit changed state.
    #[non_exhaustive]
    Circuit {
        /// The state before.
        from: State,
        /// The state after.
        to: State,
        /// Counts this circuit's changes from 1, since threads may report them out of order.
        sequence: u64,
    },
    /// A fallback answered.
    #[non_exhaustive]
    Fallback {
        /// The name of its rung.
        rung: &'a str,
        /// How the primary call failed.
        reason: ErrorKind,
    },
    /// There was no room for a new key, so the call shares a limit and has no circuit.
    KeysExhausted,
    /// No stale copy was kept, because nothing showed that the request carried no credentials.
    StaleUnwitnessed,
    /// A call through a standard stack has its response head or its error. It is not logged.
    #[non_exhaustive]
    Finished {
        /// How many times it was sent.
        attempts: u32,
        /// How long it took.
        latency: Duration,
        /// How it failed, if it did.
        failure: Option<ErrorKind>,
        /// A fallback answered.
        is_degraded: bool,
    },
    /// The dependency is not in the policy file, so its name may be a typo.
    UnknownDependency,
    /// A new policy is in force.
    PolicyLoaded,
    /// A policy file cannot be used, and the last good policy stays in force.
    #[non_exhaustive]
    PolicyRejected {
        /// The file, the key and what is wrong.
        problem: &'a str,
    },
    /// A shutdown has ended.
    #[non_exhaustive]
    Drained {
        /// The calls that had not finished.
        cut_off: usize,
    },
}
