//! The shape of everything that admits an attempt, makes it wait, or refuses it.

use std::task::Context;
use std::time::Duration;

use seawall_core::Time;

use crate::call::{Call, Outcome};
use crate::event::EventKind;
use crate::protocol::Protocol;
use crate::{Error, ErrorKind};

/// Something that an attempt must pass. A value of it is what it remembers of one attempt.
///
/// An attempt can be dropped at any point, so whatever a gate takes must be given back on drop.
pub(crate) trait Gate: Default {
    /// Asked on every poll until it passes or refuses the attempt.
    fn admit<P: Protocol<Req>, Req>(
        &mut self,
        call: &mut Call<P, Req>,
        cx: &mut Context<'_>,
    ) -> Admission;

    /// Told once how the attempt ended, if it was asked to admit it.
    fn settle<P: Protocol<Req>, Req>(
        &mut self,
        call: &mut Call<P, Req>,
        outcome: &Outcome<P::Response>,
    );
}

#[must_use]
pub(crate) enum Admission<T = ()> {
    Pass(T),
    /// Ask again at this time, or sooner if the task is woken.
    Wait(Time),
    Refuse(Error),
}

impl Admission {
    /// Refuses the attempt. If the policy only observes, it reports that and lets it pass.
    #[cold]
    pub(super) fn refuse_unless_observing<P: Protocol<Req>, Req>(
        call: &Call<P, Req>,
        reason: ErrorKind,
        retry_after: Option<Duration>,
    ) -> Self {
        if !call.settings().observe_only {
            return Self::Refuse(call.refuse(reason, retry_after));
        }
        call.emit(EventKind::WouldRefuse { reason });
        Self::Pass(())
    }

    #[inline(always)]
    pub(super) fn and_then<T>(self, next: impl FnOnce(()) -> Admission<T>) -> Admission<T> {
        match self {
            Self::Pass(()) => next(()),
            Self::Wait(until) => Admission::Wait(until),
            Self::Refuse(error) => Admission::Refuse(error),
        }
    }
}

/// One gate and then the rest. Once the first has passed the attempt, it is not asked again.
#[derive(Default)]
pub(crate) struct Both<First, Rest> {
    first: First,
    has_passed_first: bool,
    rest: Rest,
}

impl<First: Gate, Rest: Gate> Gate for Both<First, Rest> {
    #[inline(always)]
    fn admit<P: Protocol<Req>, Req>(
        &mut self,
        call: &mut Call<P, Req>,
        cx: &mut Context<'_>,
    ) -> Admission {
        let first =
            if self.has_passed_first { Admission::Pass(()) } else { self.first.admit(call, cx) };
        first.and_then(|()| {
            self.has_passed_first = true;
            self.rest.admit(call, cx)
        })
    }

    #[inline(always)]
    fn settle<P: Protocol<Req>, Req>(
        &mut self,
        call: &mut Call<P, Req>,
        outcome: &Outcome<P::Response>,
    ) {
        if self.has_passed_first {
            self.rest.settle(call, outcome);
        }
        self.first.settle(call, outcome);
    }
}

impl Gate for () {
    #[inline(always)]
    fn admit<P: Protocol<Req>, Req>(
        &mut self,
        _: &mut Call<P, Req>,
        _: &mut Context<'_>,
    ) -> Admission {
        Admission::Pass(())
    }

    #[inline(always)]
    fn settle<P: Protocol<Req>, Req>(&mut self, _: &mut Call<P, Req>, _: &Outcome<P::Response>) {}
}
