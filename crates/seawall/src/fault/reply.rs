//! How a fault is turned into a response or an error.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::header::RETRY_AFTER;
use http::{Response, StatusCode};
use http_body::Frame;

use crate::{Body, BoxError, Error};

/// Marks a [`FaultLayer`](super::FaultLayer) for HTTP and gRPC.
#[derive(Clone, Copy, Debug)]
pub struct HttpReply;

/// Marks a [`FaultLayer`](super::FaultLayer) for any other service.
#[derive(Clone, Copy, Debug)]
pub struct AnyReply;

/// How a [`FaultLayer`](super::FaultLayer) treats responses of type `Res`. It is implemented by
/// [`HttpReply`] and [`AnyReply`] only.
pub trait Reply<Res>: Sealed {
    /// The response that the caller gets.
    type Response;

    #[doc(hidden)]
    fn status(status: StatusCode, hint: Option<Duration>) -> Result<Self::Response, BoxError>;
    #[doc(hidden)]
    fn pass(response: Res, reset_after: Option<usize>) -> Result<Self::Response, BoxError>;
}

pub trait Sealed {}

impl Sealed for HttpReply {}
impl Sealed for AnyReply {}

pub(super) fn reset() -> io::Error {
    io::ErrorKind::ConnectionReset.into()
}

fn response(status: StatusCode, hint: Option<Duration>) -> Result<Response<Body>, http::Error> {
    let mut response = Response::builder().status(status);
    if let Some(hint) = hint {
        let seconds = crate::http::headers::retry::retry_after(hint);
        response = response
            .header(RETRY_AFTER, seconds)
            .header("retry-after-ms", hint.as_millis().to_string());
    }
    response.body(Body::empty())
}

impl<B: http_body::Body<Error: Into<BoxError>> + Send + 'static> Reply<Response<B>> for HttpReply {
    type Response = Response<Body>;

    fn status(status: StatusCode, hint: Option<Duration>) -> Result<Response<Body>, BoxError> {
        Ok(response(status, hint)?)
    }

    fn pass(response: Response<B>, reset_after: Option<usize>) -> Result<Response<Body>, BoxError> {
        Ok(response.map(Body::new).map(|body| match reset_after {
            Some(left) => Body::new(Resetting { body, left }),
            None => body,
        }))
    }
}

impl<Res> Reply<Res> for AnyReply {
    type Response = Res;

    fn status(status: StatusCode, hint: Option<Duration>) -> Result<Res, BoxError> {
        let verdict = crate::http::verdict(status, response(status, hint)?.headers());
        Err(Error::new(format!("injected status {status}"), verdict).into())
    }

    fn pass(response: Res, reset_after: Option<usize>) -> Result<Res, BoxError> {
        reset_after.map_or(Ok(response), |_| Err(reset().into()))
    }
}

struct Resetting {
    body: Body,
    left: usize,
}

impl http_body::Body for Resetting {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let frame =
            if self.left == 0 { None } else { ready!(Pin::new(&mut self.body).poll_frame(cx)) };
        let Some(Ok(mut data)) = frame.transpose()?.map(Frame::into_data) else {
            return Poll::Ready(Some(Err(reset().into())));
        };
        data.truncate(self.left);
        self.left -= data.len();
        Poll::Ready(Some(Ok(Frame::data(data))))
    }
}
