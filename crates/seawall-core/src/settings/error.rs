//! The error for a setting that cannot be used.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::Limit;

/// A setting that is out of range or contradicts another.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{field}` {problem}")]
pub struct SettingsError {
    field: String,
    problem: String,
}

impl SettingsError {
    /// An error in `field`. `problem` continues the sentence that the field's name begins.
    pub fn new(field: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { field: field.into(), problem: problem.into() }
    }

    /// The same error, with its field placed under `table`.
    #[must_use]
    pub fn within(self, table: &str) -> Self {
        Self { field: format!("{table}.{}", self.field), ..self }
    }

    /// The field's dotted path, such as `dependencies.payments.retry.attempts`.
    #[must_use]
    pub fn field(&self) -> &str {
        &self.field
    }

    /// What is wrong with it, and what to do.
    #[must_use]
    pub fn problem(&self) -> &str {
        &self.problem
    }
}

pub(super) type Checked = Result<(), SettingsError>;

pub(super) fn require(holds: bool, field: &str, problem: &str) -> Checked {
    if holds { Ok(()) } else { Err(SettingsError::new(field, problem)) }
}

pub(super) fn require_count(field: &str, count: u32, range: RangeInclusive<u32>) -> Checked {
    let problem = format!("must be from {} to {}, not {count}", range.start(), range.end());
    require(range.contains(&count), field, &problem)
}

pub(super) fn require_share(field: &str, share: f64) -> Checked {
    let problem = format!("must be above 0 and at most 1 (0.5 is a half), not {share}");
    require(share > 0.0 && share <= 1.0, field, &problem)
}

pub(super) fn require_timeout(field: &str, timeout: Limit<Duration>) -> Checked {
    let problem = "must be above zero; for no limit, set it to unlimited";
    require(timeout != Limit::Of(Duration::ZERO), field, problem)
}
