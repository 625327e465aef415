//! The settings for a whole service: its server, its dependencies and their operations.

mod routes;
mod rules;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

pub(crate) use self::routes::RequestLine;
pub(crate) use self::rules::{Effective, Rules};
use crate::{Settings, SettingsError};

/// The settings for a server, for every dependency that it calls, and for their operations.
///
/// Each closure changes the settings that it inherits. The more specific wins, field by field,
/// in whatever order they are given: the built-in defaults, then [`defaults`](Self::defaults),
/// the dependency, and the operation.
///
/// ```
/// use std::time::Duration;
/// use seawall::{Policy, Seawall};
///
/// let policy = Policy::new()
///     .defaults(|all| all.deadline.total = Duration::from_secs(10).into())
///     .dependency("payments", |payments| payments.idempotency_keys = true)
///     .operation("catalog", "search", |search| {
///         search.route = Some("POST /search".into());
///         search.read_only = true;
///     });
/// let wall = Seawall::new(policy)?;
/// # Ok::<(), seawall::SettingsError>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Policy {
    defaults: Section,
    server: Section,
    dependencies: BTreeMap<String, Section>,
}

/// The changes made for one dependency or server, and for its operations.
#[derive(Clone, Debug, Default)]
pub(crate) struct Section {
    whole: Changes,
    operations: BTreeMap<String, Changes>,
}

#[derive(Clone, Default)]
struct Changes(Vec<Arc<Change>>);

type Change = dyn Fn(&mut Settings) + Send + Sync;

/// A policy that has been checked, with all inheritance worked out.
#[derive(Debug)]
pub(crate) struct Resolved {
    pub(crate) defaults: Arc<Rules>,
    pub(crate) server: Arc<Rules>,
    pub(crate) dependencies: BTreeMap<String, Arc<Rules>>,
    /// A file is meant to name every dependency.
    pub(crate) is_from_file: bool,
}

impl Policy {
    /// The built-in defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Changes the settings of every dependency.
    pub fn defaults(mut self, change: impl Fn(&mut Settings) + Send + Sync + 'static) -> Self {
        self.defaults.whole.push(change);
        self
    }

    /// Changes the settings of one dependency.
    pub fn dependency(
        mut self,
        name: impl Into<String>,
        change: impl Fn(&mut Settings) + Send + Sync + 'static,
    ) -> Self {
        self.dependencies.entry(name.into()).or_default().whole.push(change);
        self
    }

    /// Changes the settings of one operation of a dependency. A gRPC method is the operation
    /// `package.Service/Method`.
    pub fn operation(
        mut self,
        dependency: impl Into<String>,
        name: impl Into<String>,
        change: impl Fn(&mut Settings) + Send + Sync + 'static,
    ) -> Self {
        let section = self.dependencies.entry(dependency.into()).or_default();
        section.operations.entry(name.into()).or_default().push(change);
        self
    }

    /// Changes the settings of the server.
    pub fn server(mut self, change: impl Fn(&mut Settings) + Send + Sync + 'static) -> Self {
        self.server.whole.push(change);
        self
    }

    /// Changes the settings of one operation of the server.
    pub fn server_operation(
        mut self,
        name: impl Into<String>,
        change: impl Fn(&mut Settings) + Send + Sync + 'static,
    ) -> Self {
        self.server.operations.entry(name.into()).or_default().push(change);
        self
    }

    pub(crate) fn resolve(&self) -> Result<Resolved, SettingsError> {
        let defaults = self.defaults.resolve(&Settings::default(), "defaults")?;
        let server = self.server.resolve(&Settings::server(), "server")?;
        let dependencies = self.dependencies.iter().map(|(name, section)| {
            let rules =
                section.resolve(&defaults.whole.settings, &format!("dependencies.{name}"))?;
            Ok((name.clone(), rules))
        });
        let dependencies = dependencies.collect::<Result<_, SettingsError>>()?;
        Ok(Resolved { defaults, server, dependencies, is_from_file: false })
    }
}

impl Section {
    fn resolve(&self, inherited: &Settings, path: &str) -> Result<Arc<Rules>, SettingsError> {
        let whole = self.whole.applied_to(inherited);
        let operations = self
            .operations
            .iter()
            .map(|(name, changes)| (name.as_str(), changes.applied_to(&whole)));
        let rules = Rules::new(inherited, whole.clone(), operations);
        rules.map(Arc::new).map_err(|error| error.within(path))
    }
}

impl Changes {
    fn push(&mut self, change: impl Fn(&mut Settings) + Send + Sync + 'static) {
        self.0.push(Arc::new(change));
    }

    fn applied_to(&self, inherited: &Settings) -> Settings {
        let mut settings = inherited.clone();
        self.0.iter().for_each(|change| change(&mut settings));
        settings
    }
}

impl fmt::Debug for Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} changes", self.0.len())
    }
}

impl Resolved {
    pub(crate) fn built_in() -> Self {
        Self {
            defaults: Arc::new(Rules::built_in(Settings::default())),
            server: Arc::new(Rules::built_in(Settings::server())),
            dependencies: BTreeMap::new(),
            is_from_file: false,
        }
    }

    pub(crate) fn rules_for(&self, dependency: &str) -> Arc<Rules> {
        self.dependencies.get(dependency).unwrap_or(&self.defaults).clone()
    }
}
