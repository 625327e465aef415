//! Names that only an environment variable has given.

use std::collections::BTreeSet;

/// Names of dependencies or operations whose real spelling is unknown.
///
/// A variable spells `user-db`, `user_db` and `User.DB` alike. If no file has the name, the real
/// spelling is learned only when the code asks for it.
#[derive(Clone, Debug, Default)]
pub(crate) struct LooseNames(BTreeSet<String>);

impl LooseNames {
    /// Adds a name that is already in the form of [`as_in_a_variable`].
    #[cfg(feature = "file")]
    pub(super) fn insert(&mut self, name: &str) {
        self.0.insert(name.to_owned());
    }

    /// The one that stands for `name`.
    pub(super) fn find(&self, name: &str) -> Option<&str> {
        if self.0.is_empty() {
            return None;
        }
        self.0.get(&as_in_a_variable(name)).map(String::as_str)
    }
}

/// `name` in lower case, with `_` for any punctuation.
pub(crate) fn as_in_a_variable(name: &str) -> String {
    name.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}
