//! All of a service's state, at one moment.

use serde::Serialize;

use super::KeyStatus;
use crate::{Dependency, Seawall};

/// The state of the server and of every dependency that has been used.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Snapshot {
    /// Shutdown has begun.
    pub shutting_down: bool,
    /// The server.
    pub server: DependencyStatus,
    /// The dependencies, by name.
    pub dependencies: Vec<DependencyStatus>,
}

/// The state of one dependency, or of the server.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct DependencyStatus {
    /// Its name.
    pub name: String,
    /// The team or person responsible for it.
    pub owner: Option<String>,
    /// It counts for readiness.
    pub critical: bool,
    /// Nothing is refused, only reported.
    pub observe_only: bool,
    /// Each key that has been called.
    pub keys: Vec<KeyStatus>,
}

impl Seawall {
    /// The state of every circuit, bulkhead and budget.
    #[must_use]
    pub fn snapshot(&self) -> Snapshot {
        Snapshot {
            shutting_down: self.lifecycle().is_ending(),
            server: DependencyStatus::of(self.server_state()),
            dependencies: self.dependencies().iter().map(DependencyStatus::of).collect(),
        }
    }
}

impl DependencyStatus {
    fn of(dependency: &Dependency) -> Self {
        let settings = dependency.settings(None);
        Self {
            name: dependency.name().unwrap_or_default().to_owned(),
            owner: settings.owner,
            critical: settings.critical,
            observe_only: settings.observe_only,
            keys: dependency.status(),
        }
    }
}
