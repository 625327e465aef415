//! A named dependency, and the state that it owns.

mod adaptive_limit;
mod channel;
mod condition;
mod existence;
mod host;
mod key_ref;
mod key_state;
mod permits;
mod shared_circuit;
mod shared_outlook;
mod slots;
mod status;
mod table;
mod waiting;

use std::any::Any;
use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::sync::{Arc, OnceLock, Weak};

pub(crate) use self::channel::{Channel, Channels};
pub(crate) use self::condition::Condition;
pub(crate) use self::host::Quota;
pub(crate) use self::key_ref::KeyRef;
pub(crate) use self::key_state::KeyState;
pub(crate) use self::permits::Permits;
pub use self::status::KeyStatus;
use self::table::Table;
pub(crate) use self::waiting::Seat;
use crate::Settings;
use crate::event::{Observers, Reporter};
use crate::lifecycle::Lifecycle;
use crate::policy::Rules;
use crate::request::{Existence, Key, Names, Origin, OwnedKey, Target};

/// What all of a dependency's key states share.
#[derive(Debug)]
pub(crate) struct Common {
    /// A number that is unique to this dependency in the process.
    number: usize,
    table: Weak<Table>,
    pub(crate) reporter: Reporter,
    pub(crate) lifecycle: Arc<Lifecycle>,
    /// The bytes that all its recordings of request bodies hold.
    pub(crate) recorded: Arc<AtomicUsize>,
    pub(crate) channels: Channels,
    /// The lowest limit of any `BulkheadLayer` that uses this dependency.
    limit_cap: AtomicU32,
    /// Its stale copies. Their type belongs to the protocol, which this module does not know.
    pub(crate) stale: OnceLock<Box<dyn Any + Send + Sync>>,
}

/// A service that you call, with its circuit breakers, concurrency limits and retry budget.
///
/// Get one from [`Seawall::dependency`](crate::Seawall::dependency). Clones share the state, and
/// so does every client made from them. Each origin that it is used to call has its own budget
/// and bulkhead, and each operation there has its own circuit.
#[derive(Clone)]
pub struct Dependency(Arc<Table>);

impl Dependency {
    pub(crate) fn new(
        name: Option<&str>,
        rules: Arc<Rules>,
        observers: Arc<Observers>,
        lifecycle: Arc<Lifecycle>,
    ) -> Self {
        static NEXT_NUMBER: AtomicUsize = AtomicUsize::new(0);
        let common = |table: &Weak<Table>| Common {
            number: NEXT_NUMBER.fetch_add(1, Relaxed),
            table: table.clone(),
            reporter: Reporter::new(observers),
            lifecycle,
            recorded: Arc::default(),
            channels: Channels::default(),
            limit_cap: AtomicU32::new(u32::MAX),
            stale: OnceLock::new(),
        };
        Self(Arc::new_cyclic(|table| Table::new(name.map(Arc::from), rules, common(table))))
    }

    /// Its name, or `None` if it belongs to a layer that was made on its own.
    #[must_use]
    pub fn name(&self) -> Option<&str> {
        self.0.name()
    }

    /// The settings in force for `operation`, or for the dependency as a whole.
    #[must_use]
    pub fn settings(&self, operation: Option<&str>) -> Settings {
        self.0.rules().effective(operation).settings.clone()
    }

    /// The state of each key that has been called.
    #[must_use]
    pub fn status(&self) -> Vec<KeyStatus> {
        let mut states = self.0.states();
        states.sort_by(|a, b| a.shared.key.0.cmp(&b.shared.key.0));
        states.iter().map(|state| KeyStatus::of(state)).collect()
    }

    /// Opens all its circuits, present and future, until [`reset`](Self::reset).
    pub fn quarantine(&self) {
        self.0.quarantine(None);
    }

    /// Opens the circuits of one operation, present and future, until [`reset`](Self::reset).
    pub fn quarantine_operation(&self, operation: &str) {
        self.0.quarantine(Some(operation));
    }

    /// Ends every quarantine, closes all its circuits and forgets their history.
    pub fn reset(&self) {
        self.0.reset();
    }

    #[inline(always)]
    pub(crate) fn state(&self, target: Target<'_>) -> KeyRef {
        self.0.state(target)
    }

    pub(crate) fn common(&self) -> &Common {
        &self.0.common
    }

    pub(crate) fn rules(&self) -> Arc<Rules> {
        self.0.rules()
    }

    /// Holds `bulkhead.limit` to at most `limit`, whatever the policy says now or later.
    pub(crate) fn cap_limit(&self, limit: u32) {
        if self.common().limit_cap.fetch_min(limit, Relaxed) > limit {
            self.0.set_rules(self.rules());
        }
    }

    /// Changes the settings and keeps the state.
    pub(crate) fn set_rules(&self, rules: Arc<Rules>) {
        self.0.set_rules(rules);
    }
}

impl fmt::Debug for Dependency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dependency").field("name", &self.name()).finish_non_exhaustive()
    }
}
