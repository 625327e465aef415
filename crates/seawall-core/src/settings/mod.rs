//! Every setting of every layer, with its default and the rules that it must meet.

mod bulkhead;
mod circuit;
mod deadline;
mod description;
mod error;
mod fallback;
mod hedge;
mod limit;
mod pace;
mod retry;
mod statuses;

pub use self::bulkhead::{BulkheadSettings, Priority};
pub use self::circuit::{CircuitSettings, Window};
pub use self::deadline::{DeadlineSettings, HeaderFormat};
pub use self::description::describe;
use self::description::described;
pub use self::error::SettingsError;
use self::error::{require, require_count};
pub use self::fallback::FallbackSettings;
pub use self::hedge::HedgeSettings;
pub use self::limit::Limit;
pub use self::pace::{PaceSettings, Rate};
pub use self::retry::{Backoff, BudgetSettings, Jitter, RetrySettings};
pub use self::statuses::Statuses;

described! {
    /// The settings in force for a dependency, a server, or one of their operations.
    #[derive(Clone, Debug, PartialEq)]
    #[non_exhaustive]
    pub struct Settings {
        /// How long calls may take.
        pub deadline: DeadlineSettings,
        /// When and how failed calls are repeated.
        pub retry: RetrySettings,
        /// When the circuit breaker stops calling a failing dependency.
        pub circuit: CircuitSettings,
        /// How many calls may be in flight.
        pub bulkhead: BulkheadSettings,
        /// How long fallbacks may take, and whether stale copies are kept.
        pub fallback: FallbackSettings,
        /// When a slow read is sent twice.
        pub hedge: HedgeSettings,
        /// The rate limit: how fast calls may start.
        #[doc(alias = "rate_limit")]
        pub pace: PaceSettings,
        /// Reads a 2xx response of up to this size whole before returning it, so that a failure in
        /// its body is retried too. A longer one streams on from there.
        pub buffer_response: Option<usize>,
        /// Calls are long-lived, so `deadline.idle` bounds each silence in place of the built-in
        /// total.
        pub streaming: bool,
        /// The dependency honours `Idempotency-Key`, so writes get one and may be repeated.
        pub idempotency_keys: bool,
        /// The operation changes nothing. An explicit `false` overrules a safe HTTP method. Only an
        /// operation can declare this.
        pub read_only: bool,
        /// Applying the operation twice is the same as once. An explicit `false` overrules an
        /// idempotent HTTP method. Only an operation can declare this.
        pub idempotent: bool,
        /// The requests that are this operation, such as `POST /charges/{id}/refunds`. Only an
        /// operation can have one.
        pub route: Option<String>,
        /// Whether the operation is a health check, which a server never sheds or counts against a
        /// limit. When it is not set, the usual paths such as `/healthz` are. Only an operation of
        /// a server can declare this.
        pub health_check: Option<bool>,
        /// The most keys (origin, operation and partition) whose state is kept for a dependency.
        pub max_keys: u32,
        /// Circuits, bulkheads and pacing report what they would refuse or hold back, and let it
        /// pass.
        pub observe_only: bool,
        /// The service is not ready while this dependency is down.
        pub critical: bool,
        /// The team or person responsible. It is shown to operators, and changes nothing.
        pub owner: Option<String>,
        /// Which of the fields above were set to their default value on purpose.
        #[doc(hidden)]
        pub explicit: Explicit,
    }
}

/// The settings for which stating the default means something other than saying nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Explicit {
    /// `deadline.total` was set, so it also cuts transfers that are making progress.
    pub total: bool,
    /// `retry.attempts` was set, so it is never exceeded.
    pub attempts: bool,
    /// `read_only` was set, so `false` overrules a safe HTTP method.
    pub read_only: bool,
    /// `idempotent` was set, so `false` overrules an idempotent HTTP method.
    pub idempotent: bool,
}

/// What a group of settings applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// A whole dependency or server.
    Whole,
    /// One operation.
    Operation,
}

impl Default for Settings {
    /// The defaults for an outbound dependency.
    fn default() -> Self {
        Self {
            deadline: DeadlineSettings::default(),
            retry: RetrySettings::default(),
            circuit: CircuitSettings::default(),
            bulkhead: BulkheadSettings::default(),
            fallback: FallbackSettings::default(),
            hedge: HedgeSettings::default(),
            pace: PaceSettings::default(),
            buffer_response: None,
            streaming: false,
            idempotency_keys: false,
            read_only: false,
            idempotent: false,
            route: None,
            health_check: None,
            max_keys: 10_000,
            observe_only: false,
            critical: false,
            owner: None,
            explicit: Explicit::default(),
        }
    }
}

impl Settings {
    /// The defaults for a server.
    #[must_use]
    pub fn server() -> Self {
        let mut settings = Self::default();
        settings.deadline.idle = Limit::Unlimited;
        settings.bulkhead.limit = Some(Limit::Unlimited);
        settings.bulkhead.queue = 1024;
        settings
    }

    /// These settings after `change`, with a note of which [`Explicit`] ones it assigns.
    #[doc(hidden)]
    #[must_use]
    pub fn changed_by(&self, change: impl Fn(&mut Self)) -> Self {
        // An assignment cannot be seen directly. But a field that starts with two different
        // values, and ends with the same one, must have been assigned.
        let (mut changed, mut other) = (self.clone(), self.clone());
        other.deadline.total = match self.deadline.total {
            Limit::Of(total) => Limit::Of(total / 2),
            Limit::Unlimited => DeadlineSettings::default().total,
        };
        (other.read_only, other.idempotent) = (!self.read_only, !self.idempotent);
        other.retry.attempts = self.retry.attempts ^ 1;
        change(&mut changed);
        change(&mut other);
        let total = changed.deadline.total;
        changed.explicit.total |= total == other.deadline.total || total != self.deadline.total;
        let attempts = changed.retry.attempts;
        changed.explicit.attempts |=
            attempts == other.retry.attempts || attempts != self.retry.attempts;
        changed.explicit.read_only |= changed.read_only == other.read_only;
        changed.explicit.idempotent |= changed.idempotent == other.idempotent;
        changed
    }

    /// Checks every field.
    ///
    /// # Errors
    /// The first field that is out of range or contradicts another.
    pub fn validate(&self, level: Level) -> Result<(), SettingsError> {
        self.deadline.validate()?;
        self.retry.validate()?;
        self.circuit.validate()?;
        self.bulkhead.validate()?;
        self.fallback.validate()?;
        self.hedge.validate()?;
        self.pace.validate()?;
        require(self.buffer_response != Some(0), "buffer_response", "must be above zero")?;
        require_count("max_keys", self.max_keys, 1..=1_000_000)?;
        let operation_only = [
            ("read_only", self.read_only),
            ("idempotent", self.idempotent),
            ("fallback.public", self.fallback.public),
            ("route", self.route.is_some()),
            ("health_check", self.health_check.is_some()),
        ];
        operation_only.into_iter().try_for_each(|(field, is_set)| {
            let allowed = !is_set || level == Level::Operation;
            require(allowed, field, "applies to one operation only; move it to that operation")
        })
    }
}
