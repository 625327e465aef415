//! Layers files and the environment into one policy.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::{env, fmt, fs, iter};

use super::document::{self, Entry, Owner, Table, Tables};
use super::{LoadError, environment};
use crate::policy::Resolved;
use crate::policy::keys::KEYS;
use crate::{Policy, SettingsError};

/// The longest file that is read.
const MAX_BYTES: u64 = 16 * 1024 * 1024;

/// Where a policy comes from: files in order, the later winning key by key, then the environment.
#[derive(Clone, Debug)]
#[must_use]
pub struct PolicyFiles {
    paths: Vec<PathBuf>,
    base: Policy,
    variables: Vec<(String, String)>,
}

/// A policy that has been read and checked.
pub struct LoadedPolicy {
    policy: Policy,
    pub(super) resolved: Resolved,
    pub(super) files: Tables,
    pub(super) overrides: Tables,
}

impl PolicyFiles {
    /// These files, and the process's `SEAWALL__` variables as they are now.
    pub fn new(paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        let files = Self {
            paths: paths.into_iter().map(Into::into).collect(),
            base: Policy::new(),
            variables: Vec::new(),
        };
        files.environment(env::vars_os().map(|(name, value)| (text(name), text(value))))
    }

    /// Takes overrides from `variables`, in place of the process's own.
    pub fn environment(self, variables: impl IntoIterator<Item = (String, String)>) -> Self {
        let mut variables: Vec<_> = variables
            .into_iter()
            .filter(|(name, _)| name.starts_with(environment::PREFIX))
            .collect();
        variables.sort();
        Self { variables, ..self }
    }

    /// Starts each table from what `base` sets in code.
    pub fn over(self, base: Policy) -> Self {
        Self { base, ..self }
    }

    /// Reads and checks the policy, without putting it into force.
    ///
    /// # Errors
    /// The first file that cannot be read, or key that cannot be used.
    pub fn load(&self) -> Result<LoadedPolicy, LoadError> {
        self.parse(&self.read()?)
    }

    pub(super) fn read(&self) -> Result<Vec<String>, LoadError> {
        let read = |path: &PathBuf| {
            read(path).map_err(|problem| LoadError::new(path.display(), None, problem))
        };
        self.paths.iter().map(read).collect()
    }

    pub(super) fn parse(&self, texts: &[String]) -> Result<LoadedPolicy, LoadError> {
        let mut files = Tables::from(
            [Owner::Defaults, Owner::Server].map(|owner| (Table::whole(owner), Vec::new())),
        );
        // Variables must find the tables that the code declares as they find those of the files.
        for (dependency, operation) in self.base.tables() {
            let owner = dependency.map_or(Owner::Server, |name| Owner::Dependency(name.to_owned()));
            files.entry(Table { owner, operation: operation.map(str::to_owned) }).or_default();
        }
        for (path, text) in self.paths.iter().zip(texts) {
            document::read(text, path.display().to_string().into(), &mut files)?;
        }
        let overrides = environment::read(&self.variables, &files)?;
        let mut policy = self.base.clone();
        for table in overrides.keys() {
            if !files.contains_key(table) {
                files.insert(table.clone(), Vec::new());
                policy.name_loosely(table.owner.dependency(), table.operation.as_deref());
            }
        }

        for table in files.keys() {
            let changes: Vec<_> =
                entries(table, &files, &overrides).map(|(_, entry)| entry.change.clone()).collect();
            let change = move |settings: &mut _| changes.iter().for_each(|change| change(settings));
            policy = match table.clone() {
                Table { owner: Owner::Defaults, .. } => policy.defaults(change),
                Table { owner: Owner::Server, operation: None } => policy.server(change),
                Table { owner: Owner::Server, operation: Some(name) } => {
                    policy.server_operation(name, change)
                }
                Table { owner: Owner::Dependency(name), operation: None } => {
                    policy.dependency(name, change)
                }
                Table { owner: Owner::Dependency(owner), operation: Some(name) } => {
                    policy.operation(owner, name, change)
                }
            };
        }
        let resolved = policy.resolve().map_err(|error| locate(&error, &files, &overrides))?;
        let loaded = LoadedPolicy {
            policy,
            resolved: Resolved { is_from_file: !texts.is_empty(), ..resolved },
            files,
            overrides,
        };
        loaded.refuse_idle_keys()?;
        Ok(loaded)
    }
}

fn read(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    let read =
        fs::File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(|error| format!("cannot be read: {error}"))? as u64 > MAX_BYTES {
        return Err("is longer than 16 MiB, the most that a policy file may be".to_owned());
    }
    String::from_utf8(bytes)
        .map_err(|_| "is not UTF-8, as TOML must be; save it in that encoding".to_owned())
}

/// What applies to `table` after all that it inherits: its own keys, then every variable that
/// covers it, the most specific last.
pub(super) fn entries<'t>(
    table: &Table,
    files: &'t Tables,
    overrides: &'t Tables,
) -> impl Iterator<Item = (&'t Table, &'t Entry)> + use<'t> {
    let lineage = iter::successors((!overrides.is_empty()).then(|| table.clone()), Table::parent);
    let mut sources: Vec<_> = lineage.filter_map(|table| overrides.get_key_value(&table)).collect();
    sources.extend(files.get_key_value(table));
    let kind = table.kind();
    sources
        .into_iter()
        .rev()
        .flat_map(|(table, entries)| entries.iter().map(move |entry| (table, entry)))
        .filter(move |(_, entry)| KEYS[entry.key].tables & kind != 0)
}

/// Names the file or variable that set the refused field, or else another field of the same group.
pub(super) fn locate(error: &SettingsError, files: &Tables, overrides: &Tables) -> LoadError {
    let mut suspects = files.keys().filter_map(|table| {
        let name = error.field().strip_prefix(&format!("{table}."))?;
        let group = name.split('.').next();
        let related = entries(table, files, overrides)
            .filter(|(_, entry)| KEYS[entry.key].name.split('.').next() == group);
        related.max_by_key(|(_, entry)| KEYS[entry.key].name == name)
    });
    let origin = suspects.next_back().map_or("the policy", |(_, entry)| &entry.origin);
    LoadError::new(origin, Some(error.field().to_owned()), error.problem())
}

impl LoadedPolicy {
    /// The policy itself, to change further in code.
    pub fn into_policy(self) -> Policy {
        self.policy
    }
}

impl fmt::Debug for LoadedPolicy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LoadedPolicy").field("tables", &self.files.len()).finish_non_exhaustive()
    }
}
