//! Puts a whole call under `deadline.total`, and under any timeout that its request carries.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use pin_project::pin_project;
use seawall_core::Nanos;

use crate::TimeLimit;
use crate::call::{Call, Outcome, Retrier, Step};
use crate::deadline::Due;
use crate::protocol::Protocol;

/// A deadline header that is this close to the deadline in force was written from it. Taking it for
/// a new one would blame the caller for a timeout of our own.
const SAME_DEADLINE: Duration = Duration::from_millis(1);

/// The total deadline of a standard stack. The steps inside it do the waiting, and so the enforcing.
#[pin_project]
pub(crate) struct Total<Inner>(#[pin] Inner);

impl<P: Protocol<Req>, Req, S, Inner: Step<P, Req, S>> Step<P, Req, S> for Total<Inner> {
    #[inline(always)]
    fn start(request: Req, call: &mut Call<P, Req>, service: Option<&mut S>) -> Self {
        if call.intent.inbound {
            call.permits.in_flight = call.state().common().lifecycle.count_call().map(Box::new);
        }
        if call.observed_since.is_none() && call.state().common().reporter.is_observed() {
            call.observed_since = Some(call.time.now());
        }
        let configured = call.settings().explicit.total.then_some(call.state().effective.total);
        limit_call(&request, call, configured);
        Self(Inner::start(request, call, service))
    }

    #[inline(always)]
    fn poll(
        self: Pin<&mut Self>,
        call: &mut Call<P, Req>,
        service: Option<&mut S>,
        cx: &mut Context<'_>,
    ) -> Poll<Outcome<P::Response>> {
        self.project().0.poll(call, service, cx)
    }
}

/// Applies a `DeadlineLayer`, whose timeout is for one attempt if a retry layer encloses it.
#[inline(always)]
pub(crate) fn limit_alone<P: Protocol<Req>, Req>(
    request: &Req,
    call: &mut Call<P, Req>,
    own: Nanos,
) {
    let effective = &call.state().effective;
    let timeout = if effective.settings.explicit.total { own.min(effective.total) } else { own };
    if call.retried_by == Retrier::Nobody {
        return limit_call(request, call, Some(timeout));
    }
    let configured = timeout.min(effective.attempt);
    let own = call.intent.overridden(|overrides| overrides.attempt);
    call.permits.note_timeout(configured, own);
    apply_request_timeout(request, call);
    call.time.limit(own.unwrap_or(configured), TimeLimit::Attempt);
    (call.time.advertises, call.time.body) = (true, Some(call.time.limits.fixed));
}

/// `configured` is the total if the user has set one. Otherwise only silences are limited.
#[inline(always)]
fn limit_call<P: Protocol<Req>, Req>(
    request: &Req,
    call: &mut Call<P, Req>,
    configured: Option<Nanos>,
) {
    let (silence, silence_limit) = match call.intent.streaming {
        true => (call.settings().deadline.idle.or_max().into(), TimeLimit::Idle),
        false => (call.state().effective.total, TimeLimit::Total),
    };
    let own = call.intent.overridden(|overrides| overrides.total);
    call.permits.note_timeout(configured.unwrap_or(silence), own);
    let callers = apply_request_timeout(request, call);
    match own.or(configured) {
        Some(total) if !call.intent.streaming => call.time.limit(total, TimeLimit::Total),
        // A stream's total bounds only the wait for its head, once its request has ended.
        total => {
            let (wait, limit) =
                total.map_or((silence, silence_limit), |total| (total, TimeLimit::Total));
            call.time.silence = Some(silence);
            call.time.limit_renewably(wait, limit);
        }
    }
    // A server's own limit runs to the response head, and only its caller's covers the body.
    call.time.body = Some(if call.intent.inbound { callers } else { call.time.limits.fixed });
    call.time.advertises = true;
}

/// Keeps to the timeouts in the request's headers, and returns the one that nothing renews.
#[inline(always)]
pub(crate) fn apply_request_timeout<P: Protocol<Req>, Req>(
    request: &Req,
    call: &mut Call<P, Req>,
) -> Due {
    let mut asked = call.protocol.requested_timeout(request, &call.state().effective);
    let kind = if call.permits.upload.is_some() { &mut asked.renewable } else { &mut asked.fixed };
    *kind = kind.iter().copied().chain(asked.after_upload).min();

    let (time, mut due) = (&mut call.time, Due::NEVER);
    if let Some(timeout) = asked.fixed {
        due.at = time.now() + timeout;
        if due.at + SAME_DEADLINE < time.limits.fixed.at {
            time.limits.fix(due.at, TimeLimit::Inherited);
        }
    }
    if let Some(timeout) = asked.renewable
        && time.now() + timeout + SAME_DEADLINE < time.limits.next.at
    {
        time.limit_renewably(timeout.into(), TimeLimit::Inherited);
    }
    due
}
