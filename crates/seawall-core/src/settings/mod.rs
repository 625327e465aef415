//! Every setting of every layer, with its default and the rules that it must meet.

mod bulkhead;
mod circuit;
mod deadline;
mod error;
mod fallback;
mod limit;
mod retry;

pub use self::bulkhead::BulkheadSettings;
pub use self::circuit::{CircuitSettings, Window};
pub use self::deadline::{DeadlineSettings, HeaderFormat};
pub use self::error::SettingsError;
use self::error::{require, require_count};
pub use self::fallback::FallbackSettings;
pub use self::limit::Limit;
pub use self::retry::{Backoff, BudgetSettings, Jitter, RetrySettings};

/// The settings in force for a dependency, a server, or one of their operations.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Settings {
    /// How long calls may take.
    pub deadline: DeadlineSettings,
    /// When and how failed calls are repeated.
    pub retry: RetrySettings,
    /// When a failing dependency is left alone.
    pub circuit: CircuitSettings,
    /// How many calls may be in flight.
    pub bulkhead: BulkheadSettings,
    /// How long fallbacks may take.
    pub fallback: FallbackSettings,
    /// Responses are long-lived: deadlines cover only the head, and `deadline.idle` bounds each
    /// gap in the body.
    pub streaming: bool,
    /// The dependency honours `Idempotency-Key`, so writes get one and may be repeated.
    pub idempotency_keys: bool,
    /// The operation changes nothing. Only an operation can declare this.
    pub read_only: bool,
    /// Applying the operation twice is the same as once. Only an operation can declare this.
    pub idempotent: bool,
    /// The requests that are this operation, such as `POST /charges/{id}/refunds`. Only an
    /// operation can have one.
    pub route: Option<String>,
    /// The most keys (origin, operation and partition) whose state is kept for a dependency.
    pub max_keys: u32,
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
            streaming: false,
            idempotency_keys: false,
            read_only: false,
            idempotent: false,
            route: None,
            max_keys: 10_000,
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
        require_count("max_keys", self.max_keys, 1..=1_000_000)?;
        let operation_only = [
            ("read_only", self.read_only),
            ("idempotent", self.idempotent),
            ("route", self.route.is_some()),
        ];
        operation_only.into_iter().try_for_each(|(field, is_set)| {
            let allowed = !is_set || level == Level::Operation;
            require(allowed, field, "applies to one operation only; move it to that operation")
        })
    }
}
