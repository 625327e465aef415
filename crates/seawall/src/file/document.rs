//! Turns the text of one source into entries: a table, a key and a value each.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use config::{File, FileFormat, Source as _, ValueKind};
use serde::Deserialize;

use super::LoadError;
use crate::Settings;
use crate::policy::keys::{DEPENDENCY, KEYS, Key, OPERATION, SERVER, SERVER_OPERATION};
use crate::policy::values::Change;
use crate::settings::Limit;

/// A table, or a value as text.
#[derive(Debug, Deserialize)]
#[serde(untagged)]
enum Node {
    Text(String),
    Bool(bool),
    Whole(i64),
    Number(f64),
    Table(BTreeMap<String, Node>),
    List(Vec<Node>),
    Other(serde::de::IgnoredAny),
}

/// What a table and its operations are about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Owner {
    Server,
    Defaults,
    Dependency(String),
}

/// Where in a policy a group of settings stands.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Table {
    pub(super) owner: Owner,
    pub(super) operation: Option<String>,
}

/// One key that a source sets.
#[derive(Clone)]
pub(super) struct Entry {
    /// Its index in [`KEYS`].
    pub(super) key: usize,
    pub(super) change: Change,
    pub(super) origin: Arc<str>,
}

/// The entries of every table that is named, in the order that they apply.
pub(super) type Tables = BTreeMap<Table, Vec<Entry>>;

impl Owner {
    pub(super) fn dependency(&self) -> Option<&str> {
        if let Self::Dependency(name) = self { Some(name) } else { None }
    }
}

impl Table {
    pub(super) fn whole(owner: Owner) -> Self {
        Self { owner, operation: None }
    }

    /// The table that it inherits from.
    pub(super) fn parent(&self) -> Option<Self> {
        match (&self.owner, &self.operation) {
            (owner, Some(_)) => Some(Self::whole(owner.clone())),
            (Owner::Dependency(_), None) => Some(Self::whole(Owner::Defaults)),
            (Owner::Defaults | Owner::Server, None) => None,
        }
    }

    pub(super) fn kind(&self) -> u8 {
        match (self.owner == Owner::Server, self.operation.is_some()) {
            (false, false) => DEPENDENCY,
            (false, true) => OPERATION,
            (true, false) => SERVER,
            (true, true) => SERVER_OPERATION,
        }
    }

    /// Reads one value of this table.
    pub(super) fn entry(
        &self,
        name: &str,
        text: &str,
        origin: &Arc<str>,
    ) -> Result<Entry, LoadError> {
        let error =
            |problem: String| LoadError::new(origin, Some(format!("{self}.{name}")), problem);
        let key =
            KEYS.iter().position(|key| key.name == name).ok_or_else(|| error(unknown(name)))?;
        if let Some(problem) = KEYS[key].misplaced_in(self.kind()) {
            return Err(error(problem.to_owned()));
        }
        let change = (KEYS[key].parse)(text.trim());
        let change = change.map_err(|problem| error(format!("= {text:?} {problem}")))?;
        Ok(Entry { key, change, origin: origin.clone() })
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.owner {
            Owner::Server => f.write_str("server"),
            Owner::Defaults => f.write_str("defaults"),
            Owner::Dependency(name) => write!(f, "dependencies.{name}"),
        }?;
        self.operation.iter().try_for_each(|name| write!(f, ".operations.{name}"))
    }
}

fn unknown(name: &str) -> String {
    let likeness = |key: &&str| strsim::jaro_winkler(key, &name.to_lowercase());
    let nearest =
        KEYS.iter().map(|key| key.name).max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    match (key_below(name), nearest.filter(|key| likeness(key) > 0.8)) {
        (Some(key), _) => format!("is a table; set one of its keys, such as `{}`", key.name),
        (None, Some(key)) => format!("is not a setting; did you mean `{key}`?"),
        (None, None) => "is not a setting; `seawall explain` lists them".to_owned(),
    }
}

