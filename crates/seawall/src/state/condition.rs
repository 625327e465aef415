//! Sums up a dependency's circuits as one condition, for the readiness probe.

use std::time::Duration;

use seawall_core::Time;

use super::key_state::Watcher;
use super::{Dependency, KeyState};
use crate::clock;

/// How long a circuit must have been open before it counts against readiness.
const DOWN_AFTER: Duration = Duration::from_secs(10);

/// How long a failure or a call counts as recent. A replica that is not ready gets no traffic, and
/// so learns nothing new. It has to become ready again by itself once its knowledge is this old.
const RECENT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Condition {
    Working,
    /// Some circuit is open.
    Impaired,
    /// Every circuit in use has been refusing calls for a while.
    Down,
}

/// The facts about one key's circuit that the condition is computed from.
struct Reading {
    is_open: bool,
    /// It has been open for [`DOWN_AFTER`], and there is no reason yet to expect a call to pass.
    is_refusing: bool,
    has_failed_recently: bool,
    is_in_use: bool,
}

impl Dependency {
    pub(crate) fn condition(&self) -> Condition {
        let now = clock::now();
        let keys: Vec<_> = self.0.states().iter().map(|state| Reading::of(state, now)).collect();
        if !keys.iter().any(|key| key.is_open) {
            return Condition::Working;
        }
        // Keys that are not in use may well work, so they are left out only while there is traffic.
        let is_refusing_traffic =
            keys.iter().any(|key| key.is_refusing && (key.is_in_use || key.has_failed_recently));
        let mut counted = keys.iter().filter(|key| key.is_in_use || !is_refusing_traffic);
        if counted.all(|key| key.is_refusing) { Condition::Down } else { Condition::Impaired }
    }
}

impl Reading {
    fn of(state: &KeyState, now: Time) -> Self {
        let outage = state.shared.circuit.outage();
        let failed_within = |span| outage.is_some_and(|outage| now.since(outage.confirmed) < span);
        // With `open_for`, the circuit refuses for that long with no further failure to show.
        let refuses_for = state.settings().circuit.open_for.unwrap_or_default().max(RECENT);
        Self {
            is_open: outage.is_some(),
            is_refusing: outage.is_some_and(|outage| now.since(outage.since) >= DOWN_AFTER)
                && failed_within(refuses_for),
            has_failed_recently: failed_within(RECENT),
            is_in_use: is_in_use(state, now),
        }
    }
}

/// Calls only set a flag, which is cheap. It is turned into a time here, whenever a probe looks.
fn is_in_use(state: &KeyState, now: Time) -> bool {
    let mut last_use = state.shared.circuit.last_known_use.lock();
    if state.was_touched(Watcher::Readiness) {
        *last_use = now;
    }
    now.since(*last_use) < RECENT
}
