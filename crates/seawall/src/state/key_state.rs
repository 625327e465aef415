//! Everything that the calls under one key share.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::time::Duration;

use parking_lot::Mutex;
use seawall_core::adaptive::Standing;
use seawall_core::budget::Budget;
use seawall_core::hedge::Quantile;
use seawall_core::settings::BulkheadSettings;

use super::OwnedKey;
use super::existence::SharedExistence;
use super::host::Host;
use super::shared_circuit::SharedCircuit;
use super::slots::SlotLimit;
use super::{Common, Names, Quota};
use crate::Settings;
use crate::event::{Event, EventKind};
use crate::policy::{Effective, Rules};

/// The readers of a key's "recently used" flag. Each has its own bit, so that one of them clearing
/// it does not hide a use from the other.
#[derive(Clone, Copy, Debug)]
pub(super) enum Watcher {
    Eviction = 0b01,
    Readiness = 0b10,
}

const ALL_WATCHERS: u8 = 0b11;

/// One key's settings and state, found with a single lookup.
///
/// It is immutable. New settings make a new `KeyState` around the same [`SharedState`], while calls
/// in flight finish under the old one.
#[derive(Debug)]
pub struct KeyState {
    pub(crate) effective: Arc<Effective>,
    /// The concurrency limits that a call must pass: the operation's own, and then the
    /// dependency's.
    pub(super) limits: [Option<SlotLimit>; 2],
    pub(crate) quota: Option<Arc<Quota>>,
    pub(super) shared: SharedState,
    /// It is locked only under the lock of the origin's adaptive limit.
    pub(super) standing: Mutex<Standing>,
    /// The number of its dependency's table, which tells it from another dependency's in the
    /// thread's cache.
    pub(super) table: usize,
    /// It has been replaced or evicted, or its table is gone, so no thread may reuse it from its
    /// cache.
    is_retired: AtomicBool,
    adapts: bool,
    touched: AtomicU8,
}

/// The part of a key state that outlives a change of settings.
#[derive(Clone, Debug)]
pub(super) struct SharedState {
    pub(super) key: OwnedKey,
    pub(super) names: Arc<Names>,
    pub(super) host: Arc<Host>,
    /// This is `false` for the state that keys beyond `max_keys` share, because one of them failing
    /// must not open the circuit for the others.
    pub(super) has_circuit: bool,
    pub(super) circuit: Arc<SharedCircuit>,
    pub(super) existence: Arc<SharedExistence>,
    pub(super) common: Arc<Common>,
}

impl KeyState {
    pub(super) fn new(shared: SharedState, rules: &Rules) -> Self {
        let key = &shared.key.0;
        let effective = rules.effective(key.operation.as_deref()).clone();
        let (own, whole) = (&effective.settings, &rules.whole.settings);
        let operation = key.operation.as_deref().map(|name| rules.declared_name(name));
        let cap = shared.common.limit_cap.load(Relaxed);
        let capped = |mut bulkhead: BulkheadSettings| {
            if cap != u32::MAX && bulkhead.limit == whole.bulkhead.limit {
                bulkhead.limit = Some(bulkhead.limit.map_or(cap.into(), |set| set.min(cap.into())));
            }
            bulkhead
        };
        let limits = shared.host.limits(operation, &capped(own.bulkhead), &capped(whole.bulkhead));
        Self {
            adapts: own.bulkhead.adaptive && whole.bulkhead.adaptive && limits[1].is_some(),
            limits,
            standing: Mutex::default(),
            table: shared.common.number,
            is_retired: AtomicBool::new(!shared.has_circuit),
            quota: shared.host.quota(key, &own.pace, &whole.pace),
            effective,
            shared,
            touched: AtomicU8::new(Watcher::Readiness as u8),
        }
    }

    /// Makes a copy that has the new settings and shares this one's circuit, slots and budget.
    pub(super) fn renewed(&self, rules: &Rules) -> Self {
        Self { touched: self.touched.load(Relaxed).into(), ..Self::new(self.shared.clone(), rules) }
    }

    pub(super) fn retire(&self) {
        self.is_retired.store(true, Relaxed);
    }

    #[inline]
    pub(super) fn is_current(&self) -> bool {
        !self.is_retired.load(Relaxed)
    }

    #[inline]
    pub(super) fn touch(&self) {
        // Writing only when it changes spares a busy key's cache line from bouncing between cores.
        if self.touched.load(Relaxed) != ALL_WATCHERS {
            self.touched.store(ALL_WATCHERS, Relaxed);
        }
    }

    pub(super) fn was_touched(&self, watcher: Watcher) -> bool {
        self.touched.fetch_and(!(watcher as u8), Relaxed) & watcher as u8 != 0
    }

    #[inline]
    pub(crate) fn settings(&self) -> &Settings {
        &self.effective.settings
    }

    /// Whether its calls are under the origin's adaptive limit.
    #[inline]
    pub(crate) fn adapts(&self) -> bool {
        self.adapts
    }

    #[inline]
    pub(crate) fn budget(&self) -> &Budget {
        &self.shared.host.budget
    }

    pub(crate) fn hedge_delay(&self) -> &Quantile {
        &self.shared.circuit.hedge_delay
    }

    pub(crate) fn usual_latency(&self) -> Option<Duration> {
        self.shared.circuit.usual.get()
    }

    pub(crate) fn well_past_usual(&self) -> Option<Duration> {
        self.shared.circuit.usual.well_past()
    }

    /// Whether nothing suggests that the dependency is in trouble.
    pub(crate) fn is_calm(&self) -> bool {
        self.shared.circuit.is_calm() && !self.is_congested()
    }

    /// Whether calls are queueing, here or at the dependency.
    pub(crate) fn is_congested(&self) -> bool {
        let host = &self.shared.host;
        host.adaptive_limit.is_concerned() || host.limiter.queued() > 0
    }

    #[inline]
    pub(crate) fn common(&self) -> &Common {
        &self.shared.common
    }

    pub(crate) fn partition(&self) -> Option<&str> {
        self.shared.key.0.partition.as_deref()
    }

    pub(crate) fn names(&self) -> &Arc<Names> {
        &self.shared.names
    }

    pub(crate) fn emit(&self, kind: EventKind<'_>) {
        let Names { dependency, origin, operation, .. } = &**self.names();
        self.common().reporter.emit(&Event {
            dependency: dependency.as_deref(),
            origin: origin.as_deref(),
            operation: operation.as_deref().filter(|_| !self.is_doubted()),
            kind,
        });
    }
}
