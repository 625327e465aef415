//! The frames of a body, held in memory.

use std::collections::VecDeque;
use std::mem;

use bytes::Bytes;
use http::HeaderMap;
use http_body::Frame;

/// Data and trailers, in order.
#[derive(Clone, Default)]
pub(super) struct Frames {
    chunks: VecDeque<Bytes>,
    /// Chunks after the first are copied here. Kept as they came, many small ones could each pin
    /// a whole read buffer.
    growing: Vec<u8>,
    trailers: Option<HeaderMap>,
    len: usize,
}

impl Frames {
    /// The bytes of data held.
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len == 0 && self.trailers.is_none()
    }

    pub(super) fn trailers(&self) -> Option<&HeaderMap> {
        self.trailers.as_ref()
    }

    pub(super) fn first_chunk(&self) -> &[u8] {
        self.chunks.front().map_or(&[], |chunk| chunk)
    }

    /// All the data, which it then holds as that one piece.
    pub(super) fn joined(&mut self) -> Bytes {
        self.seal();
        if self.chunks.len() > 1 {
            self.chunks = [self.chunks.make_contiguous().concat().into()].into();
        }
        self.chunks.front().cloned().unwrap_or_default()
    }

    pub(super) fn push(&mut self, frame: &Frame<Bytes>) {
        if let Some(data) = frame.data_ref().filter(|data| !data.is_empty()) {
            if self.len == 0 {
                self.chunks.push_back(data.clone());
            } else {
                self.growing.extend_from_slice(data);
            }
            self.len += data.len();
        } else if let Some(trailers) = frame.trailers_ref() {
            self.trailers.get_or_insert_default().extend(trailers.clone());
        }
    }

    pub(super) fn pop(&mut self) -> Option<Frame<Bytes>> {
        self.seal();
        let Some(chunk) = self.chunks.pop_front() else {
            return self.trailers.take().map(Frame::trailers);
        };
        self.len -= chunk.len();
        Some(Frame::data(chunk))
    }

    /// A copy that shares the data.
    pub(super) fn share(&mut self) -> Self {
        self.seal();
        self.clone()
    }

    fn seal(&mut self) {
        if !self.growing.is_empty() {
            self.chunks.push_back(mem::take(&mut self.growing).into());
        }
    }
}
