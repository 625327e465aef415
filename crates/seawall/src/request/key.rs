//! The key that state is kept under, and the names that errors and events show for it.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use http::Method;
use http::uri::{Authority, Scheme, Uri};

/// The key that a request's state is kept under, with what is needed to match it to a route.
#[derive(Debug, Default)]
pub struct Target<'r> {
    pub(crate) key: Key<'r>,
    /// Set unless the caller named the operation. A route that matches it replaces the key's.
    pub(crate) line: Option<RequestLine<'r>>,
    /// How sure it is that the key's operation exists.
    pub(crate) existence: Existence,
}

/// The part of a request that routes match.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RequestLine<'r> {
    pub(crate) method: &'r Method,
    pub(crate) path: &'r str,
}

/// What is known of whether an operation exists. A more certain value compares as greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Existence {
    /// Nothing shows that it exists, and a peer may have invented its name, so events leave that
    /// out.
    Doubted,
    /// This program asked for it, and has not yet been told otherwise.
    Assumed,
    /// The program or its policy named it, or a call to it has been answered.
    #[default]
    Certain,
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
    /// As the request spells it, until the origin has been [normalised](Self::normalise).
    authority: Cow<'r, str>,
}

impl<'r> Origin<'r> {
    /// Nothing is parsed here, since the usual spelling already is the normal one.
    #[inline]
    pub(crate) fn of(uri: &'r Uri) -> Option<Self> {
        let authority = uri.authority()?.as_str().into();
        Some(Self { secure: uri.scheme() == Some(&Scheme::HTTPS), authority })
    }

    /// Puts it in lower case, with no credentials and no default port.
    pub(crate) fn normalise(&mut self) {
        let default_port = if self.secure { ":443" } else { ":80" };
        let is_plain = |byte: u8| !byte.is_ascii_uppercase() && byte != b'@';
        let has_odd_port = self.authority.ends_with(':') || self.authority.contains(":0");
        if !self.authority.bytes().all(is_plain)
            || self.authority.ends_with(default_port)
            || has_odd_port
        {
            let (host, port) = self.address();
            let spelled = format!("{host}:{port}");
            self.authority =
                spelled.strip_suffix(default_port).unwrap_or(&spelled).to_owned().into();
        }
    }

    fn address(&self) -> (String, u16) {
        let authority = Authority::try_from(&*self.authority).ok();
        let host = authority.as_ref().map_or("", Authority::host).to_ascii_lowercase();
        let port = authority.and_then(|authority| authority.port_u16());
        (host, port.unwrap_or(if self.secure { 443 } else { 80 }))
    }
}

/// A key that a table owns. It hashes as a borrowed one does, so lookups need not allocate.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct OwnedKey(pub(crate) Key<'static>);

impl Key<'_> {
    pub(crate) fn into_owned(self) -> OwnedKey {
        let own = |text: Cow<'_, str>| Cow::Owned(text.into_owned());
        OwnedKey(Key {
            origin: self
                .origin
                .map(|origin| Origin { authority: own(origin.authority), secure: origin.secure }),
            operation: self.operation.map(own),
            partition: self.partition.map(own),
            channel: self.channel,
        })
    }

    /// The bytes of text in it.
    pub(crate) fn size(&self) -> usize {
        let host = self.origin.as_ref().map(|origin| &origin.authority);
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
        let (host, port) = self.address();
        write!(f, "{scheme}://{host}:{port}")
    }
}

/// The parts of a key that may be shown. A partition may name a tenant, so it is not one.
#[derive(Debug)]
pub(crate) struct Names {
    pub(crate) dependency: Option<Arc<str>>,
    pub(crate) origin: Option<String>,
    /// The origin's host and port.
    pub(crate) address: Option<(String, u16)>,
    pub(crate) operation: Option<String>,
}

impl Names {
    pub(crate) fn of(dependency: Option<Arc<str>>, key: &Key<'_>) -> Self {
        Self {
            dependency,
            origin: key.origin.as_ref().map(Origin::to_string),
            address: key.origin.as_ref().map(Origin::address),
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
