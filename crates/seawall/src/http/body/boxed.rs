//! Any body, with its type erased.

use std::pin::Pin;
use std::task::{Context, ready};

use bytes::{Buf, Bytes};
use http_body::{Body, SizeHint};
use pin_project::pin_project;
use sync_wrapper::SyncWrapper;

use super::Polled;
use crate::http::verdict_on_error;
use crate::{BoxError, Error};

/// It is `Sync` even if the body is not, since nothing reaches the body through `&self`.
pub(super) struct Boxed(Pin<Box<dyn Body<Data = Bytes, Error = Error> + Send + Sync>>);

impl Boxed {
    #[inline]
    pub(super) fn new<B: Body<Error: Into<BoxError>> + Send + 'static>(body: B) -> Self {
        Self(Box::pin(Exclusive {
            size_hint: body.size_hint(),
            has_ended: false,
            body: SyncWrapper::new(body),
        }))
    }

    #[inline]
    pub(super) fn poll_next(&mut self, cx: &mut Context<'_>) -> Polled {
        self.0.as_mut().poll_frame(cx)
    }

    #[inline]
    pub(super) fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    #[inline]
    pub(super) fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}

/// Caches the body's size hint and end flag after each frame, since `SyncWrapper` gives no access
/// through `&self`.
#[pin_project]
struct Exclusive<B> {
    #[pin]
    body: SyncWrapper<B>,
    size_hint: SizeHint,
    has_ended: bool,
}

impl<B: Body<Error: Into<BoxError>>> Body for Exclusive<B> {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let this = self.project();
        let mut body = this.body.get_pin_mut();
        let next = ready!(body.as_mut().poll_frame(cx));
        *this.size_hint = body.size_hint();
        *this.has_ended = next.as_ref().is_none_or(|frame| frame.is_ok() && body.is_end_stream());
        next.map(|frame| match frame {
            Ok(frame) => Ok(frame.map_data(|mut data| data.copy_to_bytes(data.remaining()))),
            Err(error) => Err(Error::adopt(error.into(), verdict_on_error)),
        })
        .into()
    }

    fn is_end_stream(&self) -> bool {
        self.has_ended
    }

    fn size_hint(&self) -> SizeHint {
        self.size_hint
    }
}
