//! Counts the attempts that each thread has sent.

use std::cell::Cell;

thread_local! {
    static SENT: Cell<u64> = const { Cell::new(0) };
}

/// How many attempts this thread has handed to an inner service. It wraps around.
///
/// If it is the same before and after a future is polled, that poll sent no request through Seawall.
#[must_use]
pub fn attempts_on_this_thread() -> u64 {
    SENT.get()
}

#[inline]
pub(super) fn count() {
    SENT.set(SENT.get().wrapping_add(1));
}
