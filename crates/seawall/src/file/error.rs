//! Why a policy could not be loaded.

use std::fmt;

/// A policy file or an environment variable that cannot be used.
#[derive(Clone, PartialEq, Eq)]
pub struct LoadError {
    pub(super) origin: String,
    pub(super) key: Option<String>,
    pub(super) problem: String,
}

impl LoadError {
    pub(super) fn new(
        origin: impl fmt::Display,
        key: Option<String>,
        problem: impl fmt::Display,
    ) -> Self {
        Self { origin: origin.to_string(), key, problem: problem.to_string() }
    }

    /// The file or the variable.
    #[must_use]
    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// The key's dotted path, if the problem is with one key.
    #[must_use]
    pub fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }
}

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key =
            self.key.as_ref().map(|key| format!("`{}` ", key.escape_debug())).unwrap_or_default();
        // A syntax error quotes the file, which must not be able to drive a terminal.
        let text = format!("{}: {key}{}", self.origin, self.problem.trim_end());
        f.write_str(&text.replace(|c: char| c.is_control() && c != '\n', " "))
    }
}

/// The same as `Display`, since this is what `main` prints when it returns one.
impl fmt::Debug for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for LoadError {}
