//! A body that is copied as it is read.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body as _, SizeHint};

use super::{Body, Polled};
use crate::Error;

struct Copying<F> {
    body: Body,
    limit: usize,
    /// `None` once there can be no whole copy, or it has been handed over.
    copy: Option<(Vec<u8>, F)>,
}

impl Body {
    /// Gives `on_whole` a copy if it is read to a clean end, within `limit` and with no trailers.
    pub(crate) fn copied(
        self,
        limit: usize,
        on_whole: impl FnOnce(Bytes) + Send + Unpin + 'static,
    ) -> Self {
        match self.as_bytes() {
            // A copy, since the original may be a slice that pins a far larger buffer.
            Some(bytes) if bytes.len() <= limit => on_whole(Bytes::copy_from_slice(bytes)),
            None if self.size_hint().lower() <= limit as u64 => {
                return Self::new(Copying {
                    body: self,
                    limit,
                    copy: Some((Vec::new(), on_whole)),
                });
            }
            _ => {}
        }
        self
    }
}

impl<F: FnOnce(Bytes) + Unpin> http_body::Body for Copying<F> {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let this = self.get_mut();
        let next = ready!(this.body.poll_next(cx));
        if let Some((mut copy, on_whole)) = this.copy.take() {
            let data = match &next {
                None => Some(&[][..]),
                Some(frame) => {
                    frame.as_ref().ok().and_then(|frame| frame.data_ref()).map(|data| &**data)
                }
            };
            if let Some(data) = data.filter(|data| copy.len() + data.len() <= this.limit) {
                copy.extend_from_slice(data);
                if next.is_none() || this.body.is_end_stream() {
                    on_whole(copy.into_boxed_slice().into());
                } else {
                    this.copy = Some((copy, on_whole));
                }
            }
        }
        Poll::Ready(next)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
