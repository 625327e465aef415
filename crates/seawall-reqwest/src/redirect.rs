//! Notices the redirects that reqwest follows.
//!
//! Once a server has answered with a redirect it may have applied the request, whatever the next
//! hop says. reqwest's results do not show this, but it consults its redirect policy while the
//! request's future is being polled, so the policy can leave a mark on the thread.

use std::cell::Cell;
use std::sync::{Arc, Weak};

use reqwest::redirect::Policy;

thread_local! {
    static CONSULTED: Cell<bool> = const { Cell::new(false) };
}

/// Tells whether a policy made by [`watched`] is still in use.
pub(crate) struct Watch(Weak<Policy>);

impl Watch {
    /// `false` once reqwest has dropped the policy for another.
    pub(crate) fn is_in_place(&self) -> bool {
        self.0.strong_count() > 0
    }
}

/// A policy that decides as `policy` does, and that [`observe`] can see.
pub(crate) fn watched(policy: Policy) -> (Policy, Watch) {
    let policy = Arc::new(policy);
    let watch = Watch(Arc::downgrade(&policy));
    let watched = Policy::custom(move |attempt| {
        CONSULTED.set(true);
        policy.redirect(attempt)
    });
    (watched, watch)
}

/// Runs `poll`, and says whether it met a redirect.
pub(crate) fn observe<T>(poll: impl FnOnce() -> T) -> (T, bool) {
    let outer = CONSULTED.replace(false);
    let polled = poll();
    (polled, CONSULTED.replace(outer))
}
