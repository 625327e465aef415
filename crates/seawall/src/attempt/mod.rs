//! One attempt: it passes the gates, calls the inner service, and is classified.
//!
//! It knows nothing of retries, hedges or fallbacks, each of which wraps it.

mod blame;
mod bulkhead;
mod circuit;
mod gate;
mod pace;
mod span;
mod tally;
mod timeout;
mod validation;

use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use pin_project::pin_project;
use seawall_core::{Effect, Nanos, Time, Verdict};
use tower_service::Service;
use tracing::Span;
use typeid::ConstTypeId;

pub(crate) use self::bulkhead::BulkheadGate;
pub(crate) use self::circuit::CircuitGate;
use self::gate::Admission;
pub(crate) use self::gate::{Both, Gate};
pub(crate) use self::pace::{PaceGate, RepaceGate};
pub use self::tally::attempts_on_this_thread;
pub(crate) use self::timeout::TimeoutGate;
pub(crate) use self::validation::Validation;
use crate::call::{Call, Delivery, Expired, Outcome, Retrier, Step, Wait};
use crate::deadline::{Enclosing, situation};
use crate::protocol::{AttemptInfo, Protocol, Receive};
use crate::request::Phase;
use crate::{BoxError, Error, ErrorKind};

/// An attempt through the gates `G`, on a service whose future is `F`.
#[pin_project]
pub(crate) struct Attempt<G, Req, F, Res> {
    #[pin]
    state: State<Req, F, Res>,
    /// `Both` keeps even the last gate from being asked again while the service is not ready.
    gates: Both<G, ()>,
    sending: Sending,
}

