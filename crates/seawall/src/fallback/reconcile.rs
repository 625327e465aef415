//! Asks the authority what became of a write.

use std::sync::Arc;

use seawall_core::{Effect, Verdict};

use super::Rung;
use super::rung::{Answering, Source};
use crate::protocol::{Protocol, Receive};
use crate::{BoxError, Error, ErrorKind};

/// What the authority says of a write whose effect was unknown.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reconciled<T> {
    /// It was applied, with this result.
    Completed(T),
    /// It was not applied, and no attempt that is still on its way can be.
    NotStarted,
    /// It cannot tell.
    Unknown,
}

#[derive(Debug, thiserror::Error)]
#[error("the write was never started, and cannot be sent again")]
pub(super) struct NotStarted;

impl NotStarted {
    pub(super) fn into_error(self) -> Error {
        Error::new(self, Verdict::PERMANENT.with_effect(Effect::NotApplied))
    }
}

impl<P: Protocol<Req>, Req> Rung<P, Req> {
    /// Asks `authority` about a write whose effect is unknown. Other failures pass it by.
    ///
    /// A completed write's result is returned as the real answer. One that was never started is
    /// sent again after any hint, unless `retry.attempts` have been made. Otherwise this rung fails with
    /// [`ErrorKind::OutcomeUnknown`], and the call's error carries the
    /// [key](Error::idempotency_key).
    pub fn reconcile<F, Fut, V>(name: &str, authority: F) -> Self
    where
        P: Receive<Req, V>,
        F: Fn(Req, Error) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Reconciled<V>, BoxError>> + Send + 'static,
    {
        let answer = move |request, failure: &Error| -> Answering<P::Response> {
            let asking = authority(request, failure.clone());
            Box::pin(async move {
                match asking.await? {
                    Reconciled::Completed(result) => Ok(P::receive(result)),
                    Reconciled::NotStarted => Err(NotStarted.into()),
                    Reconciled::Unknown => {
                        Err(Error::of(ErrorKind::OutcomeUnknown, Verdict::NEUTRAL).into())
                    }
                }
            })
        };
        Self::of(name, Source::Reconcile(Arc::new(answer)))
    }
}
