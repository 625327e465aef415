//! Everything that the calls under one key share.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use seawall_core::budget::Budget;
use seawall_core::limiter::Limiter;
use seawall_core::settings::{BulkheadSettings, Limit};

use super::Names;
use super::key::OwnedKey;
use super::shared_circuit::SharedCircuit;
use super::slots::Gate;
use crate::Settings;
use crate::event::{Event, EventKind, Reporter};
use crate::policy::{Effective, Rules};

/// One key's settings and state, found with a single lookup.
///
/// It never changes. New settings make a new lane around the same [`Lasting`] state, while calls
/// in flight finish under the old one.
#[derive(Debug)]
pub struct Lane {
    pub(crate) effective: Arc<Effective>,
    /// The operation's own limit, then the dependency's.
    pub(super) gates: [Option<Gate>; 2],
    pub(super) lasting: Lasting,
    /// A call has used it since the table last looked.
    pub(super) touched: AtomicBool,
}

/// The part of a lane that outlives a change of settings.
#[derive(Clone, Debug)]
pub(super) struct Lasting {
    pub(super) key: OwnedKey,
    pub(super) names: Arc<Names>,
    pub(super) host: Arc<Host>,
    /// Keys that found no room share a lane, and must not open each other's circuit.
    pub(super) has_circuit: bool,
    pub(super) circuit: Arc<SharedCircuit>,
    pub(super) reporter: Arc<Reporter>,
}

/// What all the operations at one origin share.
#[derive(Debug)]
pub(super) struct Host {
    pub(super) budget: Budget,
    pub(super) limiter: Arc<Limiter>,
    /// One for each declared operation that has had a limit of its own.
    operations: Mutex<HashMap<String, Arc<Limiter>>>,
}

impl Lane {
    pub(super) fn new(lasting: Lasting, rules: &Rules) -> Self {
        let operation = lasting.key.0.operation.as_deref();
        let effective = rules.effective(operation).clone();
        let (own, shared) = (&effective.settings.bulkhead, &rules.whole.settings.bulkhead);
        let gates = lasting.host.gates(operation, own, shared);
        Self { effective, gates, lasting, touched: AtomicBool::new(false) }
    }

    #[inline]
    pub(crate) fn settings(&self) -> &Settings {
        &self.effective.settings
    }

    #[inline]
    pub(crate) fn budget(&self) -> &Budget {
        &self.lasting.host.budget
    }

    pub(crate) fn names(&self) -> &Arc<Names> {
        &self.lasting.names
    }

    pub(crate) fn emit(&self, kind: EventKind<'_>) {
        let Names { dependency, origin, operation } = &**self.names();
        self.lasting.reporter.emit(&Event {
            dependency: dependency.as_deref(),
            origin: origin.as_deref(),
            operation: operation.as_deref(),
            kind,
        });
    }
}

impl Host {
    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            budget: Budget::new(&settings.retry.budget.get().unwrap_or_default()),
            limiter: Arc::new(Limiter::new(u32::MAX)),
            operations: Mutex::default(),
        }
    }

    fn gates(
        &self,
        operation: Option<&str>,
        own: &BulkheadSettings,
        shared: &BulkheadSettings,
    ) -> [Option<Gate>; 2] {
        let shared_gate = Gate::new(&self.limiter, shared, own.queue);
        let Some(operation) = operation else { return [None, shared_gate] };
        let mut operations = self.operations.lock();
        if own.limit == shared.limit {
            // Anyone still queued for a limit that has been lifted goes on to the shared one.
            operations.get(operation).inspect(|limiter| limiter.resize(u32::MAX));
            return [None, shared_gate];
        }
        let limiter =
            operations.entry(operation.to_owned()).or_insert_with(|| Arc::new(Limiter::new(0)));
        [
            Gate::new(limiter, own, own.queue),
            shared_gate.filter(|_| own.limit != Some(Limit::Unlimited)),
        ]
    }
}
