//! Records a streaming request body as it is sent, so that it can be sent again.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http_body::{Body as _, Frame, SizeHint};
use parking_lot::Mutex;
use seawall_core::Verdict;

use super::buffered::{Buffered, Rest};
use super::frames::Frames;
use super::{Body, Polled};
use crate::Error;
use crate::protocol::Upload;

/// Each [`play`](Self::play) gives what has been recorded, and then the live rest of the stream.
pub(crate) struct Recording {
    tape: Arc<Mutex<Tape>>,
    upload: Arc<Upload>,
}

struct Tape {
    source: Body,
    /// `None` once the stream has outgrown the limit or failed, or nobody will play it again.
    recorded: Option<Frames>,
    limit: usize,
    has_ended: bool,
    /// Only the newest reader may take from the source. An attempt that lingers could otherwise
    /// take bytes that the next one never sees.
    newest: u32,
    /// Set while that reader waits for the source.
    waiting: Option<Waker>,
}

impl Recording {
    pub(super) fn new(source: Body, limit: usize) -> Self {
        let tape = Tape {
            source,
            recorded: Some(Frames::default()),
            limit,
            has_ended: false,
            newest: 0,
            waiting: None,
        };
        Self { tape: Arc::new(Mutex::new(tape)), upload: Arc::default() }
    }

    pub(super) fn upload(&self) -> Arc<Upload> {
        self.upload.clone()
    }

    pub(super) fn is_whole(&self) -> bool {
        self.tape.lock().recorded.is_some()
    }

    pub(super) fn is_complete(&self) -> bool {
        let tape = self.tape.lock();
        tape.has_ended && tape.recorded.is_some()
    }

    pub(super) fn play(&self) -> Body {
        let mut tape = self.tape.lock();
        let Some(frames) = tape.recorded.as_mut().map(Frames::share) else {
            let lost = Rest::lost("the request body failed, or is longer than `retry.max_body`");
            return Buffered::new(Frames::default(), lost).into();
        };
        if tape.has_ended {
            return Buffered::new(frames, Rest::End).into();
        }
        tape.newest += 1;
        let (id, superseded) = (tape.newest, tape.waiting.take());
        drop(tape);
        if let Some(waker) = superseded {
            self.upload.resume();
            waker.wake();
        }

        let live = Body::new(Reader { tape: self.tape.clone(), upload: self.upload(), id });
        if frames.is_empty() { live } else { Buffered::new(frames, Rest::More(live)).into() }
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        self.tape.lock().recorded = None;
    }
}

impl Tape {
    fn record(&mut self, frame: &Frame<Bytes>) {
        self.has_ended = frame.is_trailers() || self.source.is_end_stream();
        let Some(recorded) = &mut self.recorded else { return };
        // A body that comes in one piece was in memory already, so keeping it costs nothing.
        let is_whole_body = recorded.is_empty() && self.has_ended;
        if is_whole_body || recorded.len() + frame.data_ref().map_or(0, Bytes::len) <= self.limit {
            recorded.push(frame);
        } else {
            self.recorded = None;
        }
    }
}

/// One attempt's view of the live stream.
struct Reader {
    tape: Arc<Mutex<Tape>>,
    upload: Arc<Upload>,
    id: u32,
}

impl http_body::Body for Reader {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let mut tape = self.tape.lock();
        if tape.newest != self.id {
            let superseded =
                Error::new("a later attempt has taken over the request body", Verdict::NEUTRAL);
            return Poll::Ready(Some(Err(superseded)));
        }
        if tape.has_ended {
            return Poll::Ready(None);
        }
        let Poll::Ready(next) = tape.source.poll_next(cx) else {
            tape.waiting = Some(cx.waker().clone());
            self.upload.stall();
            return Poll::Pending;
        };
        if tape.waiting.take().is_some() {
            self.upload.resume();
        }
        match &next {
            Some(Ok(frame)) => tape.record(frame),
            Some(Err(_)) => {
                tape.recorded = None;
                self.upload.fail();
            }
            None => tape.has_ended = true,
        }
        Poll::Ready(next)
    }

    fn is_end_stream(&self) -> bool {
        let tape = self.tape.lock();
        tape.newest == self.id && tape.has_ended
    }

    fn size_hint(&self) -> SizeHint {
        self.tape.lock().source.size_hint()
    }
}
