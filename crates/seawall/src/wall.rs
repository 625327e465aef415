//! One policy, and the state of everything under it.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;

use crate::event::{Event, EventKind, Observer, Observers};
use crate::lifecycle::Lifecycle;
use crate::policy::Resolved;
use crate::{Dependency, Policy, SettingsError};

/// The most dependencies that are told apart, beyond those that the policy names.
const MAX_UNDECLARED: usize = 10_000;

/// The name that any dependencies beyond that number share.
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
    /// The files that the policy came from. Their type belongs to the `file` module.
    #[cfg(feature = "file")]
    origin: std::sync::OnceLock<Box<dyn std::any::Any + Send + Sync>>,
}

#[derive(Debug)]
struct Registry {
    policy: Resolved,
    dependencies: BTreeMap<String, Dependency>,
}

impl Seawall {
    /// Puts a policy into force.
    ///
    /// # Errors
    /// The first setting that cannot be used.
    pub fn new(policy: Policy) -> Result<Self, SettingsError> {
        policy.resolve().map(Self::under)
    }

    pub(crate) fn under(policy: Resolved) -> Self {
        let observers = Arc::<Observers>::default();
        Self(Arc::new(Shared {
            server: Dependency::new(
                Some("server"),
                policy.server.clone(),
                observers.clone(),
                Arc::default(),
            ),
            observers,
            #[cfg(feature = "file")]
            origin: std::sync::OnceLock::new(),
            registry: RwLock::new(Registry { policy, dependencies: BTreeMap::new() }),
        }))
    }

    /// The dependency called `name`. One that the policy does not mention gets its defaults.
    #[must_use]
    pub fn dependency(&self, name: &str) -> Dependency {
        if let Some(dependency) = self.0.registry.read().dependencies.get(name) {
            return dependency.clone();
        }
        let mut registry = self.0.registry.write();
        let Registry { policy, dependencies } = &mut *registry;
        let is_declared = policy.declared(name).is_some();
        let has_room = dependencies.len() < policy.dependencies.len() + MAX_UNDECLARED;
        let name = if has_room || is_declared { name } else { OVERFLOW };
        let is_suspect = policy.is_from_file && !is_declared && !dependencies.contains_key(name);
        let (observers, lifecycle) = (self.0.observers.clone(), self.lifecycle().clone());
        let create = || Dependency::new(Some(name), policy.rules_for(name), observers, lifecycle);
        let dependency = dependencies.entry(name.to_owned()).or_insert_with(create).clone();
        drop(registry);
        if is_suspect {
            self.emit_about(Some(name), EventKind::UnknownDependency);
        }
        dependency
    }

    /// Replaces the policy. Open circuits, held slots and retry budgets stay as they are, and
    /// calls in flight finish under the old settings.
    ///
    /// # Errors
    /// The first setting that cannot be used, or that only a restart could apply: the
    /// `deadline.connect` of a dependency in use, or the `fallback.stale_bytes` of a cache in use.
    /// The old policy stays in force.
    pub fn set_policy(&self, policy: Policy) -> Result<(), SettingsError> {
        self.enforce(policy.resolve()?)
    }

    pub(crate) fn enforce(&self, policy: Resolved) -> Result<(), SettingsError> {
        let mut registry = self.0.registry.write();
        for (name, dependency) in &registry.dependencies {
            check_change(&policy, name, dependency)?;
        }
        self.0.server.set_rules(policy.server.clone());
        let mut suspects = Vec::new();
        for (name, dependency) in &registry.dependencies {
            dependency.set_rules(policy.rules_for(name));
            if policy.is_from_file && policy.declared(name).is_none() {
                suspects.push(name.clone());
            }
        }
        registry.policy = policy;
        drop(registry);
        self.emit(EventKind::PolicyLoaded);
        suspects.iter().for_each(|name| self.emit_about(Some(name), EventKind::UnknownDependency));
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

    /// The dependencies that have been asked for, by name.
    pub(crate) fn dependencies(&self) -> Vec<Dependency> {
        self.0.registry.read().dependencies.values().cloned().collect()
    }

    #[cfg(feature = "file")]
    pub(crate) fn origin(&self) -> &std::sync::OnceLock<Box<dyn std::any::Any + Send + Sync>> {
        &self.0.origin
    }

    pub(crate) fn lifecycle(&self) -> &Arc<Lifecycle> {
        &self.0.server.common().lifecycle
    }

    /// Reports something that concerns the whole service.
    pub(crate) fn emit(&self, kind: EventKind<'_>) {
        self.emit_about(None, kind);
    }

    fn emit_about(&self, dependency: Option<&str>, kind: EventKind<'_>) {
        self.0.server.common().reporter.emit(&Event {
            dependency,
            origin: None,
            operation: None,
            kind,
        });
    }
}

/// Refuses to replace a running dependency's policy if a change in it would not take effect.
fn check_change(
    policy: &Resolved,
    name: &str,
    dependency: &Dependency,
) -> Result<(), SettingsError> {
    let (old, new) = (dependency.rules(), policy.rules_for(name));
    let (old, new) = (&old.whole.settings, &new.whole.settings);
    let refusal = |key, read_when| {
        let problem = format!("was read when {read_when}; restart the service, or put it back");
        Err(SettingsError::new(key, problem).within(&format!("dependencies.{name}")))
    };
    if new.deadline.connect != old.deadline.connect {
        return refusal("deadline.connect", "the dependency's clients were built");
    }
    if new.fallback.stale_bytes != old.fallback.stale_bytes
        && dependency.common().stale.get().is_some()
    {
        return refusal("fallback.stale_bytes", "the cache was first used");
    }
    Ok(())
}

impl Default for Seawall {
    /// The built-in defaults.
    fn default() -> Self {
        Self::under(Resolved::built_in())
    }
}
