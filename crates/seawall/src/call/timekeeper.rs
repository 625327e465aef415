//! A call's deadlines, its reading of the clock, and its one timer.

use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use seawall_core::{Nanos, Time};

use crate::TimeLimit;
use crate::clock::{self, Timer};
use crate::deadline::{Deadlines, Due, Enclosing, Entered, Feedback, Scope};
use crate::request::{Phase, Upload};

/// The call's deadline has passed.
#[derive(Debug)]
pub(crate) struct Expired;

/// What a step is waiting for, and the time at which it wants another poll even if nothing wakes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wait {
    /// The dependency, which has the request.
    Answer(Time),
    /// Something of our own, such as a queue or a backoff.
    Turn(Time),
}

#[derive(Debug)]
pub(crate) struct Timekeeper {
    /// The deadlines as they would be with no progress. Steps tighten them on the way in, and put
    /// them back on the way out.
    pub(crate) limits: Deadlines,
    /// When the response body must have ended. `None` unless this call is the one to enforce that.
    pub(crate) body: Option<Due>,
    /// The longest silence in a body, if it is silences that are limited and not the total.
    pub(crate) silence: Option<Nanos>,
    /// Whether this call tells the dependency its deadline. Other layers only keep that up to date.
    pub(crate) advertises: bool,
    /// The clock, if it has been read since this call last ran code that is not its own.
    pub(super) now: Option<Time>,
    /// When the renewable deadline began to run.
    began: Option<Time>,
    progress: Option<Box<Progress>>,
    pub(super) timer: Timer,
    /// What the calls beneath this one reported when it last called or polled them.
    pub(crate) feedback: Feedback,
    /// When a step further out wants a poll, and whether that time has come.
    alarm: Time,
    has_rung: bool,
    /// The latest time for which the timer has fired.
    fired: Option<Time>,
    /// The call has had to wait. If not, it took no time worth reading the clock for.
    pub(crate) has_waited: bool,
    /// It was started in the `Service::call` of another call, which is therefore polling it.
    is_under_layer: bool,
}

/// What can renew a deadline. Few calls have either.
#[derive(Debug, Default)]
struct Progress {
    upload: Option<Arc<Upload>>,
    /// The latest progress in a response that it is reading whole, or in a call nested in it.
    seen_at: Option<Time>,
}

impl Timekeeper {
    #[inline(always)]
    pub(super) fn inheriting(scope: &Scope) -> Self {
        let is_under_layer = matches!(scope.enclosing, Enclosing::Calling | Enclosing::Attempting);
        let inherit = |due: Due| Due {
            at: due.at,
            limit: if is_under_layer { due.limit } else { TimeLimit::Inherited },
        };
        let Deadlines { next, fixed } = scope.deadlines;
        Self {
            limits: Deadlines { next: inherit(next), fixed: inherit(fixed) },
            body: None,
            silence: None,
            advertises: false,
            now: scope.now,
            began: None,
            progress: None,
            timer: Timer::default(),
            feedback: Feedback::default(),
            alarm: Time::NEVER,
            has_rung: false,
            fired: None,
            has_waited: false,
            is_under_layer,
        }
    }

    /// For a second attempt that runs beside this call's own, under `limits`.
    pub(crate) fn fork(&self, limits: Deadlines) -> Self {
        let (silence, advertises, began) = (self.silence, self.advertises, self.began);
        Self { limits, silence, advertises, began, ..Self::inheriting(&Scope::EMPTY) }
    }

    /// The time. The clock is read once for all the steps that ask in a row.
    #[inline(always)]
    pub(crate) fn now(&mut self) -> Time {
        *self.now.get_or_insert_with(clock::now)
    }

    /// The deadlines, as progress has renewed them.
    #[inline(always)]
    pub(crate) fn deadlines(&mut self) -> Deadlines {
        let next = if self.progress.is_some() { self.renewed() } else { self.limits.next };
        Deadlines { next, fixed: self.limits.fixed }
    }

    #[inline(always)]
    pub(crate) fn left(&mut self) -> Nanos {
        let next = self.deadlines().next;
        if next.is_set() { self.now().nanos_until(next.at) } else { Nanos::MAX }
    }

    pub(crate) fn remaining(&mut self) -> Duration {
        self.left().duration()
    }

    /// Allows at most `timeout` from now.
    #[inline(always)]
    pub(crate) fn limit(&mut self, timeout: Nanos, limit: TimeLimit) {
        if timeout != Nanos::MAX {
            let at = self.now() + timeout;
            self.limits.fix(at, limit);
        }
    }

    /// Allows at most `timeout` from now, or from whatever progress follows.
    #[inline(always)]
    pub(crate) fn limit_renewably(&mut self, timeout: Nanos, limit: TimeLimit) {
        if timeout != Nanos::MAX {
            let now = self.now();
            let at =
                if self.progress.is_some() { now + timeout - self.credit() } else { now + timeout };
            self.began.get_or_insert(now);
            self.limits.next.tighten(at, limit);
        }
    }

    /// Lets the request body's progress renew the deadline from now on.
    #[inline(always)]
    pub(super) fn follow(&mut self, upload: Option<&Arc<Upload>>) {
        if let Some(upload) = upload {
            self.start_following(upload);
        }
    }

    #[cold]
    fn start_following(&mut self, upload: &Arc<Upload>) {
        self.progress.get_or_insert_default().upload = Some(upload.clone());
        let now = self.now();
        self.began.get_or_insert(now);
    }

