//! What the peers lack for HTTP, written for them: a deadline header, and a slot held by the body.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use bytes::Bytes;
use futures_util::TryFutureExt;
use http::{HeaderValue, Response};
use http_body::Frame;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tower::ServiceExt;

use super::{LIMIT, Peer, TIMEOUT};
use crate::work::{Failed, HttpRequest, Streamed};

/// Outside the retries: notes when the call must end.
pub fn start_deadline<R>(inner: impl Peer<HttpRequest, R>) -> impl Peer<HttpRequest, R> {
    inner.map_request(|mut request: HttpRequest| {
        request.extensions_mut().insert(Instant::now() + TIMEOUT);
        request
    })
}

/// Inside them: writes the time that is left.
pub fn write_deadline<R>(
    inner: impl Peer<HttpRequest, R, Error = Failed>,
) -> impl Peer<HttpRequest, R, Error = Failed> {
    inner.map_request(|mut request: HttpRequest| {
        if let Some(deadline) = request.extensions().get::<Instant>() {
            let left = deadline.saturating_duration_since(Instant::now()).as_micros() as u64;
            let value = HeaderValue::try_from(format!("{left}u")).unwrap();
            request.headers_mut().insert("grpc-timeout", value);
        }
        request
    })
}

/// A bulkhead that refuses when it is full, which is cheaper than one that queues.
pub fn slot_through_body(
    inner: impl Peer<HttpRequest, Response<Streamed>>,
) -> impl Peer<HttpRequest, Response<Holding>> {
    let slots = Arc::new(Semaphore::new(LIMIT));
    inner.map_future(move |call| {
        let slot = slots.clone().try_acquire_owned().unwrap();
        TryFutureExt::map_ok(call, |response: Response<Streamed>| {
            response.map(|body| Holding { body, _slot: slot })
        })
    })
}

pub struct Holding {
    body: Streamed,
    _slot: OwnedSemaphorePermit,
}

impl http_body::Body for Holding {
    type Data = Bytes;
    type Error = Failed;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failed>>> {
        Pin::new(&mut self.body).poll_frame(cx)
    }
}
