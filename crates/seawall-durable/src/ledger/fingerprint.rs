//! What makes two requests the same request.

use std::sync::Arc;

use axum::extract::OriginalUri;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderMap, HeaderName, Uri};
use memchr::memmem;

use crate::text::digest;

type Replacement = dyn Fn(&Parts, &[u8]) -> Vec<u8> + Send + Sync;

/// How a layer tells requests apart.
#[derive(Clone, Default)]
pub(super) struct Fingerprint {
    pub(super) headers: Vec<HeaderName>,
    /// Stands in for the method, the URI and the body.
    pub(super) replacement: Option<Arc<Replacement>>,
}

impl Fingerprint {
    pub(super) fn is_default(&self) -> bool {
        self.headers.is_empty() && self.replacement.is_none()
    }

    pub(super) fn of(&self, head: &Parts, body: &[u8]) -> String {
        let request = match &self.replacement {
            Some(replacement) => digest(&[&replacement(head, body)]),
            None => {
                let line = [head.method.as_str().as_bytes(), target(original_uri(head))];
                digest(&[&line[..], &pieces(&head.headers, body)].concat())
            }
        };
        // Hashing the digest again also keeps this from ever being a fingerprint of format 1.
        let mut parts = vec![request.as_bytes()];
        for name in &self.headers {
            for value in head.headers.get_all(name) {
                parts.extend([name.as_ref(), value.as_bytes()]);
            }
        }
        digest(&parts)
    }
}

/// Makes the fingerprint that the request has if it was stored in format 1. It is seldom needed,
/// so the body is hashed only then.
pub(super) fn of_format_1(head: &Parts, body: bytes::Bytes) -> impl Fn() -> String + use<> {
    let (method, uri) = (head.method.clone(), head.uri.clone());
    move || digest(&[method.as_str().as_bytes(), target(&uri), &body])
}

/// The URI as the caller sent it. axum's `nest` takes its prefix off the request's own.
pub(super) fn original_uri(head: &Parts) -> &Uri {
    head.extensions.get().map_or(&head.uri, |OriginalUri(uri)| uri)
}

fn target(uri: &Uri) -> &[u8] {
    uri.path_and_query().map_or("", |target| target.as_str()).as_bytes()
}

/// The body, without the boundaries if it is multipart. Clients pick a new boundary for each try.
fn pieces<'a>(headers: &HeaderMap, body: &'a [u8]) -> Vec<&'a [u8]> {
    /// It bounds the memory that a body of nothing but boundaries can take.
    const MAX_PIECES: usize = 10_000;

    let Some(delimiter) = delimiter(headers) else { return vec![body] };
    let (mut pieces, mut start) = (Vec::new(), 0);
    let starts_line = |&at: &usize| at == 0 || body[..at].ends_with(b"\n");
    for at in memmem::find_iter(body, &delimiter).filter(starts_line).take(MAX_PIECES) {
        pieces.push(&body[start..at]);
        start = at + delimiter.len();
    }
    pieces.push(&body[start..]);
    pieces
}

fn delimiter(headers: &HeaderMap) -> Option<String> {
    let media_type: mime::Mime = headers.get(CONTENT_TYPE)?.to_str().ok()?.parse().ok()?;
    let boundary = media_type.get_param(mime::BOUNDARY)?;
    (media_type.type_() == mime::MULTIPART).then(|| format!("--{boundary}"))
}
