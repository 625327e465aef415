//! What a simulated dependency sends back.

use std::io;

use bytes::Bytes;
use futures_util::stream;
use http::Response;
use http::header::RETRY_AFTER;
use http_body::Frame;
use http_body_util::StreamBody;
use seawall::{Body, BoxError, Error, Verdict};

use crate::clock::Clock;

/// The number of chunks in a stream.
const CHUNKS: u32 = 4;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Reply {
    Status(u16),
    /// A 429 that asks the caller to wait for a second.
    ComeBackLater,
    /// A 200 whose body goes on until `ends`, and then either finishes or is reset.
    Stream {
        ends: f64,
        is_broken: bool,
    },
    Refused,
    Reset,
    Never,
}

impl Reply {
    /// Delivers the reply at the given time.
    pub(crate) async fn send(self, at: f64, clock: Clock) -> Result<Response<Body>, BoxError> {
        clock.sleep_until(at).await;
        match self {
            Self::Status(status) => Ok(Response::builder().status(status).body(Body::empty())?),
            Self::ComeBackLater => {
                let wait = clock.span(1.0).as_secs_f64().to_string();
                Ok(Response::builder().status(429).header(RETRY_AFTER, wait).body(Body::empty())?)
            }
            Self::Stream { ends, is_broken } => Ok(Response::new(body(at, ends, is_broken, clock))),
            // As a real client's connect error does, this proves that nothing was sent.
            Self::Refused => {
                let refused = io::Error::from(io::ErrorKind::ConnectionRefused);
                Err(Error::new(refused, Verdict::UNSENT).into())
            }
            Self::Reset => Err(io::Error::from(io::ErrorKind::ConnectionReset).into()),
            Self::Never => std::future::pending().await,
        }
    }
}

fn body(begins: f64, ends: f64, is_broken: bool, clock: Clock) -> Body {
    Body::new(StreamBody::new(stream::unfold(1, move |chunk| async move {
        if chunk > CHUNKS {
            return None;
        }
        clock.sleep_until(begins + (ends - begins) * f64::from(chunk) / f64::from(CHUNKS)).await;
        let frame = if is_broken && chunk == CHUNKS {
            Err(io::Error::from(io::ErrorKind::ConnectionReset))
        } else {
            Ok(Frame::data(Bytes::from_static(b"chunk")))
        };
        Some((frame, chunk + 1))
    })))
}
