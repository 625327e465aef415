//! A fallback that finds out whether a write was applied, by asking whoever has the record of it.

use std::sync::Arc;

use seawall_core::{Effect, Verdict};

use super::Rung;
use super::rung::{Answering, Source};
use crate::cause::Fixed;
use crate::protocol::{Protocol, Receive};
use crate::{BoxError, Error, ErrorKind};

/// What became of a write whose effect was unknown, according to the system that has the record.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reconciled<T> {
    /// It was applied, with this result.
    Completed(T),
    /// It was not applied, and no attempt that is still on its way can be.
    NotStarted,
    /// It cannot tell.
    Unknown,
}

/// Tells the ladder to send the write again.
#[derive(Debug, thiserror::Error)]
#[error("the write was never started")]
pub(super) struct NotStarted;

impl NotStarted {
    pub(super) fn into_error(self) -> Error {
        let cause = Fixed("the write was never started, so it is safe to make the call again");
        Error::new(cause, Verdict::PERMANENT.with_effect(Effect::NotApplied))
    }
}

impl<P: Protocol<Req>, Req> Rung<P, Req> {
    /// Asks `authority` about a write whose effect is unknown. The rung is skipped for any other
    /// failure.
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
