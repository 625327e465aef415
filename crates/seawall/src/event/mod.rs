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
    Retry {
        /// The attempts made so far.
        attempts: u32,
        /// The wait before the next.
        wait: Duration,
        /// How the attempt failed.
        reason: ErrorKind,
    },
    /// A call failed, and is not tried again.
    GaveUp {
        /// The attempts made.
        attempts: u32,
        /// Why there are no more.
        stop: Stop,
        /// How the call failed.
        reason: ErrorKind,
    },
    /// A request was turned away unsent.
    Refused {
        /// What turned it away.
        reason: ErrorKind,
    },
    /// Time ran out.
    TimedOut {
        /// The limit that ran out.
        limit: TimeLimit,
    },
    /// A circuit changed state.
    Circuit {
        /// The state before.
        from: State,
        /// The state after.
        to: State,
        /// Counts this circuit's changes from 1, since threads may report them out of order.
        sequence: u64,
    },
    /// A fallback answered.
    Fallback {
        /// The name of its rung.
        rung: &'a str,
        /// How the primary call failed.
        reason: ErrorKind,
    },
    /// There was no room for a new key, so the call shares a limit and has no circuit.
    KeysExhausted,
}
