//! The request bodies that can be sent again.

use std::mem;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::combinators::{BoxBody, UnsyncBoxBody};
use http_body_util::{BodyExt, Empty, Full};

use super::probed::{Probe, Probed};
use super::recording::Recording;
use super::{Body, Source};
use crate::http::grpc;
use crate::protocol::SaveTerms;
use crate::request::Upload;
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
pub(crate) struct SavedBody {
    content: Content,
    /// Records whether the latest copy was read. Only writes and gRPC calls need to know.
    probe: Option<Probe>,
    is_grpc: bool,
}

enum Content {
    Bytes(Bytes),
    Stream(Recording),
}

impl SavedBody {
    /// Sets `body` aside, leaving in its place one that gives the same frames. If `upload` is not
    /// yet following the body's progress, it starts to.
    #[inline]
    pub(crate) fn of<B: ReplayBody>(
        body: &mut B,
        upload: &mut Option<Arc<Upload>>,
        terms: SaveTerms<'_>,
        is_grpc: bool,
    ) -> Self {
        let probe = (terms.is_write || is_grpc).then(Probe::default);
        if body.is_end_stream() && probe.is_none() {
            return Self { content: Content::Bytes(Bytes::new()), probe, is_grpc };
        }
        let mut original = mem::take(body).into_body();
        if upload.is_none() {
            if is_grpc {
                original.take_if_ready();
            }
            *upload = original.track();
        }
        let (content, first) = match original.as_bytes() {
            Some(bytes) => (Content::Bytes(bytes.clone()), original),
            None => {
                let recording =
                    Recording::new(original, upload.clone(), terms.retry, terms.recorded);
                let first = recording.play();
                (Content::Stream(recording), first)
            }
        };
        let saved = Self { content, probe, is_grpc };
        *body = B::from_body(saved.with_probe(first));
        saved
    }

    pub(crate) fn is_whole(&self) -> bool {
        if let Content::Stream(recording) = &self.content { recording.is_whole() } else { true }
    }

    pub(crate) fn is_complete(&self) -> bool {
        if let Content::Stream(recording) = &self.content { recording.is_complete() } else { true }
    }

    pub(crate) fn replay(&mut self) -> Body {
        self.probe = self.probe.as_ref().map(|_| Probe::default());
        self.with_probe(match &self.content {
            Content::Bytes(bytes) => bytes.clone().into(),
            Content::Stream(recording) => recording.play(),
        })
    }

    /// Whether a connection has read from the latest copy.
    pub(crate) fn was_sent(&self) -> bool {
        self.probe.as_ref().is_some_and(Probe::was_sent)
    }

    /// Whether this is a unary gRPC call whose message has not left, and now never will. Its handler
    /// cannot start without that message.
    pub(crate) fn withdraw_message(&self) -> bool {
        let is_unary =
            matches!(&self.content, Content::Bytes(bytes) if grpc::is_one_message(bytes));
        self.is_grpc && is_unary && self.probe.as_ref().is_some_and(Probe::withdraw)
    }

    fn with_probe(&self, body: Body) -> Body {
        let Some(probe) = self.probe.clone() else { return body };
        Body(Source::Probed(Box::new(Probed { body, probe, hides_length: self.is_grpc })))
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
    body.as_bytes().cloned().unwrap_or_default()
}
