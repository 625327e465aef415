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

#[cfg_attr(not(feature = "schema"), expect(dead_code))]
pub(crate) struct Key {
    pub(crate) name: &'static str,
    /// The kinds of table in which it takes effect.
    pub(crate) tables: u8,
    pub(crate) about: &'static str,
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

/// A key is named by its field's path in [`Settings`].
macro_rules! key {
    (budget $part:ident: $tables:expr, $about:literal) => {
        Key {
            name: concat!("retry.budget.", stringify!($part)),
            tables: $tables,
            about: $about,
            // Merely turning the budget back on gives it the built-in size, which is no choice of size.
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
    ($first:ident $(.$rest:ident)*: $tables:expr, $about:literal) => {
        Key {
            name: concat!(stringify!($first) $(, ".", stringify!($rest))*),
            tables: $tables,
            about: $about,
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

#[rustfmt::skip]
pub(crate) static KEYS: &[Key] = &[
    key!(owner: ANY, "Who answers for it. It is shown, and changes nothing."),
    key!(critical: DEPENDENCY, "The service is not ready while this dependency is down."),
    key!(route: OPERATIONS, "The requests that are this operation, such as `POST /charges/{id}/refunds`."),
    key!(read_only: OPERATIONS, "The operation changes nothing. `false` overrules a safe HTTP method."),
    key!(idempotent: OPERATIONS, "Applying the operation twice is the same as once. `false` overrules an idempotent HTTP method."),
    key!(health_check: SERVER_OPERATION, "A server never sheds it or counts it against a limit. Unset, the usual paths such as `/healthz` are health checks."),
    key!(idempotency_keys: OUTBOUND, "It honours `Idempotency-Key`, so writes get one and may be repeated."),
    key!(streaming: ANY, "Calls are long-lived, so `deadline.idle` bounds each silence in place of the built-in total."),
    key!(buffer_response: OUTBOUND, "Reads a 2xx response of up to this size whole, so that a failure in its body is retried."),
    key!(observe_only: ANY, "Circuits, bulkheads and pacing report what they would refuse, and let it pass."),
    key!(max_keys: WHOLE, "The most keys (origin, operation and partition) whose state is kept."),
    key!(deadline.total: ANY, "The time for all attempts, waits and the response body. On a server, until the head. Until it is set, progress renews it."),
    key!(deadline.attempt: OUTBOUND, "The time for one attempt."),
    key!(deadline.connect: DEPENDENCY, "The time to resolve a name and connect, on clients that Seawall builds. Read when one is built."),
    key!(deadline.idle: ANY, "The longest silence in a stream."),
    key!(deadline.propagate: OUTBOUND, "Requests tell the dependency how much time is left."),
    key!(deadline.header: ANY, "The header that carries it on HTTP. A server reads this one too."),
    key!(deadline.format: ANY, "How that header is written: `grpc` or `millis`."),
    key!(retry.attempts: OUTBOUND, "The most attempts for one call, the first included."),
    key!(retry.backoff.base: OUTBOUND, "The first wait, before jitter."),
    key!(retry.backoff.factor: OUTBOUND, "How much each wait grows."),
    key!(retry.backoff.max: OUTBOUND, "The longest wait."),
    key!(retry.backoff.jitter: OUTBOUND, "`full`, `decorrelated`, `none`, or the fraction that may be taken off."),
    key!(retry.budget: OUTBOUND, "`unlimited` lets retries and hedges go unpaid."),
    key!(budget initial: DEPENDENCY, "The tokens that each origin starts with."),
    key!(budget per_success: DEPENDENCY, "The tokens earned by a success."),
    key!(budget max: DEPENDENCY, "The most tokens held."),
    key!(retry.max_hint: OUTBOUND, "The longest wait that the dependency may ask for."),
    key!(retry.max_body: ANY, "The most of a streaming request body that is recorded to be sent again."),
    key!(retry.max_recorded: WHOLE, "The most that is recorded from all request bodies at one time."),
    key!(retry.statuses: OUTBOUND, "HTTP statuses that are transient, in addition to the built-in ones."),
    key!(retry.never_statuses: OUTBOUND, "HTTP statuses that are never retried."),
    key!(circuit.consecutive_failures: OUTBOUND, "Opens after this many failures in a row."),
    key!(circuit.failure_rate: OUTBOUND, "Opens when this share of the window has failed."),
    key!(circuit.slow_call_rate: OUTBOUND, "Opens when this share of the window was slow."),
    key!(circuit.slow_call: OUTBOUND, "The time to the response head from which a call is slow."),
    key!(circuit.window: OUTBOUND, "The calls that rates are taken over: a duration or a number of calls."),
    key!(circuit.min_calls: OUTBOUND, "The fewest calls in the window for a rate to count."),
    key!(circuit.open_for: OUTBOUND, "A fixed wait before probing."),
    key!(circuit.probes: OUTBOUND, "The most probes awaiting an answer."),
    key!(circuit.successes: OUTBOUND, "The successful probes that close it."),
    key!(bulkhead.limit: ANY, "The most calls in flight, each until its body ends. Unset, 1024 may await a head."),
    key!(bulkhead.queue: ANY, "The most calls waiting for a slot or a turn."),
    key!(bulkhead.adaptive: ANY, "Tightens the limit when queueing makes calls miss their deadlines."),
    key!(bulkhead.priority: ANY, "`critical`, `normal` or `sheddable`."),
    key!(pace.rate: OUTBOUND, "The fastest that calls may start, such as `100/s`."),
    key!(pace.burst: OUTBOUND, "How many calls may start together after a lull."),
    key!(pace.adaptive: OUTBOUND, "Learns the rate from 429s."),
    key!(hedge.enabled: OUTBOUND, "Sends a slow read a second time."),
    key!(hedge.quantile: OUTBOUND, "The share of calls that are answered before a hedge is sent."),
    key!(hedge.delay: OUTBOUND, "A fixed delay, in place of a learned one."),
    key!(fallback.total: ANY, "The time for the primary and every rung. Unset, twice `deadline.total`."),
    key!(fallback.stale_for: OUTBOUND, "Keeps HTTP responses, to serve for this long past their freshness on a failure."),
    key!(fallback.stale_bytes: DEPENDENCY, "The most memory that copies take. Read when the cache is first used."),
    key!(fallback.stale_max_body: OUTBOUND, "The longest body that is kept."),
    key!(fallback.public: OPERATION, "The operation answers every caller alike, so all may be served one copy."),
];
