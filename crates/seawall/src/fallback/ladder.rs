//! The fallbacks of one call, in order.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Rung;
use super::rung::Source;
use crate::protocol::Protocol;

/// A fallback chain: each fallback, called a [`Rung`], is tried in order until one answers.
///
/// If none may be tried, the caller gets the primary's own response or error. If some are tried
/// and all fail, it gets one error that [lists them](crate::Error::rungs).
#[doc(alias = "fallback chain")]
#[must_use]
pub struct Ladder<P: Protocol<Req>, Req>(pub(super) Arc<Parts<P, Req>>);

/// The rungs, and what every call must know of them before it starts.
pub(super) struct Parts<P: Protocol<Req>, Req> {
    pub(super) rungs: Vec<Rung<P, Req>>,
    pub(super) has_reserves: bool,
    pub(super) needs_request: bool,
    pub(super) has_cache: bool,
    rotations: Vec<Arc<Rotation>>,
}

/// Neighbouring rungs that take turns at being tried first.
struct Rotation {
    first: usize,
    /// Each rung's weight, and the credit that it has built up.
    members: Mutex<Vec<(i64, i64)>>,
}

impl<P: Protocol<Req>, Req> Ladder<P, Req> {
    /// A ladder with no rungs.
    pub fn new() -> Self {
        Self::of(Vec::new(), Vec::new())
    }

    /// Adds a rung below the others.
    pub fn rung(self, rung: Rung<P, Req>) -> Self {
        Self::of([&self.0.rungs[..], &[rung]].concat(), self.0.rotations.clone())
    }

    /// Adds rungs that take turns at being tried first, each as often as its weight says. The
    /// others follow if it fails, and one with a weight of 0 is only ever such a follower.
    pub fn rotation(self, weighted: impl IntoIterator<Item = (u32, Rung<P, Req>)>) -> Self {
        let (mut rungs, mut rotations) = (self.0.rungs.clone(), self.0.rotations.clone());
        let (members, added): (Vec<_>, Vec<_>) =
            weighted.into_iter().map(|(weight, rung)| ((i64::from(weight), 0), rung)).unzip();
        rotations.push(Arc::new(Rotation { first: rungs.len(), members: Mutex::new(members) }));
        rungs.extend(added);
        Self::of(rungs, rotations)
    }

    fn of(rungs: Vec<Rung<P, Req>>, rotations: Vec<Arc<Rotation>>) -> Self {
        Self(Arc::new(Parts {
            has_reserves: rungs.iter().any(|rung| !rung.reserve.is_zero()),
            needs_request: rungs
                .iter()
                .any(|rung| !matches!(rung.source, Source::Value(_) | Source::Stale(_))),
            has_cache: rungs.iter().any(|rung| matches!(rung.source, Source::Stale(_))),
            rungs,
            rotations,
        }))
    }

    /// The rungs in the order that the next call tries them.
    pub(super) fn order(&self) -> Vec<usize> {
        let mut order: Vec<_> = (0..self.0.rungs.len()).collect();
        for rotation in &self.0.rotations {
            if let Some(leader) = rotation.next_leader() {
                order[rotation.first..=rotation.first + leader].rotate_right(1);
            }
        }
        order
    }
}

impl Rotation {
    /// This is smooth weighted round-robin. Each member gains its weight in credit, and the one
    /// with the most goes first and pays the sum of the weights, which spreads the turns evenly.
    fn next_leader(&self) -> Option<usize> {
        let mut members = self.members.lock();
        members.iter_mut().for_each(|(weight, credit)| *credit += *weight);
        let leader = (0..members.len()).rev().max_by_key(|&index| members[index].1)?;
        members[leader].1 -= members.iter().map(|(weight, _)| weight).sum::<i64>();
        Some(leader)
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
        Self(self.0.clone())
    }
}

impl<P: Protocol<Req>, Req> fmt::Debug for Ladder<P, Req> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(&self.0.rungs).finish()
    }
}
