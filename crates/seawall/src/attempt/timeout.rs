//! Starts `deadline.attempt`. It is the last gate, so that time in our own queues does not count.

use std::task::Context;

use seawall_core::Nanos;

use super::gate::{Admission, Gate};
use crate::TimeLimit;
use crate::call::{Call, Outcome};
use crate::deadline::Deadlines;
use crate::protocol::Protocol;

/// The call's own deadlines, while the attempt has a shorter one.
#[derive(Default)]
pub(crate) struct TimeoutGate(Option<Box<Deadlines>>);

impl Gate for TimeoutGate {
    #[inline(always)]
    fn admit<P: Protocol<Req>, Req>(
        &mut self,
        call: &mut Call<P, Req>,
        _: &mut Context<'_>,
    ) -> Admission {
        let configured = call.state().effective.attempt;
        let own = call.intent.overridden(|overrides| overrides.attempt);
        if configured != Nanos::MAX || own.is_some() {
            self.0 = Some(Box::new(call.time.limits));
            call.permits.note_timeout(configured, own);
            call.time.limit(own.unwrap_or(configured), TimeLimit::Attempt);
        }
        call.time.body = Some(call.time.limits.fixed);
        Admission::Pass(())
    }

    #[inline(always)]
    fn settle<P: Protocol<Req>, Req>(&mut self, call: &mut Call<P, Req>, _: &Outcome<P::Response>) {
        if let Some(limits) = self.0.take() {
            call.time.limits = *limits;
        }
    }
}