    #[cold]
    pub(crate) fn note_progress(&mut self, moved_at: Time) {
        let progress = self.progress.get_or_insert_default();
        progress.seen_at = progress.seen_at.max(Some(moved_at));
    }

    #[cold]
    fn moved_at(&self) -> Option<Time> {
        self.progress.as_ref()?.seen_at.max(self.upload().and_then(|upload| upload.moved_at))
    }

    fn upload(&self) -> Option<crate::request::Progress> {
        Some(self.progress.as_ref()?.upload.as_ref()?.progress())
    }

    /// How much later the renewable deadline is, thanks to the progress so far.
    #[cold]
    fn credit(&self) -> Nanos {
        let moved = self.moved_at().zip(self.began);
        moved.map_or(Nanos::ZERO, |(moved_at, began)| moved_at.nanos_since(began))
    }

    #[cold]
    fn renewed(&mut self) -> Due {
        let Deadlines { next, mut fixed } = self.limits;
        if !self.limits.is_renewable() {
            return next;
        }
        let mut at = next.at + self.credit();
        // A stream may be silent for longer than it may wait for its answer. Nothing wakes the call
        // when the upload ends, so the deadline is the one that it would have if that were now.
        if let (Some(upload), Some(began), Some(silence)) =
            (self.upload(), self.began, self.silence)
            && let (Phase::Flowing | Phase::Stalled, Some(moved_at)) =
                (upload.phase, upload.moved_at)
        {
            at = at.max((self.now() + next.at.nanos_since(began)).min(moved_at + silence));
        }
        fixed.tighten(at, next.limit);
        fixed
    }

    /// Catches up with what happened while the call was not being polled. Every poll starts here.
    #[inline(always)]
    pub(crate) fn resume(&mut self) {
        self.now = None;
        if self.progress.is_some() {
            self.note_wake_up();
        }
        if self.is_under_layer
            && let Scope { enclosing: Enclosing::Expiring, deadlines, .. } = Scope::current()
        {
            self.fired = self.fired.max(Some(deadlines.next.at));
        }
    }

    /// Where an upload cannot be watched, being woken is the only sign that it is moving.
    #[cold]
    fn note_wake_up(&mut self) {
        let upload = self.progress.as_ref().and_then(|progress| progress.upload.as_ref());
        // The first poll and our own timer are no sign of anything.
        if let Some(upload) = upload.filter(|_| self.has_waited && !self.timer.has_rung()) {
            upload.assume_progress();
        }
    }

    /// Puts the inner service's `call` under this call's deadline.
    #[inline(always)]
    pub(crate) fn enter_call(
        &mut self,
        enclosing: Enclosing,
        configured_timeout: Nanos,
    ) -> Entered {
        Scope { deadlines: self.deadlines(), configured_timeout, now: self.now, enclosing }.enter()
    }

    /// Polls code that is not this call's own, under its deadline.
    #[inline(always)]
    pub(crate) fn poll_beneath<T>(
        &mut self,
        configured_timeout: Nanos,
        poll: impl FnOnce() -> T,
    ) -> T {
        let deadlines = self.deadlines();
        let is_last = self.fired >= Some(deadlines.next.at);
        let enclosing = if is_last { Enclosing::Expiring } else { Enclosing::Polling };
        self.now = None;
        let scope = Scope { deadlines, configured_timeout, now: None, enclosing }.enter();
        let polled = poll();
        self.feedback = scope.leave();
        if let Some(moved_at) = Feedback::take_progress() {
            self.note_progress(moved_at);
        }
        polled
    }

    /// What a step calls when its work is pending. `Ok` means that the timer has fired, and that the
    /// step must poll its work again before it calls this once more.
    ///
    /// So everything beneath gets one last poll at the deadline. That lets an inner layer end the
    /// call with what it knows, such as that the request never left its queue.
    #[inline(always)]
    pub(crate) fn poll_wait(
        &mut self,
        wait: Wait,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Expired>> {
        self.has_waited = true;
        if self.progress.is_some()
            && let Some(moved_at) = self.moved_at()
        {
            Feedback::report_progress(moved_at);
        }
        let mut due = self.deadlines().next.at;
        if self.fired >= Some(due) {
            return Poll::Ready(Err(Expired));
        }
        if self.is_under_layer {
            let outer = Scope::current();
            if outer.enclosing == Enclosing::Polling && outer.deadlines.next.at <= due {
                // The layer above has a timer for this deadline, so a second would be wasted.
                due = Time::NEVER;
            }
            Feedback::report_held_back(matches!(wait, Wait::Turn(_)));
        }
        let (Wait::Answer(time) | Wait::Turn(time)) = wait;
        due = due.min(time).min(self.alarm);
        ready!(self.timer.poll_until(due, cx));
        (self.fired, self.now) = (self.fired.max(Some(due)), None);
        if due == self.alarm {
            (self.alarm, self.has_rung) = (Time::NEVER, true);
        }
        Poll::Ready(Ok(()))
    }

    /// Has the call polled at `at`, with no second timer. [`Self::take_alarm`] then says so.
    #[inline(always)]
    pub(crate) fn set_alarm(&mut self, at: Time) {
        self.alarm = at;
    }

    #[inline(always)]
    pub(crate) fn take_alarm(&mut self) -> bool {
        self.has_rung && std::mem::take(&mut self.has_rung)
    }
}
