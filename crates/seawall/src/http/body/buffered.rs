//! A body whose beginning is in memory.

use std::mem;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body as _, SizeHint};
use seawall_core::Verdict;

use super::frames::Frames;
use super::{Body, Polled};
use crate::Error;

pub(super) struct Buffered {
    frames: Frames,
    rest: Rest,
}

/// What follows the frames.
pub(super) enum Rest {
    More(Body),
    End,
    Failure(Error),
}

impl Rest {
    /// An error for data that Seawall itself discarded, which therefore counts against no circuit.
    pub(super) fn lost(why: &'static str) -> Self {
        Self::Failure(Error::new(crate::cause::Fixed(why), Verdict::NEUTRAL))
    }
}

impl Buffered {
    pub(super) fn new(frames: Frames, rest: Rest) -> Self {
        Self { frames, rest }
    }

    pub(super) fn ahead_of(body: Body) -> Self {
        Self::new(Frames::default(), Rest::More(body))
    }

    /// Returns `body` as one piece in memory if it is a single frame that is ready now. Otherwise
    /// it returns a body that gives the same frames.
    pub(super) fn ready_part_of(mut body: Body) -> Body {
        let (mut frames, mut cx) = (Frames::default(), Context::from_waker(Waker::noop()));
        let mut seen = 0;
        let rest = loop {
            match body.poll_next(&mut cx) {
                Poll::Ready(Some(Ok(frame))) => frames.push(&frame),
                Poll::Ready(Some(Err(error))) => break Rest::Failure(error),
                Poll::Ready(None) if frames.trailers().is_none() => return frames.joined().into(),
                Poll::Ready(None) => break Rest::End,
                Poll::Pending => break Rest::More(body),
            }
            seen += 1;
            if seen > 1 {
                break Rest::More(body);
            }
        };
        Self::new(frames, rest).into()
    }

    pub(super) fn len(&self) -> usize {
        self.frames.len()
    }

    pub(super) fn first_chunk(&self) -> &[u8] {
        self.frames.first_chunk()
    }

    pub(super) fn is_in_memory(&self) -> bool {
        !matches!(self.rest, Rest::More(_))
    }

    pub(super) fn poll_fill(&mut self, limit: usize, cx: &mut Context<'_>) -> Poll<()> {
        while let Rest::More(body) = &mut self.rest
            && self.frames.len() <= limit
        {
            // A body that is always ready with empty frames must not keep the task for ever.
            ready!(tokio::task::coop::poll_proceed(cx)).made_progress();
            match ready!(body.poll_next(cx)) {
                Some(Ok(frame)) => {
                    self.frames.push(&frame);
                    if body.is_end_stream() {
                        self.rest = Rest::End;
                    }
                }
                Some(Err(error)) => self.rest = Rest::Failure(error),
                None => self.rest = Rest::End,
            }
        }
        Poll::Ready(())
    }

    /// Its data, if all of it is held.
    pub(super) fn whole(&mut self) -> Result<Option<Bytes>, Error> {
        let held = self.frames.joined();
        match &self.rest {
            Rest::More(_) => Ok(None),
            Rest::End => Ok(Some(held)),
            Rest::Failure(error) => Err(error.clone()),
        }
    }

    pub(super) fn trailers(&self) -> Option<&HeaderMap> {
        self.frames.trailers()
    }

    pub(super) fn drop_rest(&mut self) {
        if !self.is_in_memory() {
            self.rest = Rest::lost("the rest of this body was dropped to make way for a retry");
        }
    }

    pub(super) fn poll_next(&mut self, cx: &mut Context<'_>) -> Polled {
        if let Some(frame) = self.frames.pop() {
            return Poll::Ready(Some(Ok(frame)));
        }
        if let Rest::More(body) = &mut self.rest {
            return body.poll_next(cx);
        }
        Poll::Ready(match mem::replace(&mut self.rest, Rest::End) {
            Rest::Failure(error) => Some(Err(error)),
            Rest::More(_) | Rest::End => None,
        })
    }

    pub(super) fn is_end_stream(&self) -> bool {
        self.frames.is_empty()
            && match &self.rest {
                Rest::More(body) => body.is_end_stream(),
                Rest::End => true,
                Rest::Failure(_) => false,
            }
    }

    pub(super) fn size_hint(&self) -> SizeHint {
        let rest = match &self.rest {
            Rest::More(body) => body.size_hint(),
            Rest::End if self.trailers().is_none() => SizeHint::with_exact(0),
            // With an exact size, HTTP/1 would send no trailers, and a failure would go unread.
            Rest::End | Rest::Failure(_) => SizeHint::default(),
        };
        let held = self.frames.len() as u64;
        let mut hint = SizeHint::default();
        hint.set_lower(rest.lower().saturating_add(held));
        if let Some(upper) = rest.upper() {
            hint.set_upper(upper.saturating_add(held));
        }
        hint
    }
}
