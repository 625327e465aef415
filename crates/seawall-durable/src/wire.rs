//! HTTP messages as they are stored. These layouts are part of the stored format.

use std::future::ready;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Response};
use http_body_util::BodyExt;
use seawall::{Body, BoxError};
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

pub(crate) fn encode_response(response: &Response<Body>, body: &[u8]) -> Option<Vec<u8>> {
    let kept = |headers| Headers::of(headers, |name| !NEVER_STORED.contains(&name.as_str()));
    let (status, trailers) =
        (response.status().as_u16(), response.body().held_trailers().map(kept));
    postcard::to_stdvec(&StoredResponse {
        status,
        headers: kept(response.headers()),
        body,
        trailers,
    })
    .ok()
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
    headers.get(CONTENT_TYPE).is_some_and(|value| value.as_bytes().starts_with(prefix.as_bytes()))
}
