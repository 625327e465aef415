//! Records a streaming request body as it is sent, so that it can be sent again.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http_body::{Body as _, Frame, SizeHint};
use parking_lot::Mutex;
use seawall_core::Verdict;
use seawall_core::settings::RetrySettings;

use super::buffered::{Buffered, Rest};
use super::frames::Frames;
use super::{Body, Polled};
use crate::Error;
use crate::request::Upload;

/// The bytes that all of one dependency's recordings hold.
type RecordedBytes = Arc<AtomicUsize>;

/// Each [`play`](Self::play) gives what has been recorded, and then the live rest of the stream.
pub(crate) struct Recording {
    tape: Arc<Mutex<Tape>>,
    upload: Option<Arc<Upload>>,
}

struct Tape {
    source: Body,
    /// `None` once the stream has outgrown a limit or failed, or nobody will play it again.
    recorded: Option<Frames>,
    max_body: usize,
    max_total: usize,
    total: RecordedBytes,
    has_ended: bool,
    /// Only the newest reader may take from the source. An attempt that lingers could otherwise
    /// take bytes that the next one never sees.
    newest: u32,
    /// Set while that reader waits for the source.
    waiting: Option<Waker>,
}

impl Recording {
    pub(super) fn new(
        source: Body,
        upload: Option<Arc<Upload>>,
        settings: &RetrySettings,
        total: &RecordedBytes,
    ) -> Self {
        let tape = Tape {
            source,
            recorded: Some(Frames::default()),
            max_body: settings.max_body,
            max_total: settings.max_recorded,
            total: total.clone(),
            has_ended: false,
            newest: 0,
            waiting: None,
        };
        Self { tape: Arc::new(Mutex::new(tape)), upload }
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
            let lost = Rest::lost(
                "the request body failed, or did not fit in `retry.max_body` or `retry.max_recorded`",
            );
            return Buffered::new(Frames::default(), lost).into();
        };
        if tape.has_ended {
            return Buffered::new(frames, Rest::End).into();
        }
        tape.newest += 1;
        let (id, superseded) = (tape.newest, tape.waiting.take());
        drop(tape);
        if let Some(waker) = superseded {
            self.upload.iter().for_each(|upload| upload.abandon());
            waker.wake();
        }

        let live = Body::new(Reader { tape: self.tape.clone(), id });
        if frames.is_empty() { live } else { Buffered::new(frames, Rest::More(live)).into() }
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        self.tape.lock().erase();
    }
}

impl Tape {
    fn record(&mut self, frame: &Frame<Bytes>) {
        self.has_ended = frame.is_trailers() || self.source.is_end_stream();
        let Some(recorded) = &mut self.recorded else { return };
        // A body that comes in one piece was in memory already, so keeping it costs nothing.
        let is_whole_body = recorded.is_empty() && self.has_ended;
        let length = frame.data_ref().map_or(0, Bytes::len);
        let reserve = |total: usize| total.checked_add(length).filter(|&sum| sum <= self.max_total);
        if (is_whole_body || recorded.len() + length <= self.max_body)
            && self.total.fetch_update(Relaxed, Relaxed, reserve).is_ok()
        {
            recorded.push(frame);
        } else {
            self.erase();
        }
    }

    fn erase(&mut self) {
        if let Some(recorded) = self.recorded.take() {
            self.total.fetch_sub(recorded.len(), Relaxed);
        }
    }
}

/// One attempt's view of the live stream.
struct Reader {
    tape: Arc<Mutex<Tape>>,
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
            return Poll::Pending;
        };
        tape.waiting = None;
        match &next {
            Some(Ok(frame)) => tape.record(frame),
            Some(Err(_)) => tape.erase(),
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
