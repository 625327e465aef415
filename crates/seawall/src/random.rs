//! The randomness behind jitter.

use std::cell::RefCell;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

thread_local! {
    // Kept per thread, not per service, so that clones of a service never share a sequence.
    static JITTER: RefCell<SmallRng> = RefCell::new(rand::make_rng());
}

/// Uniform in `[0, 1)`.
pub(crate) fn unit() -> f64 {
    JITTER.with_borrow_mut(RngExt::random)
}

/// Makes all jitter on this thread repeatable, for a test or a simulation on a single thread.
pub fn seed_jitter(seed: u64) {
    JITTER.set(SmallRng::seed_from_u64(seed));
}
