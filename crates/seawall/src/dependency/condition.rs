//! What a dependency's circuits say of it as a whole.

use std::time::Duration;

use seawall_core::Time;

use super::lane::Watcher;
use super::{Dependency, Lane};
use crate::clock;

/// How long circuits must have been open for a dependency to be down. It is also how long a
/// failure or a use counts as recent, so a replica that gets no traffic becomes ready again.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Condition {
    Working,
    /// Some circuit is open.
    Impaired,
    /// Every circuit in use has been open for a while, and has failed lately.
    Down,
}

impl Dependency {
    pub(crate) fn condition(&self) -> Condition {
        let now = clock::now();
        let (mut any_open, mut any_down, mut any_hope) = (false, false, false);
        for lane in self.0.lanes() {
            let (outage, is_in_use) = (lane.lasting.circuit.outage(), is_in_use(&lane, now));
            let is_down = outage.is_some_and(|outage| {
                now.since(outage.since) >= PATIENCE && now.since(outage.confirmed) < PATIENCE
            });
            any_open |= outage.is_some();
            any_down |= is_down;
            any_hope |= is_in_use && !is_down;
        }
        match (any_open, any_down && !any_hope) {
            (_, true) => Condition::Down,
            (true, _) => Condition::Impaired,
            _ => Condition::Working,
        }
    }
}

fn is_in_use(lane: &Lane, now: Time) -> bool {
    let mut last_use = lane.lasting.circuit.last_known_use.lock();
    if lane.was_touched(Watcher::Readiness) {
        *last_use = now;
    }
    now.since(*last_use) < PATIENCE
}
