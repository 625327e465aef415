//! The services and requests that every contender is given.

use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{HeaderValue, Request, Response};
use http_body::Frame;
use http_body_util::Full;
use tower::Service;

/// A failure that any library can carry.
#[derive(Clone, Copy, Debug)]
pub struct Failed;

impl std::fmt::Display for Failed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("failed")
    }
}

impl std::error::Error for Failed {}

/// A kind of request, and what it is answered with.
pub trait Work: Clone + Send + Sync + 'static {
    type Response: Clone + Send + Sync + Unpin + 'static;

    fn answer() -> Self::Response;
    fn is_failure(response: &Self::Response) -> bool;
}

impl Work for u64 {
    type Response = Self;

    fn answer() -> Self {
        42
    }

    fn is_failure(_: &Self) -> bool {
        false
    }
}

pub type HttpRequest = Request<Full<Bytes>>;

impl Work for HttpRequest {
    type Response = Response<Streamed>;

    fn answer() -> Self::Response {
        Response::new(Streamed(Some(Bytes::from_static(b"{\"stock\":3}"))))
    }

    fn is_failure(response: &Self::Response) -> bool {
        response.status().is_server_error()
    }
}

/// A GET with six headers.
pub fn http_request(_: u32) -> HttpRequest {
    let mut request = Request::new(Full::default());
    *request.uri_mut() =
        http::Uri::from_static("http://catalog.internal:8080/items/1234?fields=stock");
    let headers = [
        ("accept", "application/json"),
        ("accept-encoding", "gzip"),
        ("authorization", "Bearer 0123456789abcdef0123456789abcdef"),
        ("traceparent", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"),
        ("user-agent", "orders/1.0"),
        ("x-request-id", "f058ebd6-02f7-4d3f-942e-904344e8cde5"),
    ];
    for (name, value) in headers {
        request.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    request
}

/// A body that, like one from a socket, is not known to be in memory.
#[derive(Clone, Debug, Default)]
pub struct Streamed(pub Option<Bytes>);

impl http_body::Body for Streamed {
    type Data = Bytes;
    type Error = Failed;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failed>>> {
        Poll::Ready(self.0.take().map(|data| Ok(Frame::data(data))))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_none()
    }
}

/// Answers at once, or after returning `Pending` once.
#[derive(Clone, Copy, Debug)]
pub struct Leaf {
    pub pends: bool,
}

pub struct Answer<W> {
    pends: bool,
    work: PhantomData<fn() -> W>,
}

impl<W: Work> Service<W> for Leaf {
    type Response = W::Response;
    type Error = Failed;
    type Future = Answer<W>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Failed>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: W) -> Answer<W> {
        drop(std::hint::black_box(request));
        Answer { pends: self.pends, work: PhantomData }
    }
}

impl<W: Work> Future for Answer<W> {
    type Output = Result<W::Response, Failed>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if std::mem::take(&mut self.pends) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(Ok(W::answer()))
    }
}
