//! How a call ends, and who hears of it.

use seawall_core::{Time, Verdict};

use super::{Call, Outcome};
use crate::Error;
use crate::event::EventKind;
use crate::protocol::{BodyTerms, Protocol};
use crate::scope::Scope;

impl<P: Protocol<Req>, Req> Call<P, Req> {
    /// Makes the call known to observers and to shutdown, if either is listening.
    #[inline(always)]
    pub(crate) fn enrol(&mut self) {
        let common = self.held.lane.common();
        let is_observed = common.reporter.is_observed();
        if self.intent.inbound {
            self.held.in_flight = common.lifecycle.count_call();
        }
        if is_observed && self.extra(|extras| &extras.started).is_none() {
            self.extras().started = Some(self.now());
        }
    }

    /// Gives back what the last attempt held, as a stage has asked to go again.
    #[cold]
    pub(super) fn go_again(&mut self, outcome: Outcome<P::Response>) {
        self.held.release();
        self.held.sent_at = None;
        self.report.stop = None;
        self.extras().previous = Some(Box::new(outcome));
    }

    /// Ends the call with what the caller gets.
    #[inline(always)]
    pub(super) fn finish(
        &mut self,
        result: Result<P::Response, Error>,
        verdict: &Verdict,
    ) -> Result<P::Output, P::Error> {
        self.saved = None;
        if verdict.spent {
            Scope::report(|feedback| feedback.spent = true);
        }
        match result {
            Ok(mut response) => {
                let terms = BodyTerms {
                    cutoff: self.body_cutoff,
                    silence: if self.intent.inbound {
                        seawall_core::Nanos::MAX
                    } else {
                        self.silence
                    },
                    streaming: self.intent.streaming,
                };
                self.protocol.watch(&mut response, &mut self.held, terms);
                self.held.end();
                if verdict.hint.is_some() {
                    self.report.retry_after = verdict.hint;
                }
                Ok(self.protocol.deliver(response, &self.report, verdict))
            }
            Err(error) => {
                self.held.end();
                self.protocol.deliver_error(self.complete(error, *verdict))
            }
        }
    }

    /// Adds to an error what is known of the whole call.
    #[cold]
    pub(crate) fn complete(&self, mut error: Error, verdict: Verdict) -> Error {
        let details = &mut *error.0;
        details.verdict = verdict.with_effect(self.report.effect);
        details.attempts = self.report.attempts;
        details.stop = self.report.stop.or(details.stop);
        details.safety = self.intent.safety;
        details.idempotency_key = self
            .extra(|extras| &extras.idempotency_key)
            .cloned()
            .or(details.idempotency_key.take());
        details.returned_by = self.types.map(|[own, _]| own);
        if details.names.as_ref().is_none_or(|names| names.dependency.is_none()) {
            details.names = Some(self.held.lane.names().clone());
        }
        error
    }

    /// Tells observers how the call has ended.
    #[inline(always)]
    pub(super) fn announce(&mut self, outcome: &Outcome<P::Response>) {
        if !self.held.lane.is_known_to_exist() {
            let answer = outcome.result.as_ref().ok().filter(|_| self.report.degraded.is_none());
            let exists = answer.and_then(|response| self.protocol.shows_existence(response));
            self.held.lane.learn_existence(exists, outcome.verdict.health);
        }
        if let Some(&started) = self.extra(|extras| &extras.started) {
            self.emit_finished(started, outcome);
        }
    }

    #[cold]
    fn emit_finished(&mut self, started: Time, outcome: &Outcome<P::Response>) {
        let latency = self.now().since(started);
        let failure = (!outcome.verdict.is_final_answer()).then(|| outcome.kind(&self.protocol));
        let (attempts, is_degraded) = (self.report.attempts, self.report.degraded.is_some());
        self.emit(EventKind::Finished { attempts, latency, failure, is_degraded });
    }
}
