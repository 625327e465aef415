//! The one body type.

mod boxed;
mod buffered;
#[cfg(feature = "stale")]
mod copying;
mod frames;
mod probed;
mod reclaimed;
mod recording;
mod replay;
mod tracked;
mod watched;

use std::any::Any;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::{fmt, mem};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Frame, SizeHint};
use http_body_util::Full;
use seawall_core::Time;

use self::boxed::Boxed;
use self::buffered::Buffered;
use self::probed::Probed;
use self::reclaimed::Reclaimed;
pub use self::replay::ReplayBody;
pub(super) use self::replay::SavedBody;
use self::watched::Watched;
pub(super) use self::watched::{Role, Terms};
use crate::state::Permits;
use crate::{BoxError, Error, clock};

type Polled = Poll<Option<Result<Frame<Bytes>, Error>>>;

/// The body of every response that passes through a Seawall layer, and a request body that
/// retries can replay.
///
/// Frames and trailers pass through as they come. A body that is cut short ends in an error,
/// never cleanly.
pub struct Body(Source);

enum Source {
    /// Empty once it has been read.
    Bytes(Bytes),
    Stream(Boxed),
    Buffered(Box<Buffered>),
    Probed(Box<Probed>),
    Watched(Box<Watched>),
    Reclaimed(Reclaimed),
}

impl Body {
    /// Wraps any body. One that is already a `Body`, or is in memory, is not boxed.
    #[inline]
    pub fn new<B>(body: B) -> Self
    where
        B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
    {
        let mut body = Some(body);
        let any: &mut dyn Any = &mut body;
        if let Some(body) = any.downcast_mut::<Option<Self>>() {
            return body.take().unwrap_or_default();
        }
        if let Some(full) = any.downcast_mut::<Option<Full<Bytes>>>() {
            return full.take().and_then(Full::into_inner).unwrap_or_default().into();
        }
        body.filter(|body| !body.is_end_stream())
            .map_or_else(Self::empty, |body| Self(Source::Stream(Boxed::new(body))))
    }

    /// A body with nothing in it.
    #[inline]
    #[must_use]
    pub const fn empty() -> Self {
        Self(Source::Bytes(Bytes::new()))
    }

    /// What is left of it, if that is one piece in memory.
    #[inline]
    #[must_use]
    pub fn as_bytes(&self) -> Option<&Bytes> {
        match &self.0 {
            Source::Probed(probed) => probed.as_bytes(),
            _ => self.in_one_piece(),
        }
    }

    /// As [`as_bytes`](Self::as_bytes), but without telling a probe that the bytes were seen.
    #[inline]
    fn in_one_piece(&self) -> Option<&Bytes> {
        match &self.0 {
            Source::Bytes(bytes) => Some(bytes),
            Source::Probed(probed) => probed.body.in_one_piece(),
            _ => None,
        }
    }

    /// Whether reading it needs nothing more from the network.
    #[inline]
    pub(super) fn is_in_memory(&self) -> bool {
        match &self.0 {
            Source::Buffered(buffered) => buffered.is_in_memory(),
            _ => self.in_one_piece().is_some(),
        }
    }

    /// The start of it, as far as [`poll_whole`](Self::poll_whole) has read.
    #[inline]
    pub(super) fn read_ahead(&self) -> &[u8] {
        match &self.0 {
            Source::Buffered(buffered) => buffered.first_chunk(),
            _ => self.in_one_piece().map_or(&[], |bytes| bytes),
        }
    }

    /// How many bytes have been read ahead into memory.
    pub(super) fn buffered_len(&self) -> usize {
        if let Source::Buffered(buffered) = &self.0 { buffered.len() } else { 0 }
    }

    /// Takes into memory a request body that is one piece and ready at once, as that of a unary
    /// gRPC call is. Any other body is left to give the same frames.
    pub(super) fn take_if_ready(&mut self) {
        if let Source::Stream(_) = self.0 {
            *self = Buffered::ready_part_of(mem::take(self));
        }
    }

    #[inline]
    pub(super) fn watched(self, permits: Permits, terms: Terms, now: Option<Time>) -> Self {
        let watched = Watched::new(self, permits, terms);
        Self(if watched.needs_reclaiming() {
            Source::Reclaimed(Reclaimed::new(watched, now.unwrap_or_else(clock::now)))
        } else {
            Source::Watched(Box::new(watched))
        })
    }

