//! What the stages of one call share.

use std::fmt;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use seawall_core::settings::RetrySettings;
use seawall_core::{Nanos, Time, Verdict};
use tracing::Span;

use super::{Entry, Outcome};
use crate::dependency::{Held, LaneRef};
use crate::event::EventKind;
use crate::fallback::Keeper;
use crate::protocol::{Intent, Phase, Protocol, Replay, Safety};
use crate::scope::{Cutoff, Enclosing, Scope};
use crate::{Error, ErrorKind, Report, Settings, SettingsError, TimeLimit, clock, hedge};

/// A deadline header that is this close to the deadline in force was written from it.
const SAME_DEADLINE: Duration = Duration::from_millis(1);

/// One logical call, across all its attempts.
pub struct Call<P: Protocol<Req>, Req> {
    pub(crate) protocol: P,
    pub(crate) held: Held,
    pub(crate) intent: Intent,
    pub(crate) report: Report,
    /// When the engine stops waiting. Stages tighten it on the way in and restore it on the way out.
    pub(crate) cutoff: Cutoff,
    /// When the response body must have ended. A deadline stage sets it.
    pub(crate) body_cutoff: Option<Cutoff>,
    /// The copy of the request that retries and fallbacks share.
    pub(crate) saved: Option<P::Saved>,
    pub(crate) extras: Option<Box<Extras<P::Response>>>,
    /// At most this many stages lie between it and the inner service.
    pub(super) stages_ahead: u32,
    /// It stands for one attempt in a race, which the stages of the whole call do not see.
    pub(crate) is_racing: bool,
    /// The attempt failed before its hedge could start.
    pub(crate) hedge_was_due: bool,
    /// This is the next layer of an enclosing call, with nothing but plain middleware between.
    pub(super) is_next_layer: bool,
    /// A retry stage encloses this point, in this service or in a layer above.
    pub(crate) is_retried: bool,
    /// It has returned `Pending`, so time has passed.
    pub(crate) has_waited: bool,
    /// A call nested in the current attempt failed with its retries spent.
    pub(super) nested_spent: bool,
    /// The clock, if it has been read since control last left this call.
    pub(super) clock: Option<Time>,
    /// When a waiting stage wants another look.
    pub(super) wake_at: Time,
    /// The latest time for which a timer has fired.
    pub(super) fired: Option<Time>,
    /// When its renewable limits began to run.
    pub(crate) began: Option<Time>,
    /// When its response last made progress while it was being read whole.
    pub(super) moved_at: Option<Time>,
    /// The longest silence in a body, if progress renews the deadline.
    pub(crate) silence: Nanos,
    pub(super) turnovers: seawall_core::retry::Turnovers,
    /// The types of its own service and of the inner one.
    pub(crate) types: Option<[typeid::ConstTypeId; 2]>,
}

/// What few calls have. Out of line, it is not moved and dropped with every one.
pub(crate) struct Extras<Res> {
    /// The outcome for which a stage asked to go again.
    pub(crate) previous: Option<Box<Outcome<Res>>>,
    /// Its place among the stale copies.
    pub(crate) keeper: Option<Box<dyn Keeper<Res>>>,
    pub(crate) hedge: Option<hedge::Plan>,
    pub(super) idempotency_key: Option<Arc<str>>,
    /// The span of the current attempt.
    pub(super) span: Option<Span>,
    /// When it began, if an observer will be told of its end.
    pub(super) started: Option<Time>,
}

impl<P: Protocol<Req>, Req> Call<P, Req> {
    #[inline(always)]
    pub(crate) fn new(protocol: P, lane: LaneRef, intent: Intent) -> Self {
        let Scope { mut cutoff, patience, now: clock, enclosing, .. } = Scope::current();
        let is_retried = enclosing == Enclosing::Attempting;
        let is_next_layer = is_retried || enclosing == Enclosing::Calling;
        if !is_next_layer {
            (cutoff.limit, cutoff.fixed_limit) = (TimeLimit::Inherited, TimeLimit::Inherited);
        }
        Self {
            protocol,
            held: Held::new(lane, patience),
            intent,
            report: Report::UNSENT,
            cutoff,
            body_cutoff: None,
            saved: None,
            extras: None,
            stages_ahead: u32::MAX,
            is_racing: false,
            hedge_was_due: false,
            is_next_layer,
            is_retried,
            has_waited: false,
            nested_spent: false,
            clock,
            wake_at: Time::NEVER,
            fired: None,
            began: None,
            moved_at: None,
            silence: Nanos::MAX,
            turnovers: Default::default(),
            types: None,
        }
    }

