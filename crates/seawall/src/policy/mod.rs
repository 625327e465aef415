//! The settings for a whole service: its server, its dependencies and their operations.

pub(crate) mod keys;
mod loose_names;
mod routes;
mod rules;
#[cfg(feature = "file")]
pub(crate) mod values;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use self::keys::{DEPENDENCY, KEYS, OPERATION, SERVER, SERVER_OPERATION};
use self::loose_names::LooseNames;
#[cfg(feature = "file")]
pub(crate) use self::loose_names::as_in_a_variable;
pub(crate) use self::rules::{Effective, Rules};
use crate::settings::Limit;
use crate::{Settings, SettingsError};

/// The kinds of table of a whole section and of its operations.
const CLIENT_TABLES: (u8, u8) = (DEPENDENCY, OPERATION);
const SERVER_TABLES: (u8, u8) = (SERVER, SERVER_OPERATION);

/// The settings for a server, for every dependency that it calls, and for their operations.
///
/// Each closure changes the settings that it inherits. The more specific wins, field by field,
/// in whatever order they are given: the built-in defaults, then [`defaults`](Self::defaults),
/// the dependency, and the operation. A setting that would do nothing where it stands, such as
/// `retry.attempts` on the server, is refused.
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
    loose_dependencies: LooseNames,
}

/// The changes made for one dependency or server, and for its operations.
#[derive(Clone, Debug, Default)]
pub(crate) struct Section {
    whole: Changes,
    operations: BTreeMap<String, Changes>,
    loose_operations: LooseNames,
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
    pub(crate) loose_dependencies: LooseNames,
    /// A file is expected to name every dependency, so one that it leaves out gets a warning.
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

    /// The dependency and the operation of each table. The server's have no dependency.
    #[cfg(feature = "file")]
    pub(crate) fn tables(&self) -> impl Iterator<Item = (Option<&str>, Option<&str>)> {
        let dependencies = self.dependencies.iter().map(|(name, section)| (Some(&**name), section));
        dependencies.chain([(None, &self.server)]).flat_map(|(dependency, section)| {
            let operations = section.operations.keys().map(|name| Some(&**name));
            operations.chain([None]).map(move |operation| (dependency, operation))
        })
    }

    /// Lets a table that only a variable has named apply to any spelling of its name.
    #[cfg(feature = "file")]
    pub(crate) fn name_loosely(&mut self, dependency: Option<&str>, operation: Option<&str>) {
        let section = match dependency {
            Some(name) => self.dependencies.entry(name.to_owned()).or_default(),
            None => &mut self.server,
        };
        match (dependency, operation) {
            (_, Some(name)) => section.loose_operations.insert(name),
            (Some(name), None) => self.loose_dependencies.insert(name),
            (None, None) => {}
        }
    }

    pub(crate) fn resolve(&self) -> Result<Resolved, SettingsError> {
        let defaults = self.defaults.resolve(&Settings::default(), "defaults", CLIENT_TABLES)?;
        let server = self.server.resolve(&Settings::server(), "server", SERVER_TABLES)?;
        let dependencies = self.dependencies.iter().map(|(name, section)| {
            let path = format!("dependencies.{name}");
            let rules = section.resolve(&defaults.whole.settings, &path, CLIENT_TABLES)?;
            Ok((name.clone(), rules))
        });
        let dependencies = dependencies.collect::<Result<_, SettingsError>>()?;
        let loose_dependencies = self.loose_dependencies.clone();
        Ok(Resolved { defaults, server, dependencies, loose_dependencies, is_from_file: false })
    }
}

impl Section {
    fn resolve(
        &self,
        inherited: &Settings,
        path: &str,
        (whole_kind, operation_kind): (u8, u8),
    ) -> Result<Arc<Rules>, SettingsError> {
        let whole = self.whole.applied_to(inherited);
        check_placement(&whole, inherited, whole_kind).map_err(|error| error.within(path))?;
        let operations = self.operations.iter().map(|(name, changes)| {
            let settings = operation_under(&whole, changes, operation_kind)
                .map_err(|error| error.within(&format!("{path}.operations.{name}")))?;
            Ok((name.as_str(), settings))
        });
        let operations = operations.collect::<Result<Vec<_>, SettingsError>>()?;
        let rules = Rules::new(inherited, whole, operations).map_err(|error| error.within(path))?;
        Ok(Arc::new(Rules { loose_operations: self.loose_operations.clone(), ..rules }))
    }
}

/// The settings of an operation, checked against what it must share with the others.
fn operation_under(
    whole: &Settings,
    changes: &Changes,
    kind: u8,
) -> Result<Settings, SettingsError> {
    let mut own = changes.applied_to(whole);
    check_placement(&own, whole, kind)?;
    if own.bulkhead.adaptive && !whole.bulkhead.adaptive {
        let problem =
            "does nothing, as it is the shared limit that adapts; turn it on in the table above";
        return Err(SettingsError::new("bulkhead.adaptive", problem));
    }
    // An operation says only whether it pays for its retries. The budget's size is the dependency's.
    if let (Limit::Of(own), Limit::Of(shared)) = (&mut own.retry.budget, whole.retry.budget) {
        *own = shared;
    }
    Ok(own)
}

/// Refuses a change to any key that does nothing in this kind of table.
fn check_placement(own: &Settings, inherited: &Settings, kind: u8) -> Result<(), SettingsError> {
    let mut changed = KEYS.iter().filter(|key| (key.differs)(own, inherited));
    let misplaced =
        changed.find_map(|key| Some(SettingsError::new(key.name, key.misplaced_in(kind)?)));
    misplaced.map_or(Ok(()), Err)
}

impl Changes {
    fn push(&mut self, change: impl Fn(&mut Settings) + Send + Sync + 'static) {
        self.0.push(Arc::new(change));
    }

    fn applied_to(&self, inherited: &Settings) -> Settings {
        inherited.changed_by(|settings| self.0.iter().for_each(|change| change(settings)))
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
            loose_dependencies: LooseNames::default(),
            is_from_file: false,
        }
    }

    /// The rules that the policy has for this dependency in particular.
    pub(crate) fn declared(&self, dependency: &str) -> Option<&Arc<Rules>> {
        let loosely = || self.dependencies.get(self.loose_dependencies.find(dependency)?);
        self.dependencies.get(dependency).or_else(loosely)
    }

    pub(crate) fn rules_for(&self, dependency: &str) -> Arc<Rules> {
        self.declared(dependency).unwrap_or(&self.defaults).clone()
    }
}
