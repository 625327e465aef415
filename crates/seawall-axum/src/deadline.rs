//! The deadline extractor.

use std::convert::Infallible;
use std::time::Duration;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;

/// Extracts the deadline that the request is being served under.
///
/// It holds `None` if no deadline layer is mounted, or if neither it nor the caller set a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deadline(pub Option<seawall::deadline::Deadline>);

impl Deadline {
    /// The time left, which is zero once it has passed.
    #[must_use]
    pub fn remaining(self) -> Option<Duration> {
        self.0.map(seawall::deadline::Deadline::remaining)
    }
}

impl<S: Sync> FromRequestParts<S> for Deadline {
    type Rejection = Infallible;

    async fn from_request_parts(_: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self(seawall::deadline::Deadline::current()))
    }
}
