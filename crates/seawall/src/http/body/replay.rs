//! The request bodies that can be sent again.

use std::mem;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::combinators::{BoxBody, UnsyncBoxBody};
use http_body_util::{BodyExt, Empty, Full};

use super::Body;
use super::recording::Recording;
use crate::protocol::Upload;
use crate::{BoxError, Error};

/// A request body that retries and fallbacks can send again, keeping its type.
///
/// For any other, such as hyper's `Incoming` or a `StreamBody`, use `request.map(Body::new)`.
#[diagnostic::on_unimplemented(
    message = "Seawall cannot send a `{Self}` request body again",
    note = "convert it with `request.map(seawall::Body::new)`; axum's and tonic's bodies need the `axum` or `tonic` feature"
)]
pub trait ReplayBody: http_body::Body + Default {
    #[doc(hidden)]
    fn into_body(self) -> Body;

    /// A type whose `into_body` is one piece in memory is given only such bodies back.
    #[doc(hidden)]
    fn from_body(body: Body) -> Self;
}

/// A request body that has been set aside.
pub(crate) enum SavedBody {
    Bytes(Bytes),
    Stream(Recording),
}

impl SavedBody {
    /// Sets `body` aside, leaving in its place one that gives the same frames.
    #[inline]
    pub(crate) fn of<B: ReplayBody>(body: &mut B, limit: usize) -> Self {
        if body.is_end_stream() {
            return Self::Bytes(Bytes::new());
        }
        let original = mem::take(body).into_body();
        let (saved, first) = match original.as_bytes() {
            Some(bytes) => (Self::Bytes(bytes.clone()), original),
            None => {
                let recording = Recording::new(original, limit);
                let first = recording.play();
                (Self::Stream(recording), first)
            }
        };
        *body = B::from_body(first);
        saved
    }

    #[inline]
    pub(crate) fn upload(&self) -> Option<Arc<Upload>> {
        if let Self::Stream(recording) = self { Some(recording.upload()) } else { None }
    }

    pub(crate) fn is_whole(&self) -> bool {
        if let Self::Stream(recording) = self { recording.is_whole() } else { true }
    }

    pub(crate) fn is_complete(&self) -> bool {
        if let Self::Stream(recording) = self { recording.is_complete() } else { true }
    }

    pub(crate) fn replay(&self) -> Body {
        match self {
            Self::Bytes(bytes) => bytes.clone().into(),
            Self::Stream(recording) => recording.play(),
        }
    }
}

/// Implements [`ReplayBody`] for each type, given how to make one from a [`Body`].
macro_rules! replay_bodies {
    ($($(#[$attribute:meta])* $type:ty $(where $error:ident)? => $from_body:expr;)*) => {$(
        $(#[$attribute])*
        impl$(<$error: From<Error> + Into<BoxError> + 'static>)? ReplayBody for $type {
            #[inline]
            fn into_body(self) -> Body {
                Body::new(self)
            }

            #[inline]
            fn from_body(body: Body) -> Self {
                $from_body(body)
            }
        }
    )*};
}

replay_bodies! {
    Body => std::convert::identity;
    Empty<Bytes> => |_| Empty::new();
    Full<Bytes> => |body| Full::new(in_memory(body));
    BoxBody<Bytes, E> where E => |body: Body| body.map_err(E::from).boxed();
    UnsyncBoxBody<Bytes, E> where E => |body: Body| body.map_err(E::from).boxed_unsync();
    #[cfg(feature = "axum")]
    axum::body::Body => axum::body::Body::new;
    #[cfg(feature = "tonic")]
    tonic::body::Body => tonic::body::Body::new;
}

impl ReplayBody for String {
    fn into_body(self) -> Body {
        self.into()
    }

    fn from_body(body: Body) -> Self {
        Self::from_utf8_lossy(&in_memory(body)).into_owned()
    }
}

#[inline]
fn in_memory(body: Body) -> Bytes {
    if let super::Source::Bytes(bytes) = body.0 { bytes } else { Bytes::new() }
}
