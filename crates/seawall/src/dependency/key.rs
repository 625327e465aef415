//! What state is kept under, and what it is called in errors and events.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use super::Existence;
use crate::policy::RequestLine;

/// Whose state a request falls under.
#[derive(Debug, Default)]
pub struct Target<'r> {
    pub(crate) key: Key<'r>,
    /// Set unless the caller named the operation. A route that matches it replaces the key's.
    pub(crate) line: Option<RequestLine<'r>>,
    /// How sure it is that the key's operation exists.
    pub(crate) existence: Existence,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Key<'r> {
    pub(crate) origin: Option<Origin<'r>>,
    pub(crate) operation: Option<Cow<'r, str>>,
    pub(crate) partition: Option<Cow<'r, str>>,
    /// Which of the dependency's gRPC channels it goes through, where the origin is not known.
    pub(crate) channel: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Origin<'r> {
    pub(crate) secure: bool,
    /// In lower case.
    pub(crate) host: Cow<'r, str>,
    pub(crate) port: u16,
}

/// A key that a table owns. It hashes as a borrowed one does, so lookups need not allocate.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct OwnedKey(pub(super) Key<'static>);

impl Key<'_> {
    pub(super) fn into_owned(self) -> OwnedKey {
        let own = |text: Cow<'_, str>| Cow::Owned(text.into_owned());
        OwnedKey(Key {
            origin: self.origin.map(|Origin { secure, host, port }| Origin {
                secure,
                host: own(host),
                port,
            }),
            operation: self.operation.map(own),
            partition: self.partition.map(own),
            channel: self.channel,
        })
    }

    /// The bytes of text in it.
    pub(super) fn size(&self) -> usize {
        let host = self.origin.as_ref().map(|origin| &origin.host);
        [host, self.operation.as_ref(), self.partition.as_ref()]
            .into_iter()
            .flatten()
            .map(|text| text.len())
            .sum()
    }
}

impl papaya::Equivalent<OwnedKey> for Key<'_> {
    #[inline]
    fn equivalent(&self, owned: &OwnedKey) -> bool {
        *self == owned.0
    }
}

impl fmt::Display for Origin<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.secure { "https" } else { "http" };
        write!(f, "{scheme}://{}:{}", self.host, self.port)
    }
}

/// The parts of a key that may be shown. A partition may name a tenant, so it is not one.
#[derive(Debug)]
pub(crate) struct Names {
    pub(crate) dependency: Option<Arc<str>>,
    pub(crate) origin: Option<String>,
    pub(crate) operation: Option<String>,
}

impl Names {
    pub(super) fn of(dependency: Option<Arc<str>>, key: &Key<'_>) -> Self {
        Self {
            dependency,
            origin: key.origin.as_ref().map(Origin::to_string),
            operation: key.operation.as_deref().map(str::to_owned),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.parts().next().is_none()
    }

    fn parts(&self) -> impl Iterator<Item = &str> {
        [self.dependency.as_deref(), self.origin.as_deref(), self.operation.as_deref()]
            .into_iter()
            .flatten()
    }
}

impl fmt::Display for Names {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.parts().enumerate().try_for_each(|(index, part)| {
            write!(f, "{}{}", if index == 0 { "" } else { " " }, part.escape_debug())
        })
    }
}
