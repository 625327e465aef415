//! A named dependency, and the state that it owns.

mod held;
mod key;
mod lane;
mod shared_circuit;
mod slots;
mod status;
mod table;

use std::fmt;
use std::sync::Arc;

pub(crate) use self::held::Held;
pub(crate) use self::key::{Key, Names, Origin, Target};
pub(crate) use self::lane::Lane;
pub use self::status::KeyStatus;
use self::table::Table;
use crate::Settings;
use crate::event::{Observers, Reporter};
use crate::policy::Rules;

/// Something that is called, with its circuits, slots and retry budget.
///
/// Get one from [`Seawall::dependency`](crate::Seawall::dependency). Clones share the state, and
/// so does every client made from them. Each origin that it is used to call has its own budget
/// and bulkhead, and each operation there has its own circuit.
#[derive(Clone)]
pub struct Dependency(Arc<Table>);

impl Dependency {
    pub(crate) fn new(name: Option<&str>, rules: Arc<Rules>, observers: Arc<Observers>) -> Self {
        Self(Arc::new(Table::new(name.map(Arc::from), rules, Reporter::new(observers))))
    }

    /// Its name. That of a layer which stands alone has none.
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
        self.0.lanes().iter().map(|lane| KeyStatus::of(lane)).collect()
    }

    /// Opens all its circuits, present and future, until [`reset`](Self::reset).
    pub fn quarantine(&self) {
        self.0.set_quarantined(true);
    }

    /// Ends a quarantine, closes all its circuits and forgets their history.
    pub fn reset(&self) {
        self.0.set_quarantined(false);
    }

    #[inline]
    pub(crate) fn lane(&self, target: Target<'_>) -> Arc<Lane> {
        self.0.lane(target)
    }

    pub(crate) fn rules(&self) -> Arc<Rules> {
        self.0.rules()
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
