//! A scripted dependency that opens no socket, and insists on the `Service` contract.

use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use parking_lot::Mutex;
use seawall::{Body, BoxError, Error, Verdict};
use tokio::time::{Instant, sleep};
use tower::Service;

/// What a request is answered with.
#[derive(Clone, Default)]
pub struct Reply {
    after: u64,
    status: u16,
    headers: HeaderMap,
    body: Option<Arc<dyn Fn() -> Body + Send + Sync>>,
    error: Option<fn() -> BoxError>,
}

pub fn reply(status: u16) -> Reply {
    Reply { status, ..Reply::default() }
}

pub fn fail(error: fn() -> BoxError) -> Reply {
    Reply { error: Some(error), ..Reply::default() }
}

pub fn hang() -> Reply {
    reply(200).after(u64::from(u32::MAX))
}

pub fn reset() -> Reply {
    fail(|| io::Error::from(io::ErrorKind::ConnectionReset).into())
}

pub fn unsent() -> Reply {
    fail(|| Error::new(io::Error::from(io::ErrorKind::ConnectionRefused), Verdict::UNSENT).into())
}

impl Reply {
    pub fn after(self, millis: u64) -> Self {
        Self { after: millis, ..self }
    }

    pub fn header(mut self, name: &'static str, value: impl AsRef<[u8]>) -> Self {
        self.headers.append(name, HeaderValue::from_bytes(value.as_ref()).unwrap());
        self
    }

    /// A body that arrives as a stream.
    pub fn text(self, text: &str) -> Self {
        let text = text.to_owned();
        self.body(move || chunks([text.clone()]))
    }

    pub fn body(self, body: impl Fn() -> Body + Send + Sync + 'static) -> Self {
        Self { body: Some(Arc::new(body)), ..self }
    }
}

/// A streaming body of these frames.
pub fn frames(frames: impl IntoIterator<Item = io::Result<Frame<Bytes>>>) -> Body {
    Body::new(StreamBody::new(stream::iter(frames.into_iter().collect::<Vec<_>>())))
}

pub fn chunks(chunks: impl IntoIterator<Item = impl Into<Bytes>>) -> Body {
    frames(chunks.into_iter().map(|chunk| Ok(Frame::data(chunk.into()))))
}

/// One byte after each gap, for ever.
pub fn trickle(gap_millis: u64) -> Body {
    let bytes = stream::repeat(()).then(move |()| async move {
        sleep(Duration::from_millis(gap_millis)).await;
        io::Result::Ok(Frame::data(Bytes::from(".")))
    });
    Body::new(StreamBody::new(bytes))
}

/// Some data, and then a reset.
pub fn broken() -> Body {
    frames([Ok(Frame::data("half".into())), Err(io::ErrorKind::ConnectionReset.into())])
}

pub fn trailers(name: &'static str, value: &'static str) -> io::Result<Frame<Bytes>> {
    Ok(Frame::trailers(HeaderMap::from_iter([(
        HeaderName::from_static(name),
        HeaderValue::from_static(value),
    )])))
}

/// A request as it arrived.
#[derive(Clone, Debug)]
pub struct Seen {
    /// Milliseconds since the upstream was made.
    pub at: u64,
    pub head: Parts,
    pub body: Bytes,
    pub trailers: Option<HeaderMap>,
}

impl Seen {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.headers.get(name).map(|value| value.to_str().unwrap())
    }

    /// The `grpc-timeout`, in whole milliseconds.
    pub fn budget(&self) -> Option<u64> {
        self.header("grpc-timeout").map(|value| (grpc_timeout_nanos(value) / 1_000_000) as u64)
    }
}

/// Reads `grpc-timeout` by the letter of its grammar.
pub fn grpc_timeout_nanos(value: &str) -> u128 {
    let (count, unit) = value.split_at(value.len() - 1);
    assert!(
        (1..=8).contains(&count.len()) && count.bytes().all(|byte| byte.is_ascii_digit()),
        "{value}"
    );
    let lengths = [1, 1_000, 1_000_000, 1_000_000_000, 60_000_000_000, 3_600_000_000_000];
    count.parse::<u128>().unwrap() * lengths["numSMH".find(unit).unwrap()]
}

type Script = Box<dyn FnMut(&Seen) -> Reply + Send>;

struct State {
    script: Script,
    seen: Vec<Seen>,
    in_flight: usize,
    peak: usize,
}

/// Clones share the script and the record. Each must be readied before it is called.
pub struct Upstream {
    state: Arc<Mutex<State>>,
    began: Instant,
    is_ready: bool,
}

/// Gives these replies in turn, and then repeats the last.
pub fn upstream(replies: impl IntoIterator<Item = Reply>) -> Upstream {
    Upstream::by(in_turn(replies))
}

fn in_turn(replies: impl IntoIterator<Item = Reply>) -> Script {
    let mut replies: std::collections::VecDeque<_> = replies.into_iter().collect();
    Box::new(
        move |_| if replies.len() > 1 { replies.pop_front().unwrap() } else { replies[0].clone() },
    )
}

impl Upstream {
    pub fn by(script: impl FnMut(&Seen) -> Reply + Send + 'static) -> Self {
        let state = State { script: Box::new(script), seen: Vec::new(), in_flight: 0, peak: 0 };
        Self { state: Arc::new(Mutex::new(state)), began: Instant::now(), is_ready: false }
    }

    pub fn switch_to(&self, replies: impl IntoIterator<Item = Reply>) {
        self.state.lock().script = in_turn(replies);
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.state.lock().seen.clone()
    }

    pub fn calls(&self) -> usize {
        self.state.lock().seen.len()
    }

    pub fn times(&self) -> Vec<u64> {
        self.seen().iter().map(|seen| seen.at).collect()
    }

    pub fn in_flight(&self) -> usize {
        self.state.lock().in_flight
    }

    pub fn peak(&self) -> usize {
        self.state.lock().peak
    }

    /// Milliseconds since it was made.
    pub fn now(&self) -> u64 {
        self.began.elapsed().as_millis() as u64
    }
}

impl Clone for Upstream {
    fn clone(&self) -> Self {
        Self { state: self.state.clone(), began: self.began, is_ready: false }
    }
}

struct InFlight(Upstream);

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.state.lock().in_flight -= 1;
    }
}

impl Service<Request<Body>> for Upstream {
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Response<Body>, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.is_ready = true;
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        assert!(std::mem::take(&mut self.is_ready), "called an instance that was not readied");
        let mut state = self.state.lock();
        state.in_flight += 1;
        state.peak = state.peak.max(state.in_flight);
        let (at, guard) = (self.now(), InFlight(self.clone()));
        Box::pin(async move {
            let (head, body) = request.into_parts();
            let body = body.collect().await?;
            let seen = Seen { at, head, trailers: body.trailers().cloned(), body: body.to_bytes() };
            let reply = (guard.0.state.lock().script)(&seen);
            guard.0.state.lock().seen.push(seen);
            if reply.after > 0 {
                sleep(Duration::from_millis(reply.after)).await;
            }
            if let Some(error) = reply.error {
                return Err(error());
            }
            let mut response = Response::builder()
                .status(reply.status)
                .body(reply.body.map(|body| body()).unwrap_or_default())?;
            *response.headers_mut() = reply.headers;
            Ok(response)
        })
    }
}
