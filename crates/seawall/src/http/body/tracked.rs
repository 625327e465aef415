//! A request body that reports its progress.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::SizeHint;

use super::{Body, Polled};
use crate::Error;
use crate::request::{Phase, Upload};

struct Tracked {
    body: Body,
    upload: Arc<Upload>,
}

impl Body {
    /// Starts to report this request body's progress. `None` if it is small and all in memory.
    pub(crate) fn track(&mut self) -> Option<Arc<Upload>> {
        if let Some(bytes) = self.in_one_piece() {
            return Upload::of_whole(bytes.len() as u64).map(Arc::new);
        }
        let upload = Arc::<Upload>::default();
        *self = Self::new(Tracked { body: std::mem::take(self), upload: upload.clone() });
        Some(upload)
    }
}

impl http_body::Body for Tracked {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let Self { body, upload } = self.get_mut();
        let polled = body.poll_next(cx);
        match &polled {
            Poll::Pending => upload.stall(),
            Poll::Ready(Some(Err(_))) => upload.fail(),
            Poll::Ready(None) => upload.advance(0, Phase::Ended),
            Poll::Ready(Some(Ok(frame))) => {
                let has_ended = frame.is_trailers() || body.is_end_stream();
                let length = frame.data_ref().map_or(0, Bytes::len) as u64;
                upload.advance(length, if has_ended { Phase::Ended } else { Phase::Flowing });
            }
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
