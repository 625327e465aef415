//! A result together with its verdict.

use std::time::Duration;

use seawall_core::{Nanos, Verdict};
use typeid::ConstTypeId;

use super::Call;
use crate::event::EventKind;
use crate::protocol::{Protocol, Source};
use crate::{BoxError, Error, ErrorKind};

/// How an attempt ended. It is classified once, and every step reads that verdict.
#[derive(Debug)]
pub(crate) struct Outcome<Res> {
    pub(crate) result: Result<Res, Error>,
    pub(crate) verdict: Verdict,
    /// How many times the dependency was sent the request for it. That is not always once, since an
    /// inner layer may have refused it or retried it.
    pub(crate) attempts: u32,
    /// A hedge was about to be sent anyway, so a retry need not wait.
    pub(crate) skips_backoff: bool,
}

impl<Res> Outcome<Res> {
    pub(crate) fn failed(error: Error) -> Self {
        let (verdict, attempts) = (error.verdict(), error.attempts());
        Self { result: Err(error), verdict, attempts, skips_backoff: false }
    }
}

impl<P: Protocol<Req>, Req> Call<P, Req> {
    /// How much of `response` must be read, and for how long at most. `None` if it counts as it is.
    #[inline]
    pub(crate) fn validation_limit(&self, response: &P::Response) -> Option<(usize, Nanos)> {
        self.protocol.validation_limit(response, self.settings(), &self.intent)
    }

    /// Classifies a result. `types` are those of the inner service and its future, if it came from there.
    #[inline(always)]
    pub(crate) fn classify(
        &self,
        result: Result<P::Response, BoxError>,
        types: Option<(ConstTypeId, ConstTypeId)>,
    ) -> Outcome<P::Response> {
        let response = match result {
            Ok(response) => response,
            Err(error) => return Outcome::failed(self.adopt(error, types)),
        };
        let (mut verdict, mut attempts) = (self.protocol.verdict(&response, self.settings()), 1);
        // An inner layer knows of attempts that this one did not see.
        if let Some(report) = self.protocol.report(&response) {
            (verdict.effect, attempts) = (report.effect, report.attempts);
        }
        Outcome { result: Ok(response), verdict, attempts, skips_backoff: false }
    }

    #[cold]
    fn adopt(&self, error: BoxError, types: Option<(ConstTypeId, ConstTypeId)>) -> Error {
        let (service, future) = types.unzip();
        let returned_by = error.downcast_ref::<Error>().and_then(|error| error.0.returned_by);
        let is_next_layer = returned_by.is_some() && returned_by == service;
        self.protocol.adopt_error(error, Source { is_next_layer, future })
    }

    /// Names the failure in an outcome.
    pub(crate) fn kind_of(&self, outcome: &Outcome<P::Response>) -> ErrorKind {
        let of_response = |response| self.protocol.failure_kind(response);
        outcome.result.as_ref().map_or_else(Error::kind, of_response)
    }

    /// The outcome of a request that is turned away without being sent.
    #[cold]
    pub(crate) fn refuse(&self, reason: ErrorKind, retry_after: Option<Duration>) -> Error {
        self.emit(EventKind::Refused { reason });
        let mut verdict = Verdict::REFUSED;
        verdict.hint = retry_after;
        Error::of(reason, verdict)
    }

    /// The error for a deadline that has passed. `verdict` says what became of the request.
    #[cold]
    pub(crate) fn time_out(&mut self, mut verdict: Verdict) -> Error {
        verdict.expired = true;
        let limit = self.time.deadlines().next.limit;
        self.emit(EventKind::TimedOut { limit });
        Error::of(ErrorKind::Timeout(limit), verdict)
    }
}
