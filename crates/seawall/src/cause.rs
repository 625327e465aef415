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

/// The I/O error nearest the fault. Those above it are often mere wrappers.
pub(crate) fn innermost_io(error: &Dyn) -> Option<&io::Error> {
    chain(error).filter_map(Dyn::downcast_ref).last()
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
