//! Finds a request's operation from its method and path.

use std::collections::HashMap;
use std::sync::Arc;

use http::Method;

use crate::SettingsError;

/// The part of a request that routes match.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RequestLine<'r> {
    pub(crate) method: &'r Method,
    pub(crate) path: &'r str,
}

#[derive(Debug, Default)]
pub(crate) struct Routes(HashMap<Method, matchit::Router<Arc<str>>>);

impl Routes {
    /// Adds a route such as `POST /charges/{id}/refunds`.
    pub(super) fn add(&mut self, route: &str, operation: Arc<str>) -> Result<(), SettingsError> {
        let malformed = || {
            SettingsError::new("route", "must be a method and a path, such as \"GET /users/{id}\"")
        };
        let [method, path] = route.split_whitespace().collect::<Vec<_>>()[..] else {
            return Err(malformed());
        };
        let method = Method::try_from(&*method.to_ascii_uppercase()).map_err(|_| malformed())?;
        if !path.starts_with('/') || path.contains(['?', '#']) {
            return Err(malformed());
        }
        let added = self.0.entry(method).or_default().insert(path, operation);
        added.map_err(|error| SettingsError::new("route", format!("cannot be used: {error}")))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn operation(&self, line: RequestLine<'_>) -> Option<&str> {
        Some(self.0.get(line.method)?.at(line.path).ok()?.value)
    }
}
