//! Notices the redirects that reqwest follows.
//!
//! Once a server has answered with a redirect it may have applied the request, whatever the next
//! hop says. reqwest's results do not show this, but it consults its redirect policy while the
//! request's future is being polled, so the policy can leave a mark on the thread.

use std::cell::Cell;
use std::sync::{Arc, Weak};

use reqwest::redirect::Policy;
use seawall::http::Redirected;

thread_local! {
    static CONSULTED: Cell<Option<Redirected>> = const { Cell::new(None) };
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
        let mut redirected = Redirected::default();
        redirected.kept_request = matches!(attempt.status().as_u16(), 307 | 308);
        CONSULTED.set(both(CONSULTED.get(), Some(redirected)));
        policy.redirect(attempt)
    });
    (watched, watch)
}

/// Combines two runs of redirects. The method and body were kept only if both runs kept them.
pub(crate) fn both(first: Option<Redirected>, then: Option<Redirected>) -> Option<Redirected> {
    first.into_iter().chain(then).min_by_key(|redirected| redirected.kept_request)
}

/// Runs `poll`, and says what redirects it met.
pub(crate) fn observe<T>(poll: impl FnOnce() -> T) -> (T, Option<Redirected>) {
    let outer = CONSULTED.replace(None);
    let polled = poll();
    (polled, CONSULTED.replace(outer))
}