    /// Applies what the policy declares, checks what the validator could not see, and gives a write its key.
    #[inline(always)]
    pub(super) fn prepare(&mut self, request: &mut Req) -> Result<(), SettingsError> {
        let (intent, settings) = (&mut self.intent, self.held.lane.settings());
        intent.streaming |= settings.streaming;
        intent.is_health_check = settings.health_check.unwrap_or(intent.is_health_check);
        let most = match settings.explicit {
            explicit if explicit.idempotent && !settings.idempotent => Safety::Write,
            explicit if explicit.read_only && !settings.read_only => Safety::Idempotent,
            _ => Safety::Read,
        };
        intent.safety = intent.safety.max(intent.implied.min(most));
        if settings.read_only {
            intent.safety = Safety::Read;
        } else if settings.idempotent {
            intent.safety = intent.safety.max(Safety::Idempotent);
        }

        if let Some(defect) = &self.held.lane.effective.defect {
            return Err(defect.clone());
        }
        if let Some(attempts) = self.intent.overridden(|overrides| overrides.attempts) {
            RetrySettings::validate_attempts(attempts)?;
        }
        self.held.upload = self.protocol.upload(request, self.intent.streaming);
        if self.held.upload.is_some() {
            self.began = Some(self.now());
        }
        let wants_key = self.settings().idempotency_keys && self.intent.safety != Safety::Read;
        if (wants_key || self.intent.has_key)
            && let Some(key) = self.protocol.attach_key(request)?
        {
            self.extras().idempotency_key = Some(key);
            self.intent.safety = self.intent.safety.max(Safety::Keyed);
        } else if self.intent.has_key && !self.intent.inbound {
            let problem =
                "has no header to go in; pass it in the closure, and declare that `idempotent`";
            return Err(SettingsError::new("idempotency_key", problem));
        }
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn settings(&self) -> &Settings {
        self.held.lane.settings()
    }

    pub(crate) fn extras(&mut self) -> &mut Extras<P::Response> {
        let none = || Extras {
            previous: None,
            keeper: None,
            hedge: None,
            idempotency_key: None,
            span: None,
            started: None,
        };
        self.extras.get_or_insert_with(|| Box::new(none()))
    }

    /// One of its extras, if it has that one.
    #[inline(always)]
    pub(crate) fn extra<T>(
        &self,
        field: impl FnOnce(&Extras<P::Response>) -> &Option<T>,
    ) -> Option<&T> {
        field(self.extras.as_deref()?).as_ref()
    }

    #[inline(always)]
    pub(crate) fn take_extra<T>(
        &mut self,
        field: impl FnOnce(&mut Extras<P::Response>) -> &mut Option<T>,
    ) -> Option<T> {
        field(self.extras.as_deref_mut()?).take()
    }

    pub(crate) fn emit(&self, kind: EventKind<'_>) {
        self.held.lane.emit(kind);
    }

    /// The time. The clock is read once for all the stages that ask in a row.
    #[inline(always)]
    pub(crate) fn now(&mut self) -> Time {
        let now = self.clock.unwrap_or_else(clock::now);
        self.clock = Some(now);
        now
    }

    #[inline(always)]
    pub(super) fn forget_time(&mut self) {
        self.clock = None;
    }

    #[inline(always)]
    pub(crate) fn remaining(&mut self) -> Duration {
        self.nanos_left().duration()
    }

    #[inline(always)]
    pub(crate) fn nanos_left(&mut self) -> Nanos {
        if self.cutoff.is_set() { self.now().nanos_until(self.deadline().at) } else { Nanos::MAX }
    }

    /// How much later the renewable limits end, thanks to the progress so far.
    fn credit(&self) -> Nanos {
        let moved_at = self.held.upload.as_ref().and_then(|upload| upload.progress().moved_at);
        let moved = moved_at.max(self.moved_at).zip(self.began);
        moved.map_or(Nanos::ZERO, |(moved_at, began)| moved_at.nanos_since(began))
    }

    /// The cutoff, as progress has renewed it.
    #[inline(always)]
    pub(crate) fn deadline(&mut self) -> Cutoff {
        if self.held.upload.is_none() && self.moved_at.is_none() || !self.cutoff.is_renewable() {
            return self.cutoff;
        }
        let mut at = self.cutoff.at + self.credit();
        let progress = self.held.upload.as_ref().map(|upload| upload.progress());
        if let Some((progress, began)) = progress.zip(self.began)
            && let (Phase::Flowing | Phase::Stalled, Some(moved_at)) =
                (progress.phase, progress.moved_at)
            && self.silence != Nanos::MAX
        {
            let if_ended_now = self.now() + self.cutoff.at.nanos_since(began);
            at = at.max(if_ended_now.min(moved_at + self.silence));
        }
        self.cutoff.renewed(at)
    }

    /// Allows at most `timeout` from now, or from the latest progress.
    #[inline(always)]
    pub(crate) fn tighten_renewable(&mut self, timeout: Nanos, limit: TimeLimit) {
        if timeout != Nanos::MAX {
            let now = self.now();
            let at = now + timeout - self.credit();
            self.began.get_or_insert(now);
            self.cutoff.tighten_renewable(at, limit);
        }
    }

    /// `retry.attempts`, or what the request put in its place.
    #[inline(always)]
    pub(crate) fn max_attempts(&self) -> u32 {
        self.intent
            .overridden(|overrides| overrides.attempts)
            .unwrap_or(self.settings().retry.attempts)
    }

    /// Allows at most `timeout` from now.
    #[inline(always)]
    pub(crate) fn tighten(&mut self, timeout: Nanos, limit: TimeLimit) {
        if timeout != Nanos::MAX {
            let at = self.now() + timeout;
            self.cutoff.tighten(at, limit);
        }
    }

    /// Keeps to the timeout that the request itself carries, and returns when that ends.
    #[inline(always)]
    pub(crate) fn heed(&mut self, request: Option<&Req>) -> Cutoff {
        let effective = &self.held.lane.effective;
        let Some(request) = request else { return Cutoff::NEVER };
        let mut requested = self.protocol.requested_timeout(request, effective);
        let slot = if self.held.upload.is_some() {
            &mut requested.renewable
        } else {
            &mut requested.fixed
        };
        *slot = slot.iter().copied().chain(requested.after_upload).min();
        let mut asked = Cutoff::NEVER;
        if let Some(timeout) = requested.fixed {
            asked.tighten(self.now() + timeout, TimeLimit::Inherited);
            if asked.at + SAME_DEADLINE < self.cutoff.fixed_at {
                self.cutoff.tighten(asked.at, TimeLimit::Inherited);
            }
        }
        if let Some(timeout) = requested.renewable
            && self.now() + timeout + SAME_DEADLINE < self.cutoff.at
        {
            self.tighten_renewable(timeout.into(), TimeLimit::Inherited);
        }
        asked
    }

    /// Asks for `enter` to be called again by `time`.
    pub(crate) fn wake_by(&mut self, time: Time) {
        self.wake_at = self.wake_at.min(time);
    }

    /// Sets the request aside, unless another stage has.
    #[inline(always)]
    pub(crate) fn save(&mut self, request: &mut Option<Req>)
    where
        P: Replay<Req>,
    {
        if let (None, Some(request)) = (&self.saved, request) {
            let terms = crate::protocol::SaveTerms {
                retry: &self.held.lane.settings().retry,
                recorded: &self.held.lane.common().recorded,
                is_write: self.intent.safety != Safety::Read,
            };
            self.saved = Some(self.protocol.save(request, &mut self.held.upload, terms));
            if self.held.upload.is_some() && self.began.is_none() {
                self.began = Some(self.now());
            }
        }
    }

    /// Turns the request away unsent.
    #[cold]
    pub(crate) fn refuse(
        &self,
        reason: ErrorKind,
        retry_after: Option<Duration>,
    ) -> Entry<P::Response> {
        self.emit(EventKind::Refused { reason });
        let verdict = retry_after.map_or(Verdict::REFUSED, |wait| Verdict::REFUSED.with_hint(wait));
        Outcome::failed(Error::of(reason, verdict)).into_answer()
    }

    /// The same, unless the policy only observes, in which case the request goes on.
    #[cold]
    pub(crate) fn refuse_unless_observing(
        &self,
        reason: ErrorKind,
        retry_after: Option<Duration>,
    ) -> Entry<P::Response> {
        if !self.settings().observe_only {
            return self.refuse(reason, retry_after);
        }
        self.emit(EventKind::WouldRefuse { reason });
        Poll::Ready(ControlFlow::Continue(()))
    }

    /// The call of a hedge, which must end by `cutoff`.
    pub(crate) fn fork(&self, cutoff: Cutoff) -> Self {
        let mut fork =
            Self::new(self.protocol.clone(), self.held.lane.clone(), self.intent.clone());
        fork.held.patience = self.held.patience;
        fork.report.attempts = 1;
        Self {
            cutoff,
            types: self.types,
            silence: self.silence,
            began: self.began,
            is_next_layer: false,
            is_retried: true,
            is_racing: true,
            ..fork
        }
    }
}

impl<P: Protocol<Req>, Req> fmt::Debug for Call<P, Req> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("report", &self.report).finish_non_exhaustive()
    }
}
