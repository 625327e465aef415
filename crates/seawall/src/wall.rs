//! One policy, and the state of everything under it.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;

use crate::event::{Observer, Observers};
use crate::policy::Resolved;
use crate::{Dependency, Policy, SettingsError};

/// The most dependencies that are told apart, beyond those that the policy names.
const MAX_UNDECLARED: usize = 10_000;

/// The name that further ones share.
const OVERFLOW: &str = "other";

/// A service's failure policy: its server stack, and a client stack for each dependency.
///
/// Make one at start-up. Clones share all state.
#[derive(Clone, Debug)]
pub struct Seawall(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    server: Dependency,
    observers: Arc<Observers>,
    registry: RwLock<Registry>,
}

#[derive(Debug)]
struct Registry {
    policy: Resolved,
    dependencies: HashMap<String, Dependency>,
}

impl Seawall {
    /// Puts a policy into force.
    ///
    /// # Errors
    /// The first setting that cannot be used.
    pub fn new(policy: Policy) -> Result<Self, SettingsError> {
        policy.resolve().map(Self::under)
    }

    fn under(policy: Resolved) -> Self {
        let observers = Arc::<Observers>::default();
        Self(Arc::new(Shared {
            server: Dependency::new(Some("server"), policy.server.clone(), observers.clone()),
            observers,
            registry: RwLock::new(Registry { policy, dependencies: HashMap::new() }),
        }))
    }

    /// The dependency called `name`. One that the policy does not mention gets its defaults.
    #[must_use]
    pub fn dependency(&self, name: &str) -> Dependency {
        if let Some(dependency) = self.0.registry.read().dependencies.get(name) {
            return dependency.clone();
        }
        let Registry { policy, dependencies } = &mut *self.0.registry.write();
        let has_room = dependencies.len() < policy.dependencies.len() + MAX_UNDECLARED;
        let name = if has_room || policy.dependencies.contains_key(name) { name } else { OVERFLOW };
        let create =
            || Dependency::new(Some(name), policy.rules_for(name), self.0.observers.clone());
        dependencies.entry(name.to_owned()).or_insert_with(create).clone()
    }

    /// Replaces the policy. Open circuits, held slots and retry budgets stay as they are, and
    /// calls in flight finish under the old settings.
    ///
    /// # Errors
    /// The first setting that cannot be used. The old policy stays in force.
    pub fn set_policy(&self, policy: Policy) -> Result<(), SettingsError> {
        let policy = policy.resolve()?;
        let mut registry = self.0.registry.write();
        self.0.server.set_rules(policy.server.clone());
        for (name, dependency) in &registry.dependencies {
            dependency.set_rules(policy.rules_for(name));
        }
        registry.policy = policy;
        Ok(())
    }

    /// Sends every event from now on to `observer`, as well as to `tracing`.
    ///
    /// ```
    /// let wall = seawall::Seawall::default();
    /// wall.observe(|event: &seawall::Event| println!("{event:?}"));
    /// ```
    pub fn observe(&self, observer: impl Observer) {
        self.0.observers.add(observer);
    }

    pub(crate) fn server_state(&self) -> &Dependency {
        &self.0.server
    }
}

impl Default for Seawall {
    /// The built-in defaults.
    fn default() -> Self {
        Self::under(Resolved::built_in())
    }
}