    /// Whether it keeps a bulkhead slot, of this layer or of one further in, until it ends.
    pub(super) fn holds_slot(&self) -> bool {
        match &self.0 {
            Source::Watched(watched) => watched.holds_slot(),
            _ => false,
        }
    }

    fn release_slots(&mut self) {
        if let Source::Watched(watched) = &mut self.0 {
            watched.release_slots();
        }
    }

    /// Reads ahead into memory. Ready once it has ended or failed, or more than `limit` is held.
    pub(super) fn poll_buffer(&mut self, limit: usize, cx: &mut Context<'_>) -> Poll<()> {
        self.as_buffered().map_or(Poll::Ready(()), |buffered| buffered.poll_fill(limit, cx))
    }

    /// Reads it into memory and returns its data, or `None` if that is longer than `limit`. Either
    /// way it can still be read from the start, trailers included.
    ///
    /// # Errors
    /// If it fails before then.
    pub async fn peek(&mut self, limit: usize) -> Result<Option<Bytes>, Error> {
        std::future::poll_fn(|cx| self.poll_whole(limit, cx)).await
    }

    /// Its trailers, if it has been read into memory as far as them.
    #[inline]
    #[must_use]
    pub fn held_trailers(&self) -> Option<&HeaderMap> {
        if let Source::Buffered(buffered) = &self.0 { buffered.trailers() } else { None }
    }

    pub(super) fn poll_whole(
        &mut self,
        limit: usize,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<Bytes>, Error>> {
        std::task::ready!(self.poll_buffer(limit, cx));
        let whole = match &mut self.0 {
            Source::Buffered(buffered) => buffered.whole()?,
            _ => self.as_bytes().cloned(),
        };
        Poll::Ready(Ok(whole.filter(|whole| whole.len() <= limit)))
    }

    /// Drops what has not been read ahead. Reading on to there gives an error.
    pub(super) fn drop_unbuffered(&mut self) {
        if let Some(buffered) = self.as_buffered() {
            buffered.drop_rest();
        }
    }

    /// `None` if it is in one piece already.
    fn as_buffered(&mut self) -> Option<&mut Buffered> {
        if !matches!(self.0, Source::Buffered(_)) && self.in_one_piece().is_none() {
            *self = Buffered::ahead_of(mem::take(self)).into();
        }
        if let Source::Buffered(buffered) = &mut self.0 { Some(buffered) } else { None }
    }

    #[inline]
    fn poll_next(&mut self, cx: &mut Context<'_>) -> Polled {
        match &mut self.0 {
            Source::Bytes(bytes) => {
                Poll::Ready((!bytes.is_empty()).then(|| Ok(Frame::data(mem::take(bytes)))))
            }
            Source::Stream(stream) => stream.poll_next(cx),
            Source::Buffered(buffered) => buffered.poll_next(cx),
            Source::Probed(probed) => probed.poll_next(cx),
            Source::Watched(watched) => watched.poll_next(cx),
            Source::Reclaimed(reclaimed) => reclaimed.poll_next(cx),
        }
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Error;

    #[inline]
    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        self.get_mut().poll_next(cx)
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        match &self.0 {
            Source::Bytes(bytes) => bytes.is_empty(),
            Source::Stream(stream) => stream.is_end_stream(),
            Source::Buffered(buffered) => buffered.is_end_stream(),
            Source::Probed(probed) => probed.body.is_end_stream(),
            Source::Watched(watched) => watched.is_end_stream(),
            Source::Reclaimed(reclaimed) => reclaimed.is_end_stream(),
        }
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Source::Bytes(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Source::Stream(stream) => stream.size_hint(),
            Source::Buffered(buffered) => buffered.size_hint(),
            Source::Probed(probed) => probed.size_hint(),
            Source::Watched(watched) => watched.size_hint(),
            Source::Reclaimed(reclaimed) => reclaimed.size_hint(),
        }
    }
}

impl Default for Body {
    #[inline]
    fn default() -> Self {
        Self::empty()
    }
}

impl From<Buffered> for Body {
    fn from(buffered: Buffered) -> Self {
        Self(Source::Buffered(Box::new(buffered)))
    }
}

macro_rules! from_bytes {
    ($($source:ty),*) => {$(
        impl From<$source> for Body {
            #[inline]
            fn from(bytes: $source) -> Self {
                Self(Source::Bytes(bytes.into()))
            }
        }
    )*};
}

from_bytes!(Bytes, Vec<u8>, String, &'static [u8], &'static str);

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body").finish_non_exhaustive()
    }
}
