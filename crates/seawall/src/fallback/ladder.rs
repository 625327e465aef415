//! The fallbacks of one call, in order.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::Rung;
use crate::protocol::Protocol;

/// Fallbacks that are tried in order, until one answers.
///
/// If none may be tried, the caller gets the primary's own response or error. If some are tried
/// and all fail, it gets one error that [lists them](crate::Error::rungs).
#[must_use]
pub struct Ladder<P: Protocol<Req>, Req> {
    pub(super) rungs: Arc<Vec<Rung<P, Req>>>,
}

impl<P: Protocol<Req>, Req> Ladder<P, Req> {
    /// A ladder with no rungs.
    pub fn new() -> Self {
        Self { rungs: Arc::default() }
    }

    /// Adds a rung below the others.
    pub fn rung(mut self, rung: Rung<P, Req>) -> Self {
        Arc::make_mut(&mut self.rungs).push(rung);
        self
    }

    /// The time reserved by the rungs from `index` down.
    #[inline]
    pub(super) fn reserved_from(&self, index: usize) -> Duration {
        self.rungs
            .iter()
            .skip(index)
            .map(|rung| rung.reserve)
            .fold(Duration::ZERO, Duration::saturating_add)
    }
}

impl<P: Protocol<Req>, Req> From<Rung<P, Req>> for Ladder<P, Req> {
    fn from(rung: Rung<P, Req>) -> Self {
        Self::new().rung(rung)
    }
}

impl<P: Protocol<Req>, Req> Default for Ladder<P, Req> {
    fn default() -> Self {
        Self::new()
    }
}

impl<P: Protocol<Req>, Req> Clone for Ladder<P, Req> {
    #[inline]
    fn clone(&self) -> Self {
        Self { rungs: self.rungs.clone() }
    }
}

impl<P: Protocol<Req>, Req> fmt::Debug for Ladder<P, Req> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.rungs.iter()).finish()
    }
}
