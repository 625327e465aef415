//! The shape that every layer's logic takes.

use std::ops::ControlFlow;
use std::task::{Context, Poll, ready};

use super::{Call, Outcome};
use crate::protocol::Protocol;

/// One layer's logic: what it does as a request goes in, and as the outcome comes out.
///
/// A stage holds no future and no timer. The engine owns both, so a nest of stages shares one of
/// each, and a call that runs out of time still leaves through every stage that it entered.
pub trait Stage<P: Protocol<Req>, Req>: Clone {
    /// What it remembers during one call.
    type State: Default;

    /// How many stages it is.
    const STAGES: u32 = 1;

    /// Whether it may send a hedge. The engine leaves out the race if not.
    const HEDGES: bool = false;

    /// Whether it makes attempts, each of which gets a span.
    const RETRIES: bool = false;

    /// Lets the request through, answers in its place, or makes it wait.
    fn enter(
        &self,
        state: &mut Self::State,
        call: &mut Call<P, Req>,
        request: &mut Option<Req>,
        cx: &mut Context<'_>,
    ) -> Entry<P::Response>;

    /// Sees the outcome. It follows every `enter`, also one that was still waiting or answered.
    fn leave(
        &self,
        state: &mut Self::State,
        call: &mut Call<P, Req>,
        outcome: &mut Outcome<P::Response>,
    ) -> Flow;

    /// The request and the call for a hedge, if one may be sent now.
    fn hedge(&self, _call: &mut Call<P, Req>) -> Option<(Req, Call<P, Req>)> {
        None
    }
}

/// `Continue` to go further in, or `Break` with an outcome.
pub type Entry<Res> = Poll<ControlFlow<Box<Outcome<Res>>>>;

/// Where a call goes after a stage has seen its outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Flow {
    /// Further out.
    Out,
    /// Back into this stage, which finds the outcome in [`Call::previous`].
    Again,
}

/// Two stages, one inside the other.
#[derive(Clone, Copy, Debug, Default)]
pub struct Nest<Outer, Inner>(pub(crate) Outer, pub(crate) Inner);

impl<P: Protocol<Req>, Req, Outer: Stage<P, Req>, Inner: Stage<P, Req>> Stage<P, Req>
    for Nest<Outer, Inner>
{
    type State = (Outer::State, Inner::State);

    const STAGES: u32 = Outer::STAGES + Inner::STAGES;
    const HEDGES: bool = Outer::HEDGES || Inner::HEDGES;
    const RETRIES: bool = Outer::RETRIES || Inner::RETRIES;

    #[inline(always)]
    fn enter(
        &self,
        state: &mut Self::State,
        call: &mut Call<P, Req>,
        request: &mut Option<Req>,
        cx: &mut Context<'_>,
    ) -> Entry<P::Response> {
        if call.stages_ahead > Inner::STAGES {
            if !self.is_passed_by(call)
                && let answer @ ControlFlow::Break(_) =
                    ready!(self.0.enter(&mut state.0, call, request, cx))
            {
                return Poll::Ready(answer);
            }
            call.stages_ahead = Inner::STAGES;
        }
        self.1.enter(&mut state.1, call, request, cx)
    }

    #[inline(always)]
    fn leave(
        &self,
        state: &mut Self::State,
        call: &mut Call<P, Req>,
        outcome: &mut Outcome<P::Response>,
    ) -> Flow {
        if call.stages_ahead <= Inner::STAGES {
            if self.1.leave(&mut state.1, call, outcome) == Flow::Again {
                return Flow::Again;
            }
            if self.is_passed_by(call) {
                return Flow::Out;
            }
            call.stages_ahead = Inner::STAGES + 1;
        }
        self.0.leave(&mut state.0, call, outcome)
    }

    fn hedge(&self, call: &mut Call<P, Req>) -> Option<(Req, Call<P, Req>)> {
        self.0.hedge(call).or_else(|| self.1.hedge(call))
    }
}

impl<Outer, Inner> Nest<Outer, Inner> {
    /// The stages outside the one that hedges belong to the whole call, not to an attempt in a race.
    #[inline(always)]
    fn is_passed_by<P: Protocol<Req>, Req>(&self, call: &Call<P, Req>) -> bool
    where
        Inner: Stage<P, Req>,
    {
        Inner::HEDGES && call.is_racing
    }
}

/// The end of a nest, where the request meets the inner service.
impl<P: Protocol<Req>, Req> Stage<P, Req> for () {
    type State = ();

    const STAGES: u32 = 0;

    #[inline(always)]
    fn enter(
        &self,
        (): &mut (),
        _: &mut Call<P, Req>,
        _: &mut Option<Req>,
        _: &mut Context<'_>,
    ) -> Entry<P::Response> {
        Poll::Ready(ControlFlow::Continue(()))
    }

    #[inline(always)]
    fn leave(&self, (): &mut (), _: &mut Call<P, Req>, _: &mut Outcome<P::Response>) -> Flow {
        Flow::Out
    }
}
