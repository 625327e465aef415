//! Sends a write over HTTP/2 in such a way that a `GOAWAY` can prove it unsent.
//!
//! That proof comes from seeing the connection read the body. reqwest hides this for a body in
//! memory, so such a body is given to it as a stream. But reqwest will not send a stream on to a
//! redirect's target, so that one hop is made here, by reqwest's own rules.

use std::pin::Pin;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::header::{
    AUTHORIZATION, COOKIE, LOCATION, PROXY_AUTHORIZATION, REFERER, WWW_AUTHENTICATE,
};
use http::{HeaderName, Method, Version};
use http_body::{Frame, SizeHint};
use seawall::{Body, Error};

/// The headers that reqwest does not send on to another origin.
const CREDENTIALS: [HeaderName; 5] = [
    AUTHORIZATION,
    COOKIE,
    HeaderName::from_static("cookie2"),
    PROXY_AUTHORIZATION,
    WWW_AUTHENTICATE,
];

const UNTRIED: u8 = 0;
const WORTHWHILE: u8 = 1;
const UNSUITABLE: u8 = 2;

/// Whether one client's writes are relayed.
#[derive(Debug)]
pub(crate) struct Relay {
    state: AtomicU8,
    sends_referer: bool,
}

impl Relay {
    /// A redirect policy of the user's cannot be consulted from here, and default credentials cannot
    /// be kept from another origin. Either rules relaying out.
    pub(crate) fn new(client: &reqwest::Client, has_default_policy: bool) -> Self {
        // reqwest shows these settings nowhere else.
        let shown = format!("{client:?}");
        let is_shown = |name: &HeaderName| shown.contains(&format!("{:?}", name.as_str()));
        let is_anonymous = shown.contains("default_headers") && !CREDENTIALS.iter().any(is_shown);
        Self {
            state: AtomicU8::new(if has_default_policy && is_anonymous {
                UNTRIED
            } else {
                UNSUITABLE
            }),
            sends_referer: shown.contains("referer: true"),
        }
    }

    /// Learns from a response. Only HTTP/2 has a `GOAWAY`, and a client whose requests are sent on
    /// by redirects is best left to reqwest.
    pub(crate) fn observe(&self, response: &reqwest::Response, was_sent_on: bool) {
        if was_sent_on {
            self.state.store(UNSUITABLE, Relaxed);
        } else if response.version() == Version::HTTP_2 && self.state.load(Relaxed) == UNTRIED {
            let _ = self.state.compare_exchange(UNTRIED, WORTHWHILE, Relaxed, Relaxed);
        }
    }

    /// If `request` is worth relaying, gives it `body` as a stream and returns it as it was.
    pub(crate) fn prepare(
        &self,
        request: &mut reqwest::Request,
        body: Body,
    ) -> Option<Box<reqwest::Request>> {
        if request.method().is_idempotent() || self.state.load(Relaxed) != WORTHWHILE {
            return None;
        }
        let original = request.try_clone()?;
        *request.body_mut() = Some(reqwest::Body::wrap(MustBeRead(Some(body))));
        Some(Box::new(original))
    }

    /// The request that reqwest would have made next, had it been given `original`.
    pub(crate) fn next_hop(
        &self,
        mut original: reqwest::Request,
        response: &reqwest::Response,
    ) -> Option<reqwest::Request> {
        let keeps_body = match response.status().as_u16() {
            301 | 302 => original.method() != Method::POST,
            status => matches!(status, 307 | 308),
        };
        let location = response.headers().get(LOCATION).filter(|_| keeps_body)?;
        self.state.store(UNSUITABLE, Relaxed);
        let next = response.url().join(str::from_utf8(location.as_bytes()).ok()?).ok()?;
        let mut previous = std::mem::replace(original.url_mut(), next);
        if previous.origin() != original.url().origin() {
            CREDENTIALS.iter().for_each(|name| drop(original.headers_mut().remove(name)));
        }
        let is_downgrade = previous.scheme() == "https" && original.url().scheme() != "https";
        if self.sends_referer && !is_downgrade {
            previous.set_fragment(None);
            original.headers_mut().try_insert(REFERER, previous.as_str().parse().ok()?).ok()?;
        }
        Some(original)
    }
}

/// A body that the connection has to read even if it is empty.
struct MustBeRead(Option<Body>);

impl http_body::Body for MustBeRead {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        // It is one piece in memory, so one poll reads it all.
        self.0.take().map_or(Poll::Ready(None), |mut body| Pin::new(&mut body).poll_frame(cx))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map_or(SizeHint::with_exact(0), Body::size_hint)
    }
}
