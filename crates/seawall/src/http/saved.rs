//! A request set aside, to be rebuilt only if it is needed again.

use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::task::{Context, Poll};

use http::uri::{Parts, PathAndQuery};
use http::{
    Extensions, HeaderMap, HeaderName, HeaderValue, Method, Request, Response, Uri, Version,
};

use super::ReplayBody;
use super::body::SavedBody;
use crate::cause::{self, Dyn};
use crate::protocol::{Handover, Protocol, Replay, SaveTerms};
use crate::request::Upload;
use crate::transport;
use crate::{Body, Effect, Error, Turnover, Verdict};

/// The most of a failed response's body that is kept while the call is retried.
const MAX_DRAINED: usize = 64 * 1024;

pub struct SavedRequest {
    method: Method,
    version: Version,
    /// The URI's parts, then each header's name and value, in pairs that start with their
    /// lengths. One copy of the bytes costs half as much as cloning the map.
    fields: Vec<u8>,
    extensions: Extensions,
    body: SavedBody,
}

impl<P, B> Replay<Request<B>> for P
where
    P: Protocol<Request<B>, Saved = SavedRequest, Response = Response<Body>> + Wire,
    B: ReplayBody,
{
    #[inline]
    fn save(
        &self,
        request: &mut Request<B>,
        upload: &mut Option<Arc<Upload>>,
        terms: SaveTerms<'_>,
    ) -> SavedRequest {
        let body = SavedBody::of(request.body_mut(), upload, terms, self.is_grpc());
        if let Some(upload) = upload {
            request.extensions_mut().insert(upload.clone());
        }
        SavedRequest {
            method: request.method().clone(),
            version: request.version(),
            fields: flatten(request.uri(), request.headers()),
            extensions: request.extensions().clone(),
            body,
        }
    }

    fn is_whole(saved: &SavedRequest) -> bool {
        saved.body.is_whole()
    }

    fn is_complete(saved: &SavedRequest) -> bool {
        saved.body.is_complete()
    }

    fn hand_over(request: &mut Request<B>, terms: &Handover) {
        super::handover::strip(request, terms);
    }

    #[cfg(feature = "stale")]
    fn cache_slot(
        request: &mut Request<B>,
        state: &crate::state::KeyRef,
    ) -> Option<Box<dyn crate::protocol::CacheSlot<Response<Body>>>> {
        super::stale::cache_slot(request, state)
    }

    fn restore(saved: &mut SavedRequest) -> Option<Request<B>> {
        let (uri, headers) = unflatten(&saved.fields)?;
        let mut request = Request::new(B::from_body(saved.body.replay()));
        *request.method_mut() = saved.method.clone();
        *request.uri_mut() = uri;
        *request.version_mut() = saved.version;
        *request.headers_mut() = headers;
        *request.extensions_mut() = saved.extensions.clone();
        Some(request)
    }

    fn poll_drain(response: &mut Response<Body>, cx: &mut Context<'_>) -> Poll<()> {
        let body = response.body_mut();
        body.poll_buffer(MAX_DRAINED, cx).map(|()| body.drop_unbuffered())
    }

    fn stop_draining(response: &mut Response<Body>) {
        response.body_mut().drop_unbuffered();
    }
}

/// The protocols whose requests are `http::Request`s.
pub trait Wire {
    fn is_grpc(&self) -> bool;
}

impl SavedRequest {
    /// A hash of the method, the path and the query.
    pub(super) fn fingerprint(&self) -> u64 {
        let target = (&self.method, fields_of(&self.fields).nth(1));
        BuildHasherDefault::<DefaultHasher>::default().hash_one(target)
    }

    pub(super) fn method(&self) -> &Method {
        &self.method
    }

    /// Corrects the effect of an attempt that ended in `error`, using whether a connection read its
    /// body.
    pub(super) fn prove(&self, error: &Error, verdict: &mut Verdict) {
        let causes = || error.inner_error().into_iter().flat_map(cause::chain);
        if verdict.turnover == Some(Turnover::GoAway) {
            // The body was read, so the request had a stream, and h2 fails a stream with a GOAWAY
            // only if it is beyond the last one that the server will process.
            if self.body.was_sent() {
                verdict.effect = Effect::NotApplied;
            }
            // A layer further out has seen some other attempt's body, so it must not draw this
            // conclusion again.
            verdict.turnover = Some(Turnover::Closed);
        }
        if verdict.effect == Effect::Unknown {
            if causes().any(Dyn::is::<hyper::Error>) && self.body.withdraw_message() {
                verdict.effect = Effect::NotApplied;
            }
        } else if self.body.was_sent() && causes().any(transport::is_connect) {
            // Some connection took the request, so this one was for a later step, such as a redirect.
            verdict.effect = Effect::Unknown;
        }
    }
}

#[inline]
fn flatten(uri: &Uri, headers: &HeaderMap) -> Vec<u8> {
    let mut fields = Vec::with_capacity(512);
    let mut put = |name: &[u8], value: &[u8], is_sensitive: bool| {
        // `http` keeps each of these names below 64 KiB.
        let lengths =
            (value.len() as u64) << 17 | (name.len() as u64) << 1 | u64::from(is_sensitive);
        fields.extend_from_slice(&lengths.to_ne_bytes());
        fields.extend_from_slice(name);
        fields.extend_from_slice(value);
    };
    let authority = uri.authority().map_or("", |authority| authority.as_str());
    put(uri.scheme_str().unwrap_or_default().as_bytes(), authority.as_bytes(), false);
    put(&[], uri.path_and_query().map_or("", PathAndQuery::as_str).as_bytes(), false);
    for (name, value) in headers {
        put(name.as_ref(), value.as_bytes(), value.is_sensitive());
    }
    fields
}

/// Each name and value, and whether it is sensitive.
fn fields_of(mut rest: &[u8]) -> impl Iterator<Item = (&[u8], &[u8], bool)> {
    std::iter::from_fn(move || {
        let (lengths, tail) = rest.split_first_chunk()?;
        let lengths = u64::from_ne_bytes(*lengths);
        let (name, tail) = tail.split_at_checked(usize::from((lengths >> 1) as u16))?;
        let (value, tail) = tail.split_at_checked(usize::try_from(lengths >> 17).ok()?)?;
        rest = tail;
        Some((name, value, lengths & 1 == 1))
    })
}

fn unflatten(flat: &[u8]) -> Option<(Uri, HeaderMap)> {
    let mut fields = fields_of(flat);
    let ((scheme, authority, _), (_, path, _)) = (fields.next()?, fields.next()?);
    let mut uri = Parts::default();
    (uri.scheme, uri.authority, uri.path_and_query) =
        (parse_part(scheme)?, parse_part(authority)?, parse_part(path)?);

    let mut headers = HeaderMap::new();
    for (name, value, is_sensitive) in fields {
        let mut value = HeaderValue::from_bytes(value).ok()?;
        value.set_sensitive(is_sensitive);
        headers.try_append(HeaderName::from_bytes(name).ok()?, value).ok()?;
    }
    Some((Uri::from_parts(uri).ok()?, headers))
}

/// `Some(None)` for a part that the URI does not have.
fn parse_part<'a, T: TryFrom<&'a [u8]>>(field: &'a [u8]) -> Option<Option<T>> {
    if field.is_empty() { Some(None) } else { T::try_from(field).ok().map(Some) }
}

impl fmt::Debug for SavedRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SavedRequest").field("method", &self.method).finish_non_exhaustive()
    }
}
