//! What happened on the way to a response.

use std::sync::Arc;
use std::time::Duration;

use seawall_core::Effect;
use seawall_core::retry::Stop;

use crate::ErrorKind;

/// What it took to get a response: the attempts, their effect, and any fallback.
///
/// For HTTP, see [`Report::of`]. For your own types, see [`Reported`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// How many times the request was handed to the inner service.
    pub attempts: u32,
    /// Why it was not tried again, if the last attempt failed.
    pub stop: Option<Stop>,
    /// How long the dependency asked callers to wait, however long that is.
    pub retry_after: Option<Duration>,
    /// Whether the request took effect, over all its attempts.
    pub effect: Effect,
    /// Set if a fallback gave the response.
    pub degraded: Option<Box<Degraded>>,
}

impl Report {
    pub(crate) const UNSENT: Self =
        Self { attempts: 0, effect: Effect::NotApplied, ..Self::UNEVENTFUL };

    /// The report of a call that was answered on its first attempt.
    pub(crate) const UNEVENTFUL: Self = Self {
        attempts: 1,
        stop: None,
        retry_after: None,
        effect: Effect::Applied,
        degraded: None,
    };
}

/// The mark on a response that a fallback gave.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Degraded {
    /// The name of the rung that gave it.
    pub rung: Arc<str>,
    /// How the primary call failed.
    pub reason: ErrorKind,
    /// How old the answer is, if it is a stale copy.
    pub age: Option<Duration>,
}

/// A value of your own together with its [`Report`], since it has no extensions to carry one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reported<T> {
    /// The value.
    pub value: T,
    /// What it took to get the value.
    pub report: Report,
}

impl<T> Reported<T> {
    /// Whether a fallback gave the value.
    pub fn is_degraded(&self) -> bool {
        self.report.degraded.is_some()
    }
}
