//! The `bulkhead` table.

use super::Limit;
use super::described;
use super::error::{Checked, require_count};

described! {
    /// How many calls may be in flight, and how many may wait.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    #[non_exhaustive]
    pub struct BulkheadSettings {
        /// The most calls in flight, each until its response body ends. When it is not set, the
        /// limit is on calls that await a response head. It starts at 1024, and follows the traffic
        /// up to 32,768 for as long as calls are answered.
        ///
        /// An operation with its own limit counts against its dependency's too. An unlimited
        /// operation counts against neither.
        pub limit: Option<Limit<u32>>,
        /// The most calls waiting for a slot, or for a turn under `pace`. With 0, a call that would
        /// have to wait is refused at once.
        pub queue: u32,
        /// Tightens the limit when queueing makes calls miss their deadlines, and lets go
        /// afterwards.
        pub adaptive: bool,
        /// Which calls get a slot first and are refused last: `critical`, then `normal`, then
        /// `sheddable`.
        pub priority: Priority,
    }
}

/// Which calls a bulkhead favours when it cannot take them all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Priority {
    /// Served last, and turned away first.
    Sheddable,
    /// Between the two.
    #[default]
    Normal,
    /// Served first, and turned away last.
    Critical,
}

impl Default for BulkheadSettings {
    fn default() -> Self {
        Self { limit: None, queue: 100_000, adaptive: true, priority: Priority::Normal }
    }
}

impl BulkheadSettings {
    pub(super) fn validate(&self) -> Checked {
        let slots = self.limit.and_then(Limit::get);
        slots.map_or(Ok(()), |slots| require_count("bulkhead.limit", slots, 1..=10_000_000))?;
        require_count("bulkhead.queue", self.queue, 0..=10_000_000)
    }
}
