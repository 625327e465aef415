//! A setting that can be switched off.

use std::time::Duration;

/// A limit, or none. "Unlimited" is spelled out, because zero never means it.
///
/// A plain value converts with `.into()`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Limit<T> {
    /// This much.
    Of(T),
    /// No limit.
    Unlimited,
}

impl<T> Limit<T> {
    /// The limit, if there is one.
    #[inline]
    pub fn get(self) -> Option<T> {
        match self {
            Self::Of(limit) => Some(limit),
            Self::Unlimited => None,
        }
    }
}

impl Limit<Duration> {
    /// The limit, or the longest duration there is.
    #[inline]
    #[must_use]
    pub fn or_max(self) -> Duration {
        self.get().unwrap_or(Duration::MAX)
    }
}

impl<T> From<T> for Limit<T> {
    fn from(limit: T) -> Self {
        Self::Of(limit)
    }
}
