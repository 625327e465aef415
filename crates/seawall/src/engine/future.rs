//! Drives one call through its stages and the inner service.

use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::{fmt, mem};

use pin_project::pin_project;
use tower_service::Service;

use super::race::Race;
use super::track::{Phase, Progress, Track};
use super::{Call, Flow, Outcome, Stage};
use crate::BoxError;
use crate::protocol::{Protocol, Receive};

/// The future of every Seawall service.
///
/// Dropping it cancels the call and gives back whatever it held.
#[pin_project]
#[must_use = "futures do nothing unless polled"]
pub struct ResponseFuture<K: Stage<P, Req>, P: Protocol<Req>, S, Req, F> {
    #[pin]
    track: Track<K, P, Req, F>,
    /// Kept only while the request may still have to be sent.
    service: Option<S>,
    race: Option<Box<Race<K, P, Req, F>>>,
}

impl<K, P, S, Req> ResponseFuture<K, P, S, Req, S::Future>
where
    K: Stage<P, Req>,
    P: Receive<Req, S::Response>,
    S: Service<Req>,
    S::Error: Into<BoxError>,
{
    /// Goes as far as it can at once, so that `service` is cloned only if it is needed later.
    #[inline(always)]
    pub(super) fn start(stages: K, call: Call<P, Req>, mut request: Req, service: &mut S) -> Self
    where
        S: Clone,
    {
        // It is made whole first and changed in place, since it is too large to move about for free.
        let track = Track::new(Phase::Answered(None), Progress::new(stages, call));
        let mut this = Self { track, service: None, race: None };
        let progress = &mut this.track.progress;
        let prepared = progress.call.prepare(&mut request);
        let mut request = Some(request);
        let entered = match prepared {
            // Whatever waits is polled again, with a real waker, by the first `poll`.
            Ok(()) => {
                progress.enter(&mut request, Some(service), &mut Context::from_waker(Waker::noop()))
            }
            Err(error) => Poll::Ready(Err(Box::new(Outcome::failed(error.into())))),
        };
        // The instance that was asked for readiness goes with the call: it may hold a place in a
        // queue, or have failed.
        let take = |service: &mut S| {
            let fresh = service.clone();
            Some(mem::replace(service, fresh))
        };
        (this.track.phase, this.service) = match entered {
            Poll::Ready(Ok(future)) => {
                (Phase::Awaiting(future), progress.call.saved.is_some().then(|| service.clone()))
            }
            Poll::Ready(Err(outcome)) => (Phase::Answered(Some(outcome)), take(service)),
            Poll::Pending => {
                progress.call.has_waited = true;
                (Phase::Entering(request), take(service))
            }
        };
        this
    }

    /// Does nothing until it is polled.
    #[inline(always)]
    pub(crate) fn owning(stages: K, mut call: Call<P, Req>, mut request: Req, service: S) -> Self {
        let phase = match call.prepare(&mut request) {
            Ok(()) => Phase::Entering(Some(request)),
            Err(error) => Phase::Answered(Some(Box::new(Outcome::failed(error.into())))),
        };
        let track = Track::new(phase, Progress::new(stages, call));
        Self { track, service: Some(service), race: None }
    }
}

impl<K, P, S, Req, F> Future for ResponseFuture<K, P, S, Req, F>
where
    K: Stage<P, Req>,
    P: Receive<Req, S::Response>,
    S: Service<Req, Future = F>,
    S::Error: Into<BoxError>,
    F: Future<Output = Result<S::Response, S::Error>>,
{
    type Output = Result<P::Output, P::Error>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let mut track = this.track;
        track.as_mut().progress().resume();
        loop {
            let mut polled = Poll::Pending;
            track.as_mut().poll(this.service.as_mut(), &mut polled, cx);
            let may_hedge = polled.is_pending()
                && track.as_mut().progress().call.extra(|extras| &extras.hedge).is_some();
            if K::HEDGES && (may_hedge || this.race.is_some()) {
                Race::poll(this.race, track.as_mut(), &mut polled, this.service, cx);
            }
            // The outcome stays where it is until the end, since moving it is not free.
            let Poll::Ready(outcome) = &mut polled else { return Poll::Pending };
            if track.as_mut().leave(outcome) == Flow::Out {
                *this.service = None;
                track.as_mut().progress().call.announce(outcome);
                let Poll::Ready(Outcome { result, ref verdict, .. }) = polled else {
                    return Poll::Pending;
                };
                return Poll::Ready(track.finish(result, verdict));
            }
            track.as_mut().go_again(ready!(polled));
        }
    }
}

impl<K: Stage<P, Req>, P: Protocol<Req>, S, Req, F> fmt::Debug for ResponseFuture<K, P, S, Req, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
