//! HTTP messages as they are stored. These layouts are part of the stored format.

use std::future::ready;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use http_body_util::BodyExt;
use seawall::http::Redirected;
use seawall::{Body, BoxError, Effect, Report};
use serde::{Deserialize, Serialize};

pub(crate) static IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

/// Cookies, and what belongs to one connection or one moment.
const NEVER_STORED: [&str; 7] = [
    "connection",
    "date",
    "keep-alive",
    "proxy-connection",
    "set-cookie",
    "transfer-encoding",
    "upgrade",
];

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Headers(Vec<(String, Vec<u8>)>);

impl Headers {
    pub(crate) fn of(headers: &HeaderMap, is_kept: impl Fn(&HeaderName) -> bool) -> Self {
        let kept = headers.iter().filter(|(name, _)| is_kept(name));
        Self(kept.map(|(name, value)| (name.to_string(), value.as_bytes().to_vec())).collect())
    }

    pub(crate) fn restore(self) -> Result<HeaderMap, BoxError> {
        let mut headers = HeaderMap::new();
        for (name, value) in self.0 {
            headers.try_append(HeaderName::try_from(name)?, HeaderValue::try_from(value)?)?;
        }
        Ok(headers)
    }
}

#[derive(Serialize, Deserialize)]
struct StoredResponse<'a> {
    status: u16,
    headers: Headers,
    body: &'a [u8],
    trailers: Option<Headers>,
}

/// A response as a ledger records it, for [`Ledger::resolve`](crate::Ledger::resolve). Cookies
/// and the headers of one connection are left out.
#[must_use]
pub fn encode_response(
    status: StatusCode,
    headers: &HeaderMap,
    body: &[u8],
    trailers: Option<&HeaderMap>,
) -> Vec<u8> {
    let kept = |headers| Headers::of(headers, |name| !NEVER_STORED.contains(&name.as_str()));
    let (status, headers, trailers) = (status.as_u16(), kept(headers), trailers.map(kept));
    // Writing numbers and strings to memory has no way to fail.
    postcard::to_stdvec(&StoredResponse { status, headers, body, trailers }).unwrap_or_default()
}

/// The response that a ledger has recorded for an HTTP or gRPC request.
///
/// # Errors
/// If `recorded` is not one.
pub fn decode_response(recorded: &[u8]) -> Result<Response<Body>, BoxError> {
    let StoredResponse { status, headers, body, trailers } = postcard::from_bytes(recorded)?;
    let body = Body::from(Bytes::copy_from_slice(body));
    let body = match trailers {
        Some(trailers) => Body::new(body.with_trailers(ready(Some(Ok(trailers.restore()?))))),
        None => body,
    };
    let mut response = Response::builder().status(status).body(body)?;
    *response.headers_mut() = headers.restore()?;
    Ok(response)
}

pub(crate) fn has_content_type(headers: &HeaderMap, prefix: &str) -> bool {
    let start = headers.get(CONTENT_TYPE).and_then(|value| value.as_bytes().get(..prefix.len()));
    start.is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()))
}

/// Whether a response that refuses its request speaks for all that was sent. A client may have
/// retried or been redirected, and the refusal says nothing of the requests before it.
pub(crate) fn was_turned_away(response: &Response<Body>) -> bool {
    let report = Report::of(response.extensions());
    report.effect == Effect::NotApplied
        || report.attempts <= 1 && response.extensions().get::<Redirected>().is_none()
}
