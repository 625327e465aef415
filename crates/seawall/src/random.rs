//! The randomness behind jitter.

use std::cell::RefCell;

use rand::RngExt;
use rand::rngs::SmallRng;

thread_local! {
    // Kept per thread, not per service, so that clones of a service never share a sequence.
    static JITTER: RefCell<SmallRng> = RefCell::new(rand::make_rng());
}

/// Uniform in `[0, 1)`.
pub(crate) fn unit() -> f64 {
    JITTER.with_borrow_mut(RngExt::random)
}
