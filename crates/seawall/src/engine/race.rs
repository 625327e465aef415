//! Runs a hedge beside the first attempt, and takes the first good answer.

use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use seawall_core::{Time, Verdict};
use tower_service::Service;

use super::track::{Phase, Track};
use super::{Outcome, Stage};
use crate::clock::Timer;
use crate::protocol::{Protocol, Receive};
use crate::{BoxError, Error, ErrorKind};

type Hedge<K, P, Req, F> = Pin<Box<Track<K, P, Req, F>>>;

pub(super) struct Race<K: Stage<P, Req>, P: Protocol<Req>, Req, F> {
    start: Timer,
    hedge: Option<Hedge<K, P, Req, F>>,
    /// The first attempt's failure, while the hedge may yet do better.
    parked: Option<Outcome<P::Response>>,
    /// Until when a hedge that failed was told to stay away.
    not_before: Option<Time>,
    /// It was told not to retry.
    is_spent: bool,
}

impl<K: Stage<P, Req>, P: Protocol<Req>, Req, F> Race<K, P, Req, F> {
    /// Turns what the first attempt has come to into the outcome of the two.
    #[cold]
    pub(super) fn poll<S>(
        slot: &mut Option<Box<Self>>,
        mut first: Pin<&mut Track<K, P, Req, F>>,
        polled: &mut Poll<Outcome<P::Response>>,
        service: &mut Option<S>,
        cx: &mut Context<'_>,
    ) where
        P: Receive<Req, S::Response>,
        S: Service<Req, Future = F, Error: Into<BoxError>>,
        F: Future<Output = Result<S::Response, S::Error>>,
    {
        let race = slot.get_or_insert_with(|| {
            Box::new(Self {
                start: Timer::default(),
                hedge: None,
                parked: None,
                not_before: None,
                is_spent: false,
            })
        });
        let outcome = match mem::replace(polled, Poll::Pending) {
            Poll::Ready(outcome) => race.first_ended(first.as_mut(), outcome),
            Poll::Pending => None,
        };
        *polled = outcome.map_or_else(|| race.poll_hedge(first.as_mut(), service, cx), Poll::Ready);
        let Poll::Ready(outcome) = polled else { return };
        if !is_answer(outcome) {
            let now = first.progress().call.now();
            outcome.verdict.hint =
                outcome.verdict.hint.max(race.not_before.map(|time| time.since(now)));
            outcome.verdict.spent |= race.is_spent;
        }
        *slot = None;
    }

    fn first_ended(
        &mut self,
        mut first: Pin<&mut Track<K, P, Req, F>>,
        mut outcome: Outcome<P::Response>,
    ) -> Option<Outcome<P::Response>> {
        let Some(hedge) = &mut self.hedge else { return Some(outcome) };
        end_attempt(first.as_mut(), &mut outcome);
        let call = &mut first.as_mut().progress().call;
        if is_answer(&outcome) || call.remaining().is_zero() || !hedge.is_in_flight() {
            let attempts = cancel(hedge.as_mut());
            first.progress().call.count_hedge(attempts);
            return Some(outcome);
        }
        call.held.release();
        self.parked = Some(outcome);
        None
    }

    fn poll_hedge<S>(
        &mut self,
        mut first: Pin<&mut Track<K, P, Req, F>>,
        service: &mut Option<S>,
        cx: &mut Context<'_>,
    ) -> Poll<Outcome<P::Response>>
    where
        P: Receive<Req, S::Response>,
        S: Service<Req, Future = F, Error: Into<BoxError>>,
        F: Future<Output = Result<S::Response, S::Error>>,
    {
        if self.hedge.is_none() {
            let due = if first.is_in_flight() {
                first.as_mut().progress().call.hedge_due()
            } else {
                Time::NEVER
            };
            ready!(self.start.poll_until(due, cx));
            self.hedge = first.as_mut().progress().fork().map(|(request, progress)| {
                Box::pin(Track::new(Phase::Entering(Some(request)), progress))
            });
        }
        let Some(hedge) = &mut self.hedge else { return Poll::Pending };
        hedge.as_mut().progress().resume();
        let mut polled = Poll::Pending;
        hedge.as_mut().poll(service.as_mut(), &mut polled, cx);
        let mut outcome = ready!(polled);
        end_attempt(hedge.as_mut(), &mut outcome);
        first.as_mut().progress().call.count_hedge(outcome.attempts);

        if is_answer(&outcome) {
            let cancelled = cancel(first.as_mut());
            let (call, winner) = (&mut first.progress().call, &mut hedge.as_mut().progress().call);
            call.report.attempts += cancelled;
            call.report.effect = call.report.effect.max(outcome.verdict.effect);
            call.body_cutoff = winner.body_cutoff;
            mem::swap(&mut call.held, &mut winner.held);
            return Poll::Ready(outcome);
        }
        if outcome.attempts == 0
            && outcome.kind(&first.as_mut().progress().call.protocol) == ErrorKind::Failed
        {
            // Its readiness failed, so it must not be asked again.
            *service = None;
        }
        self.hedge = None;
        if outcome.attempts > 0 {
            let now = first.progress().call.now();
            (self.not_before, self.is_spent) =
                (outcome.verdict.hint.map(|hint| now + hint), outcome.verdict.spent);
        }
        self.parked.take().map_or(Poll::Pending, Poll::Ready)
    }
}

/// A fast failure must not win the race.
fn is_answer<Res>(outcome: &Outcome<Res>) -> bool {
    outcome.result.is_ok() && !outcome.verdict.transient && !outcome.verdict.degradable
}

/// Takes an outcome out through the stages that each attempt has to itself, and no further.
fn end_attempt<K: Stage<P, Req>, P: Protocol<Req>, Req, F>(
    mut track: Pin<&mut Track<K, P, Req, F>>,
    outcome: &mut Outcome<P::Response>,
) {
    let before = mem::replace(&mut track.as_mut().progress().call.is_racing, true);
    let _ = track.as_mut().leave(outcome);
    track.progress().call.is_racing = before;
}

/// Drops the loser, which says nothing of the dependency. Returns the attempts that it had made.
fn cancel<K: Stage<P, Req>, P: Protocol<Req>, Req, F>(
    mut loser: Pin<&mut Track<K, P, Req, F>>,
) -> u32 {
    let attempts = u32::from(loser.is_in_flight());
    let mut lost = Outcome::failed(Error::of(ErrorKind::Failed, Verdict::NEUTRAL));
    end_attempt(loser.as_mut(), &mut lost);
    loser.progress().call.held.release();
    attempts
}