#[pin_project(project = StateRef)]
enum State<Req, F, Res> {
    /// It is waiting at a gate, or for the service to be ready. The request is boxed because
    /// waiting is rare, and every call would otherwise carry room for it.
    Waiting(Option<Box<Req>>),
    Sent(#[pin] F),
    Validating(Box<Validation<Res>>),
    /// It was turned away before its first poll.
    Unsent(Error),
}

/// What an attempt keeps while the dependency has it.
#[derive(Default)]
struct Sending {
    span: Option<Box<Span>>,
    /// A call nested in this attempt failed after using up its retries.
    is_spent: bool,
}

impl<G, P, Req, S> Step<P, Req, S> for Attempt<G, Req, S::Future, P::Response>
where
    G: Gate,
    P: Receive<Req, S::Response>,
    S: Service<Req, Error: Into<BoxError>>,
{
    #[inline(always)]
    fn start(request: Req, call: &mut Call<P, Req>, service: Option<&mut S>) -> Self {
        debug_assert!(call.permits.permit.is_none(), "the last attempt still holds its permit");
        call.permits.sent_at = None;
        let (mut gates, mut sending) = (Both::default(), Sending::default());
        // Whatever has to wait is asked again, with a real waker, by the first poll.
        let state = match admit(&mut gates, call, service, &mut Context::from_waker(Waker::noop()))
        {
            Admission::Pass(service) => {
                sending.send(request, call, service).map_or_else(State::Unsent, State::Sent)
            }
            Admission::Refuse(error) => State::Unsent(error),
            Admission::Wait(_) => {
                call.time.has_waited = true;
                State::Waiting(Some(Box::new(request)))
            }
        };
        Self { state, gates, sending }
    }

    #[inline(always)]
    fn poll(
        self: Pin<&mut Self>,
        call: &mut Call<P, Req>,
        mut service: Option<&mut S>,
        cx: &mut Context<'_>,
    ) -> Poll<Outcome<P::Response>> {
        let mut this = self.project();
        let mut is_from_service = false;
        let mut outcome = loop {
            let result = match this.state.as_mut().project() {
                StateRef::Sent(future) => match this.sending.poll_answer(future, call, cx) {
                    Poll::Ready(Ok(response)) => {
                        let response = P::receive(response);
                        if let Some(limit) = call.validation_limit(&response) {
                            this.state
                                .set(State::Validating(Validation::new(response, limit, call)));
                            continue;
                        }
                        Ok(response)
                    }
                    Poll::Ready(Err(error)) => Err(error.into()),
                    Poll::Pending => {
                        let wait = if call.time.feedback.held_back {
                            Wait::Turn(Time::NEVER)
                        } else {
                            start_stopwatch(call);
                            Wait::Answer(Time::NEVER)
                        };
                        match ready!(call.time.poll_wait(wait, cx)) {
                            Ok(()) => continue,
                            Err(Expired) => break blame::silence(call, this.sending.is_spent),
                        }
                    }
                },
                StateRef::Validating(validation) => match ready!(validation.poll(call, cx)) {
                    Ok(result) => result,
                    Err(Expired) => break blame::silence(call, this.sending.is_spent),
                },
                StateRef::Waiting(request) => {
                    let admitted = poll_admit(this.gates, call, service.as_deref_mut(), cx);
                    let sent = ready!(admitted).and_then(|service| {
                        let request = request.take().unwrap_or_else(|| unreachable!("sent twice"));
                        this.sending.send(*request, call, service)
                    });
                    this.state.set(sent.map_or_else(State::Unsent, State::Sent));
                    continue;
                }
                StateRef::Unsent(error) => break Outcome::failed(error.clone()),
            };
            let types = (ConstTypeId::of::<S>(), ConstTypeId::of::<S::Future>());
            is_from_service = true;
            break call.classify(result, Some(types));
        };

        let is_doubtful =
            !outcome.verdict.is_final_answer() || call.report.effect == Effect::Unknown;
        if is_from_service && is_doubtful {
            blame::correct(&mut outcome, call, this.sending.is_spent);
        }
        if call.delivery == Delivery::InFlight {
            call.delivery = Delivery::NotInFlight;
        }
        call.report.attempts = call.report.attempts.saturating_add(outcome.attempts);
        call.report.effect = call.report.effect.max(outcome.verdict.effect);
        if let Some(span) = this.sending.span.take() {
            span::record(&span, &outcome, call);
        }
        this.gates.settle(call, &outcome);
        Poll::Ready(outcome)
    }
}

/// Passes the gates, and then asks the service whether it is ready.
#[inline(always)]
fn admit<'s, P: Protocol<Req>, Req, S: Service<Req, Error: Into<BoxError>>>(
    gates: &mut impl Gate,
    call: &mut Call<P, Req>,
    service: Option<&'s mut S>,
    cx: &mut Context<'_>,
) -> Admission<&'s mut S> {
    gates.admit(call, cx).and_then(|()| {
        let Some(service) = service.filter(|_| call.delivery != Delivery::ServiceFailed) else {
            return Admission::Refuse(Error::of(ErrorKind::Failed, UNSENDABLE));
        };
        match service.poll_ready(cx) {
            Poll::Ready(Ok(())) => Admission::Pass(service),
            Poll::Pending => Admission::Wait(Time::NEVER),
            Poll::Ready(Err(cause)) => {
                call.delivery = Delivery::ServiceFailed;
                let mut error = Error::new(cause, UNSENDABLE);
                error.0.attempts = 0;
                Admission::Refuse(error)
            }
        }
    })
}

/// The verdict when the inner service cannot take the request.
const UNSENDABLE: Verdict = Verdict::PERMANENT.with_effect(Effect::NotApplied);

/// Waits to be admitted, for as long as the deadline allows.
#[inline(never)]
fn poll_admit<'s, P: Protocol<Req>, Req, S: Service<Req, Error: Into<BoxError>>>(
    gates: &mut impl Gate,
    call: &mut Call<P, Req>,
    mut service: Option<&'s mut S>,
    cx: &mut Context<'_>,
) -> Poll<Result<&'s mut S, Error>> {
    loop {
        match admit(gates, call, service.as_deref_mut(), cx) {
            Admission::Pass(_) => {
                return Poll::Ready(
                    service.ok_or_else(|| Error::of(ErrorKind::Failed, UNSENDABLE)),
                );
            }
            Admission::Refuse(error) => return Poll::Ready(Err(error)),
            Admission::Wait(until) => {
                if let Err(Expired) = ready!(call.time.poll_wait(Wait::Turn(until), cx)) {
                    return Poll::Ready(Err(call.time_out(Verdict::REFUSED)));
                }
            }
        }
    }
}

