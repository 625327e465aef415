//! Runs a call's steps from start to finish. Every public future is a thin wrapper around this.

use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project::pin_project;
use seawall_core::Time;
use typeid::ConstTypeId;

use super::{Call, Delivery, Outcome, Step};
use crate::deadline::Feedback;
use crate::event::EventKind;
use crate::protocol::{BodyTerms, Protocol};
use crate::{Error, SettingsError};

#[pin_project]
pub(crate) struct Driver<P: Protocol<Req>, Req, S, Steps> {
    // This comes first so that the inner future is dropped before the call's slots are given back.
    #[pin]
    state: State<Steps>,
    call: Call<P, Req>,
    /// Kept only while the request may still have to be sent.
    service: Option<S>,
}

#[pin_project(project = StateRef)]
enum State<Steps> {
    Running(#[pin] Steps),
    Misconfigured(Box<SettingsError>),
    Finished,
}

impl<P: Protocol<Req>, Req, S, Steps: Step<P, Req, S>> Driver<P, Req, S, Steps> {
    /// Starts a call on `service`, and clones that only if the call will need it later.
    #[inline(always)]
    pub(crate) fn borrowing(
        mut call: Call<P, Req>,
        request: Req,
        service: &mut S,
        start: impl FnOnce(Req, &mut Call<P, Req>, Option<&mut S>) -> Steps,
    ) -> Self
    where
        S: Clone,
    {
        let state = State::start(request, &mut call, service, start);
        let service = if call.delivery == Delivery::InFlight {
            call.saved.is_some().then(|| service.clone())
        } else {
            // The instance that was asked for readiness goes with the call, because it may hold a
            // place in a queue, or may have failed.
            let fresh = service.clone();
            Some(mem::replace(service, fresh))
        };
        Self { state, call, service }
    }

    /// Starts a call that has `service` to itself.
    #[inline(always)]
    pub(crate) fn owning(
        mut call: Call<P, Req>,
        request: Req,
        mut service: S,
        start: impl FnOnce(Req, &mut Call<P, Req>, Option<&mut S>) -> Steps,
    ) -> Self {
        let state = State::start(request, &mut call, &mut service, start);
        Self { state, call, service: Some(service) }
    }

    /// `own` is the type of the public service that started the call, if one did.
    #[inline(always)]
    pub(crate) fn poll(
        self: Pin<&mut Self>,
        own: Option<ConstTypeId>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<P::Output, P::Error>> {
        let mut this = self.project();
        this.call.time.resume();
        let outcome = match this.state.as_mut().project() {
            StateRef::Running(steps) => ready!(steps.poll(this.call, this.service.as_mut(), cx)),
            StateRef::Misconfigured(problem) => Outcome::failed(Error::from((**problem).clone())),
            StateRef::Finished => unreachable!("a call was polled after it had finished"),
        };
        // A caller may keep a finished future, which must then hold nothing.
        this.state.set(State::Finished);
        *this.service = None;
        Poll::Ready(this.call.finish(outcome, own))
    }
}

impl<Steps> State<Steps> {
    #[inline(always)]
    fn start<P: Protocol<Req>, Req, S>(
        mut request: Req,
        call: &mut Call<P, Req>,
        service: &mut S,
        start: impl FnOnce(Req, &mut Call<P, Req>, Option<&mut S>) -> Steps,
    ) -> Self {
        match call.prepare(&mut request) {
            Ok(()) => Self::Running(start(request, call, Some(service))),
            Err(problem) => Self::Misconfigured(Box::new(problem)),
        }
    }
}

impl<P: Protocol<Req>, Req> Call<P, Req> {
    /// Ends the call with what the caller gets.
    #[inline(always)]
    fn finish(
        &mut self,
        outcome: Outcome<P::Response>,
        own: Option<ConstTypeId>,
    ) -> Result<P::Output, P::Error> {
        if !self.state().is_known_to_exist() {
            self.learn_existence(&outcome);
        }
        if let Some(started) = self.observed_since {
            self.announce(started, &outcome);
        }
        self.saved = None;
        self.time.stop();
        let Outcome { result, verdict, .. } = outcome;
        if verdict.spent {
            Feedback::report_spent();
        }
        match result {
            Ok(mut response) => {
                let terms = BodyTerms {
                    due: self.time.body,
                    // A server is never the one to end its own response for being quiet.
                    silence: self.time.silence.filter(|_| !self.intent.inbound),
                    streaming: self.intent.streaming,
                };
                self.protocol.watch(&mut response, &mut self.permits, terms);
                self.permits.end();
                self.report.retry_after = verdict.hint.or(self.report.retry_after);
                Ok(self.protocol.deliver(response, &self.report, &verdict))
            }
            Err(error) => {
                self.permits.end();
                let mut error = self.complete(error, verdict);
                error.0.returned_by = own;
                self.protocol.deliver_error(error)
            }
        }
    }

    #[cold]
    fn learn_existence(&self, outcome: &Outcome<P::Response>) {
        let answer = outcome.result.as_ref().ok().filter(|_| self.report.degraded.is_none());
        let exists = answer.and_then(|response| self.protocol.shows_existence(response));
        self.state().learn_existence(exists, outcome.verdict.health);
    }

    #[cold]
    fn announce(&mut self, started: Time, outcome: &Outcome<P::Response>) {
        let latency = self.time.now().since(started);
        let failure = (!outcome.verdict.is_final_answer()).then(|| self.kind_of(outcome));
        let (attempts, is_degraded) = (self.report.attempts, self.report.degraded.is_some());
        self.emit(EventKind::Finished { attempts, latency, failure, is_degraded });
    }
}
