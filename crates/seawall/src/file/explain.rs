//! The effective value of every setting, and where each came from.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::LoadedPolicy;
use super::document::{Owner, Table};
use super::load::entries;
use crate::Settings;
use crate::http::grpc;
use crate::policy::keys::KEYS;
use crate::policy::values::Value;
use crate::settings::Limit;

/// The effective policy of the server, the defaults, a dependency or an operation.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Explained {
    /// The table's dotted path.
    pub table: String,
    /// The dependency, unless this is the server or the defaults.
    pub dependency: Option<String>,
    /// The operation.
    pub operation: Option<String>,
    /// The team or person responsible for it.
    pub owner: Option<String>,
    /// The most times that one call is sent.
    pub worst_case_calls: u32,
    /// The longest that one call takes, before any fallback. `None` if there is no limit.
    pub worst_case_seconds: Option<f64>,
    /// Every setting that applies.
    pub settings: Vec<Arc<ExplainedValue>>,
}

/// One setting's value.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ExplainedValue {
    /// Its key.
    pub key: &'static str,
    /// Its value, as a file would write it.
    pub value: String,
    /// The file or variable that set it. `None` if none did.
    pub source: Option<String>,
    /// The table that it was set in.
    pub set_in: Option<String>,
}

impl LoadedPolicy {
    /// Every table, each after the one that it inherits from.
    pub fn explain(&self) -> impl Iterator<Item = Explained> {
        // Tables are in order, so those that one inherits from are all on this stack.
        let mut lineage: Vec<(&Table, Vec<Arc<ExplainedValue>>)> = Vec::new();
        self.files.keys().map(move |table| {
            let parent = table.parent();
            while lineage.pop_if(|(above, _)| Some(*above) != parent.as_ref()).is_some() {}
            let settings = self.settings(table);
            let value = |key: usize, source, set_in| {
                Arc::new(ExplainedValue {
                    key: KEYS[key].name,
                    value: (KEYS[key].show)(settings),
                    source,
                    set_in,
                })
            };
            let mut values = match lineage.last() {
                Some((_, inherited)) => inherited.clone(),
                None => (0..KEYS.len()).map(|key| value(key, None, None)).collect(),
            };
            for (set_in, entry) in entries(table, &self.files, &self.overrides) {
                values[entry.key] =
                    value(entry.key, Some(entry.origin.to_string()), Some(set_in.to_string()));
            }
            let applicable =
                values.iter().zip(KEYS).filter(|(_, key)| key.tables & table.kind() != 0);
            let explained =
                explained(table, settings, applicable.map(|(value, _)| value.clone()).collect());
            lineage.push((table, values));
            explained
        })
    }

    /// What is allowed, but is likely a mistake.
    #[must_use]
    pub fn warnings(&self) -> Vec<String> {
        self.unmatched_operations().chain(self.deadlines_beyond_the_servers()).collect()
    }

    /// The server's operations that no request can reach, because they have no route and their name
    /// is neither a path nor a gRPC method.
    fn unmatched_operations(&self) -> impl Iterator<Item = String> {
        let is_unmatched = |table: &&Table| {
            let is_request_name =
                |name: &str| name.starts_with('/') || grpc::method(&format!("/{name}")).is_some();
            table.owner == Owner::Server
                && table.operation.as_deref().is_some_and(|name| !is_request_name(name))
                && self.settings(table).route.is_none()
        };
        self.files.keys().filter(is_unmatched).map(|table| {
            format!(
                "`{}` has no `route`, so it applies only to requests that a layer names with `Options`",
                table.to_string().escape_debug(),
            )
        })
    }

    fn deadlines_beyond_the_servers(&self) -> Vec<String> {
        let served = self.files.keys().filter(|table| table.owner == Owner::Server);
        let Some(Limit::Of(longest)) =
            served.map(|table| self.settings(table).deadline.total).max()
        else {
            return Vec::new();
        };
        let total = |table: &Table| self.settings(table).deadline.total;
        let is_too_long = |table: &&Table| {
            let is_inherited = table.operation.is_some()
                && table.parent().is_some_and(|up| total(&up) == total(table));
            matches!(table.owner, Owner::Dependency(_))
                && total(table) > Limit::Of(longest)
                && !is_inherited
        };
        let warning = |table: &Table| {
            format!(
                "`{}.deadline.total` ({}) exceeds the server's ({}), so a handler's call is cut short first",
                table.to_string().escape_debug(),
                total(table).show(),
                longest.show(),
            )
        };
        self.files.keys().filter(is_too_long).map(warning).collect()
    }

    pub(super) fn settings(&self, table: &Table) -> &Settings {
        let rules = match &table.owner {
            Owner::Server => &self.resolved.server,
            Owner::Defaults => &self.resolved.defaults,
            Owner::Dependency(name) => {
                self.resolved.dependencies.get(name).unwrap_or(&self.resolved.defaults)
            }
        };
        &rules.effective(table.operation.as_deref()).settings
    }
}

fn explained(table: &Table, settings: &Settings, values: Vec<Arc<ExplainedValue>>) -> Explained {
    let (retry, deadline) = (&settings.retry, &settings.deadline);
    let attempts = if table.owner == Owner::Server { 1 } else { retry.attempts };
    // Jitter may add up to a fifth to the wait that a dependency asks for.
    let wait = retry.backoff.max.max(retry.max_hint.saturating_add(retry.max_hint / 5));
    let sent =
        deadline.attempt.or_max().saturating_mul(attempts + u32::from(settings.hedge.enabled));
    let may_queue = settings.bulkhead.queue > 0;
    let longest = if may_queue {
        Duration::MAX
    } else {
        sent.saturating_add(wait.saturating_mul(attempts - 1))
    };
    let longest = longest.min(deadline.total.or_max());
    Explained {
        table: table.to_string(),
        dependency: table.owner.dependency().map(str::to_owned),
        operation: table.operation.clone(),
        owner: settings.owner.clone(),
        worst_case_calls: attempts + u32::from(settings.hedge.enabled),
        worst_case_seconds: (longest != Duration::MAX).then_some(longest.as_secs_f64()),
        settings: values,
    }
}
