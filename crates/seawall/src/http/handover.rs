//! Removes credentials from a request before a fallback sends it to another provider.

use std::mem;

use http::uri::Authority;
use http::{HeaderName, Request, Uri};

use super::headers::harmless::is_portable;
use super::headers::idempotency::IDEMPOTENCY_KEY;
use crate::protocol::{Handover, Protocol};
use crate::{Options, Rung};

impl<P: Protocol<Request<B>>, B> Rung<P, Request<B>> {
    /// Passes a header on to this rung's service, which otherwise gets only those that cannot be
    /// credentials.
    pub fn keep_header(mut self, name: HeaderName) -> Self {
        self.handover.kept_headers.push(name);
        self
    }
}

/// Removes all that may be a credential. Any header that is not known to be harmless may be one.
pub(super) fn strip<B>(request: &mut Request<B>, terms: &Handover) {
    let is_kept = |name: &HeaderName| {
        is_portable(name)
            || terms.kept_headers.contains(name)
            || terms.shares_keys && name == IDEMPOTENCY_KEY
    };
    let unwanted: Vec<_> =
        request.headers().keys().filter(|name| !is_kept(name)).cloned().collect();
    for name in unwanted {
        request.headers_mut().remove(name);
    }
    if let (false, Some(options)) =
        (terms.shares_keys, request.extensions_mut().get_mut::<Options>())
    {
        options.forget_key();
    }

    #[cfg(feature = "stale")]
    super::stale::remove_check(request);

    let mut uri = mem::take(request.uri_mut()).into_parts();
    uri.authority = uri.authority.and_then(|authority| {
        authority.as_str().rsplit('@').next().and_then(|host| Authority::try_from(host).ok())
    });
    *request.uri_mut() = Uri::from_parts(uri).unwrap_or_default();
}
