//! The `bulkhead` table.

use super::Limit;
use super::error::{Checked, require_count};

/// How many calls may be in flight, and how many may wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BulkheadSettings {
    /// The most calls in flight, each until its response body ends. When it is not set, 1024
    /// calls may await a response head and bodies are not counted.
    ///
    /// An operation with its own limit counts against its dependency's too. An unlimited
    /// operation counts against neither.
    pub limit: Option<Limit<u32>>,
    /// The most calls waiting for a slot. With 0, a call that finds none is refused at once.
    pub queue: u32,
}

impl Default for BulkheadSettings {
    fn default() -> Self {
        Self { limit: None, queue: 100_000 }
    }
}

impl BulkheadSettings {
    /// The number of slots, if there is a limit.
    #[must_use]
    pub fn slots(&self) -> Option<u32> {
        self.limit.map_or(Some(1024), Limit::get)
    }

    pub(super) fn validate(&self) -> Checked {
        self.slots()
            .map_or(Ok(()), |slots| require_count("bulkhead.limit", slots, 1..=10_000_000))?;
        require_count("bulkhead.queue", self.queue, 0..=10_000_000)
    }
}