/// Adds the entries of one file to `tables`.
pub(super) fn read(text: &str, origin: Arc<str>, tables: &mut Tables) -> Result<(), LoadError> {
    let unreadable = |error| LoadError::new(&origin, None, error);
    let root = File::from_str(text, FileFormat::Toml).collect().map_err(unreadable)?;
    let root: BTreeMap<String, Node> =
        config::Value::new(None, ValueKind::Table(root)).try_deserialize().map_err(unreadable)?;
    if root.is_empty() {
        return Err(LoadError::new(
            origin,
            None,
            "is empty; for the built-in defaults, write `[defaults]`",
        ));
    }
    let mut reader = Reader { origin, tables };
    root.into_iter().try_for_each(|(name, node)| match name.as_str() {
        "defaults" => reader.table(Table::whole(Owner::Defaults), node),
        "server" => reader.table(Table::whole(Owner::Server), node),
        "dependencies" => (reader.children(&name, node)?.into_iter())
            .try_for_each(|(name, node)| reader.table(Table::whole(Owner::Dependency(name)), node)),
        // Editors take the schema's address from here.
        "$schema" => Ok(()),
        _ => Err(reader.error(
            name,
            "is not known; a policy has `[defaults]`, `[server]` and `[dependencies.NAME]`",
        )),
    })
}

struct Reader<'t> {
    origin: Arc<str>,
    tables: &'t mut Tables,
}

impl Reader<'_> {
    fn table(&mut self, table: Table, node: Node) -> Result<(), LoadError> {
        let mut children = self.children(&table, node)?;
        if table.operation.is_none()
            && let Some(operations) = children.remove("operations")
        {
            let path = format!("{table}.operations");
            if table.owner == Owner::Defaults {
                return Err(self
                    .error(path, "cannot be shared; declare each operation under its dependency"));
            }
            for (name, node) in self.children(&path, operations)? {
                self.table(Table { owner: table.owner.clone(), operation: Some(name) }, node)?;
            }
        }
        let mut entries = Vec::new();
        children
            .into_iter()
            .try_for_each(|(name, node)| self.values(&table, name, node, &mut entries))?;
        self.check_timeouts(&table, &entries)?;
        self.tables.entry(table).or_default().extend(entries);
        Ok(())
    }

    fn values(
        &self,
        table: &Table,
        name: String,
        node: Node,
        entries: &mut Vec<Entry>,
    ) -> Result<(), LoadError> {
        let text = match node {
            Node::Table(children) if children.is_empty() && key_below(&name).is_none() => {
                return Err(self.error(format!("{table}.{name}"), &unknown(&name)));
            }
            Node::Table(children) => {
                let mut children = children.into_iter();
                return children.try_for_each(|(child, node)| {
                    self.values(table, format!("{name}.{child}"), node, entries)
                });
            }
            Node::Text(text) => text,
            Node::Bool(value) => value.to_string(),
            Node::Whole(value) => value.to_string(),
            Node::Number(value) => value.to_string(),
            Node::List(items) if name.ends_with("statuses") => {
                let items = items.iter().map(|item| match item {
                    Node::Whole(number) => number.to_string(),
                    Node::Text(text) => text.clone(),
                    _ => "?".to_owned(),
                });
                format!("[{}]", items.collect::<Vec<_>>().join(", "))
            }
            Node::List(_) | Node::Other(_) => {
                return Err(self.error(format!("{table}.{name}"), "must be one value, not a list"));
            }
        };
        entries.push(table.entry(&name, &text, &self.origin)?);
        Ok(())
    }

    /// Refuses an attempt timeout above the same table's total. The validator misses the case in
    /// which that total equals the inherited one, since it sees only values and not who set them.
    fn check_timeouts(&self, table: &Table, entries: &[Entry]) -> Result<(), LoadError> {
        let mut own = Settings::default();
        own.deadline.total = Limit::Unlimited;
        entries.iter().for_each(|entry| (entry.change)(&mut own));
        if own.deadline.attempt != Limit::Unlimited && own.deadline.attempt > own.deadline.total {
            let key = format!("{table}.deadline.attempt");
            return Err(self.error(key, "is longer than `deadline.total`; lower it or raise that"));
        }
        Ok(())
    }

    fn children(
        &self,
        path: &impl fmt::Display,
        node: Node,
    ) -> Result<BTreeMap<String, Node>, LoadError> {
        let Node::Table(children) = node else {
            return Err(
                self.error(path.to_string(), "must be a table, as in `[dependencies.payments]`")
            );
        };
        Ok(children)
    }

    fn error(&self, key: String, problem: &str) -> LoadError {
        LoadError::new(&self.origin, Some(key), problem)
    }
}

fn key_below(name: &str) -> Option<&'static Key> {
    KEYS.iter().find(|key| key.name.strip_prefix(name).is_some_and(|rest| rest.starts_with('.')))
}