impl Sending {
    /// Writes the time left into the request, and hands it to a service that is ready.
    #[inline(always)]
    fn send<P: Protocol<Req>, Req, S: Service<Req>>(
        &mut self,
        mut request: Req,
        call: &mut Call<P, Req>,
        service: &mut S,
    ) -> Result<S::Future, Error> {
        let is_outdated = call.time.has_waited || call.report.attempts > 0;
        if call.time.left() == Nanos::ZERO
            || (call.time.advertises || is_outdated) && !write_attempt(&mut request, call)
        {
            return Err(call.time_out(Verdict::REFUSED));
        }
        if call.retried_by == Retrier::ThisLayer {
            self.span = span::open(&request, call);
        }
        call.delivery = Delivery::InFlight;
        tally::count();
        start_stopwatch(call);
        let enclosing = if call.retried_by == Retrier::Nobody {
            Enclosing::Calling
        } else {
            Enclosing::Attempting
        };
        let _situation = situation::enter(call.situation);
        let span = self.span.as_deref().map(Span::enter);
        let scope = call.time.enter_call(enclosing, call.permits.configured_timeout);
        let future = service.call(request);
        call.time.feedback = scope.leave();
        drop(span);
        self.take_feedback(call);
        Ok(future)
    }

    /// Polls the inner service's future, under the call's deadline.
    #[inline(always)]
    fn poll_answer<P: Protocol<Req>, Req, F: Future>(
        &mut self,
        future: Pin<&mut F>,
        call: &mut Call<P, Req>,
        cx: &mut Context<'_>,
    ) -> Poll<F::Output> {
        let _situation = situation::enter(call.situation);
        let span = self.span.as_deref().map(Span::enter);
        let polled = call.time.poll_beneath(call.permits.configured_timeout, || future.poll(cx));
        drop(span);
        self.take_feedback(call);
        polled
    }

    #[inline]
    fn take_feedback<P: Protocol<Req>, Req>(&mut self, call: &mut Call<P, Req>) {
        self.is_spent |= call.time.feedback.spent;
        // Time in an inner layer's queue is not the dependency's.
        if call.time.feedback.held_back {
            call.permits.sent_at = None;
        }
    }
}

/// Notes that the dependency has the request, if anything will ask how long it has had it.
#[inline(always)]
fn start_stopwatch<P: Protocol<Req>, Req>(call: &mut Call<P, Req>) {
    let is_asked = call.permits.permit.is_some() || call.time.limits.next.is_set();
    if call.permits.sent_at.is_none() && is_asked {
        call.permits.sent_at = Some(call.time.now());
    }
}

/// Tells the dependency about this attempt. `false` if too little time is left to say.
#[inline]
fn write_attempt<P: Protocol<Req>, Req>(request: &mut Req, call: &mut Call<P, Req>) -> bool {
    let deadlines = call.time.deadlines();
    let mut until = |due: crate::deadline::Due| {
        (due.is_set() && !call.intent.streaming).then(|| call.time.now().until(due.at))
    };
    let (remaining, fixed) = (until(deadlines.next), until(deadlines.fixed));
    let upload = call.permits.upload.as_ref();
    let info = AttemptInfo {
        remaining,
        fixed,
        is_renewable: deadlines.is_renewable(),
        is_uploading: upload.is_some_and(|upload| upload.progress().phase != Phase::Ended),
        effective: call.time.advertises.then_some(&call.state().effective),
        previous_attempts: call.report.attempts,
    };
    call.protocol.write_attempt(request, info)
}
