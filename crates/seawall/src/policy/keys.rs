//! Every key of a policy, and the tables that it may stand in. The validator, the loader, `explain`
//! and the schema all follow this list.

use seawall_core::settings::BudgetSettings;

#[cfg(feature = "file")]
use super::values::{Change, Form, Value, change, forms_of};
use crate::Settings;

// The kinds of table, each as one bit. `[defaults]` is of the kind `DEPENDENCY`.
pub(crate) const DEPENDENCY: u8 = 0b0001;
pub(crate) const OPERATION: u8 = 0b0010;
pub(crate) const SERVER: u8 = 0b0100;
pub(crate) const SERVER_OPERATION: u8 = 0b1000;

const OUTBOUND: u8 = DEPENDENCY | OPERATION;
const INBOUND: u8 = SERVER | SERVER_OPERATION;
const WHOLE: u8 = DEPENDENCY | SERVER;
const OPERATIONS: u8 = OPERATION | SERVER_OPERATION;
const ANY: u8 = WHOLE | OPERATIONS;

#[cfg_attr(all(feature = "file", not(feature = "schema")), expect(dead_code))]
pub(crate) struct Key {
    pub(crate) name: &'static str,
    /// The kinds of table in which it takes effect.
    pub(crate) tables: u8,
    /// Whether the first settings have changed it from the second, which they inherit.
    pub(crate) differs: fn(&Settings, &Settings) -> bool,
    #[cfg(feature = "file")]
    pub(crate) parse: fn(&str) -> Result<Change, String>,
    #[cfg(feature = "file")]
    pub(crate) show: fn(&Settings) -> String,
    #[cfg(feature = "file")]
    pub(crate) forms: fn() -> Vec<Form>,
}

impl Key {
    /// Why it would do nothing in a table of this kind, and what to do. `None` if it belongs there.
    pub(crate) fn misplaced_in(&self, kind: u8) -> Option<&'static str> {
        let side = if kind & INBOUND == 0 { OUTBOUND } else { INBOUND };
        (self.tables & kind == 0).then_some(match (self.tables & side, kind) {
            (0, SERVER | SERVER_OPERATION) => {
                "applies to dependencies only, as a server just bounds and admits its calls; \
                 remove it, or move it to the dependency that it is meant for"
            }
            (0, _) => "applies to a server's own operations only; move it to `[server.operations.NAME]`",
            (_, DEPENDENCY | SERVER) => "applies to one operation only; move it to that operation",
            _ => "cannot differ between operations, as they share what it sets; move it to the table above",
        })
    }
}

/// A key is named by its field's path in [`Settings`], and is described by that field's rustdoc.
macro_rules! key {
    (budget $part:ident: $tables:expr) => {
        Key {
            name: concat!("retry.budget.", stringify!($part)),
            tables: $tables,
            // Turning the budget back on gives it the built-in size, which must not be mistaken for
            // setting a size.
            differs: |own, inherited| {
                own.retry.budget.get().is_some_and(|own| {
                    own != BudgetSettings::default()
                        && own.$part != inherited.retry.budget.get().unwrap_or_default().$part
                })
            },
            #[cfg(feature = "file")]
            parse: |text| {
                change(text, |settings, value| {
                    // Setting a part of the budget turns it back on.
                    let mut budget = settings.retry.budget.get().unwrap_or_default();
                    budget.$part = value;
                    settings.retry.budget = budget.into();
                })
            },
            #[cfg(feature = "file")]
            show: |settings| settings.retry.budget.get().map(|budget| budget.$part).show(),
            #[cfg(feature = "file")]
            forms: || forms_of(|settings| settings.retry.budget.get().unwrap_or_default().$part),
        }
    };
    ($first:ident $(.$rest:ident)*: $tables:expr) => {
        Key {
            name: concat!(stringify!($first) $(, ".", stringify!($rest))*),
            tables: $tables,
            differs: |own, inherited| own.$first$(.$rest)* != inherited.$first$(.$rest)*,
            #[cfg(feature = "file")]
            parse: |text| change(text, |settings, value| settings.$first$(.$rest)* = value),
            #[cfg(feature = "file")]
            show: |settings| settings.$first$(.$rest)*.show(),
            #[cfg(feature = "file")]
            forms: || forms_of(|settings| settings.$first$(.$rest)*.clone()),
        }
    };
}

pub(crate) static KEYS: &[Key] = &[
    key!(owner: ANY),
    key!(critical: DEPENDENCY),
    key!(route: OPERATIONS),
    key!(read_only: OPERATIONS),
    key!(idempotent: OPERATIONS),
    key!(health_check: SERVER_OPERATION),
    key!(idempotency_keys: OUTBOUND),
    key!(streaming: ANY),
    key!(buffer_response: OUTBOUND),
    key!(observe_only: ANY),
    key!(max_keys: WHOLE),
    key!(deadline.total: ANY),
    key!(deadline.attempt: OUTBOUND),
    key!(deadline.connect: DEPENDENCY),
    key!(deadline.idle: ANY),
    key!(deadline.propagate: OUTBOUND),
    key!(deadline.header: ANY),
    key!(deadline.format: ANY),
    key!(retry.attempts: OUTBOUND),
    key!(retry.window: OUTBOUND),
    key!(retry.queue: OUTBOUND),
    key!(retry.backoff.base: OUTBOUND),
    key!(retry.backoff.factor: OUTBOUND),
    key!(retry.backoff.max: OUTBOUND),
    key!(retry.backoff.jitter: OUTBOUND),
    key!(retry.budget: OUTBOUND),
    key!(budget initial: DEPENDENCY),
    key!(budget per_success: DEPENDENCY),
    key!(budget max: DEPENDENCY),
    key!(retry.max_hint: OUTBOUND),
    key!(retry.max_body: ANY),
    key!(retry.max_recorded: WHOLE),
    key!(retry.statuses: OUTBOUND),
    key!(retry.never_statuses: OUTBOUND),
    key!(circuit.consecutive_failures: OUTBOUND),
    key!(circuit.failure_rate: OUTBOUND),
    key!(circuit.slow_call_rate: OUTBOUND),
    key!(circuit.slow_call: OUTBOUND),
    key!(circuit.window: OUTBOUND),
    key!(circuit.min_calls: OUTBOUND),
    key!(circuit.open_for: OUTBOUND),
    key!(circuit.probes: OUTBOUND),
    key!(circuit.successes: OUTBOUND),
    key!(bulkhead.limit: ANY),
    key!(bulkhead.queue: ANY),
    key!(bulkhead.adaptive: ANY),
    key!(bulkhead.priority: ANY),
    key!(pace.rate: OUTBOUND),
    key!(pace.burst: OUTBOUND),
    key!(pace.adaptive: OUTBOUND),
    key!(hedge.enabled: OUTBOUND),
    key!(hedge.quantile: OUTBOUND),
    key!(hedge.delay: OUTBOUND),
    key!(fallback.total: ANY),
    key!(fallback.stale_for: OUTBOUND),
    key!(fallback.stale_bytes: DEPENDENCY),
    key!(fallback.stale_max_body: OUTBOUND),
    key!(fallback.public: OPERATION),
];
