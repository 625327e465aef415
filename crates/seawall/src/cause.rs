//! Walks the causes of an error, including those that `source()` skips.

use std::error::Error as StdError;
use std::{io, iter};

pub(crate) type Dyn = dyn StdError + 'static;

/// Deeper than any real chain. It ends one that loops.
const MAX_DEPTH: usize = 64;

/// `error` and its causes, outermost first.
pub(crate) fn chain(error: &Dyn) -> impl Iterator<Item = &Dyn> {
    iter::successors(Some(error), |error| next(*error)).take(MAX_DEPTH)
}

pub(crate) fn find<E: StdError + 'static>(error: &Dyn) -> Option<&E> {
    chain(error).find_map(Dyn::downcast_ref)
}

/// A cause that is one of Seawall's own fixed sentences.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Fixed(pub(crate) &'static str);

/// Describes the cause nearest the fault whose text is known to hold no URL, header or payload.
pub(crate) fn safe_text(error: &Dyn) -> Option<String> {
    let text = |error: &Dyn| {
        if let Some(io) = error.downcast_ref::<io::Error>() {
            // Only the operating system's own messages are fixed. Any code can make the others.
            return Some(io.raw_os_error().map_or(io.kind().to_string(), |_| io.to_string()));
        }
        if let Some(h2) = error.downcast_ref::<h2::Error>() {
            // Its own text would include whatever debug data the peer sent.
            return h2.reason().map(|reason| format!("HTTP/2: {reason}"));
        }
        (error.is::<hyper::Error>() || error.is::<Fixed>()).then(|| error.to_string())
    };
    chain(error).filter_map(text).last()
}

/// `io::Error` and `h2::Error` both hide the error that they wrap.
fn next(error: &Dyn) -> Option<&Dyn> {
    if let Some(io) = error.downcast_ref::<io::Error>() {
        return io.get_ref().map(|inner| inner as &Dyn);
    }
    if let Some(h2) = error.downcast_ref::<h2::Error>() {
        return h2.get_io().map(|inner| inner as &Dyn);
    }
    error.source()
}
