//! One logical call, across all its attempts, and the shape of the steps that carry it out.

mod driver;
mod outcome;
mod timekeeper;

use std::pin::Pin;
use std::task::{Context, Poll};

use seawall_core::circuit::Waiter;
use seawall_core::patience::{Patience, Situation};
use seawall_core::retry::Turnovers;
use seawall_core::settings::RetrySettings;
use seawall_core::{Time, Verdict};

pub(crate) use self::driver::{BoxedDriver, Driver};
pub(crate) use self::outcome::Outcome;
pub(crate) use self::timekeeper::{Expired, Timekeeper, Wait};
use crate::deadline::{Enclosing, Scope, situation};
use crate::event::EventKind;
use crate::protocol::{Protocol, Replay, SaveTerms};
use crate::request::{Intent, Safety};
use crate::state::{KeyRef, KeyState, Permits};
use crate::{Error, Report, Settings, SettingsError};

/// A part of a call's way to the inner service `S`: the attempt, or something that wraps it.
///
/// A step is a future that is lent the call and the service, so that a whole stack has only one of
/// each. `service` is `None` once nothing could send the request again.
pub(crate) trait Step<P: Protocol<Req>, Req, S> {
    /// Goes as far as it can without waiting. Most requests reach the service here.
    fn start(request: Req, call: &mut Call<P, Req>, service: Option<&mut S>) -> Self;

    /// As `Future::poll`. It must not be called again after it has returned an outcome.
    ///
    /// A step that passes an outcome on should look at it by reference and return the `Poll` that
    /// it was given. Taking it out and wrapping it again measurably slows every call.
    fn poll(
        self: Pin<&mut Self>,
        call: &mut Call<P, Req>,
        service: Option<&mut S>,
        cx: &mut Context<'_>,
    ) -> Poll<Outcome<P::Response>>;
}

/// What the steps of one call share.
pub(crate) struct Call<P: Protocol<Req>, Req> {
    /// Reads the request and its responses.
    pub(crate) protocol: P,
    /// What may be done with the request.
    pub(crate) intent: Intent,
    /// The copy of the request that retries, hedges and fallbacks share.
    pub(crate) saved: Option<P::Saved>,
    pub(crate) time: Timekeeper,
    /// The key's state, and what the latest attempt holds of it.
    pub(crate) permits: Permits,
    pub(crate) report: Report,
    pub(crate) retried_by: Retrier,
    pub(crate) delivery: Delivery,
    pub(crate) turnovers: Turnovers,
    pub(crate) situation: Situation,
    /// When it first failed or found the circuit open.
    pub(crate) troubled_since: Option<Time>,
    /// Its attempts have passed a circuit that would keep them waiting.
    pub(crate) may_be_held: bool,
    /// When it began, if observers will be told how long it took.
    pub(crate) observed_since: Option<Time>,
}

/// Which retry step, if any, the call's attempts belong to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Retrier {
    Nobody,
    OuterLayer,
    ThisLayer,
}

/// Where the request stands with the inner service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Delivery {
    NotInFlight,
    InFlight,
    /// The service's `poll_ready` has failed, and tower forbids asking it again.
    ServiceFailed,
}

impl<P: Protocol<Req>, Req> Call<P, Req> {
    #[inline(always)]
    pub(crate) fn new(protocol: P, state: KeyRef, intent: Intent) -> Self {
        let scope = Scope::current();
        let is_attempt = scope.enclosing == Enclosing::Attempting;
        Self {
            protocol,
            situation: situation::current(),
            troubled_since: None,
            may_be_held: false,
            intent,
            saved: None,
            time: Timekeeper::inheriting(&scope),
            permits: Permits::new(state, scope.configured_timeout),
            report: Report::UNSENT,
            retried_by: if is_attempt { Retrier::OuterLayer } else { Retrier::Nobody },
            delivery: Delivery::NotInFlight,
            turnovers: Turnovers::default(),
            observed_since: None,
        }
    }

    /// Applies what the policy declares about the request, and gives a write its idempotency key.
    #[inline(always)]
    fn prepare(&mut self, request: &mut Req) -> Result<(), SettingsError> {
        let effective = &self.permits.state.effective;
        if let Some(defect) = &effective.defect {
            return Err(defect.clone());
        }
        self.intent.apply(&effective.settings);
        if self.intent.inbound {
            self.situation = self.situation.max(Situation::Handler);
        }
        if let Some(attempts) = self.intent.overridden(|overrides| overrides.attempts) {
            RetrySettings::validate_attempts(attempts)?;
        }
        self.permits.upload = self.protocol.upload(request, self.intent.streaming);
        self.time.follow(self.permits.upload.as_ref());
        let wants_key = self.settings().idempotency_keys && self.intent.safety != Safety::Read;
        if wants_key || self.intent.has_key { self.attach_key(request) } else { Ok(()) }
    }

    #[cold]
    fn attach_key(&mut self, request: &mut Req) -> Result<(), SettingsError> {
        if let Some(key) = self.protocol.attach_key(request)? {
            self.intent.overrides.get_or_insert_default().sent_key = Some(key);
            self.intent.safety = self.intent.safety.max(Safety::Keyed);
        } else if self.intent.has_key && !self.intent.inbound {
            let problem =
                "has no header to go in; pass it in the closure, and declare that `idempotent`";
            return Err(SettingsError::new("idempotency_key", problem));
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn state(&self) -> &KeyState {
        &self.permits.state
    }

    #[inline]
    pub(crate) fn settings(&self) -> &Settings {
        self.state().settings()
    }

    pub(crate) fn emit(&self, kind: EventKind<'_>) {
        self.state().emit(kind);
    }

    /// `retry.attempts`, or what the request put in its place.
    pub(crate) fn max_attempts(&self) -> u32 {
        let own = self.intent.overridden(|overrides| overrides.attempts);
        own.unwrap_or(self.settings().retry.attempts)
    }

    /// Whether the user chose [`Self::max_attempts`], so that nothing may add to it.
    pub(crate) fn is_capped(&self) -> bool {
        self.settings().explicit.attempts
            || self.intent.overridden(|overrides| overrides.attempts).is_some()
    }

    /// How long it may wait for the trouble that it has met to pass.
    #[cold]
    pub(crate) fn patience(&mut self) -> Option<Patience> {
        let since = *self.troubled_since.get_or_insert(self.time.now());
        let deadline = self.time.deadlines().next.at;
        Patience::new(&self.settings().retry, self.situation, since, deadline)
    }

    /// The call as its circuit sees it, if it would wait there.
    #[cold]
    pub(crate) fn waiter(&mut self) -> Option<Waiter> {
        let patience = self.may_be_held.then(|| self.patience()).flatten()?;
        let (has_failed, crowd) = (self.report.attempts > 0, self.state().waiting_calls());
        let fingerprint = self.saved.as_ref().and_then(|saved| self.protocol.fingerprint(saved));
        Some(Waiter { patience, has_failed, fingerprint, is_waiting: false, crowd })
    }

    /// Adds to an error what is known of the whole call.
    #[cold]
    pub(crate) fn complete(&self, mut error: Error, verdict: Verdict) -> Error {
        let details = &mut *error.0;
        details.verdict = verdict.with_effect(self.report.effect);
        details.attempts = self.report.attempts;
        details.stop = self.report.stop.or(details.stop);
        details.safety = self.intent.safety;
        let sent_key = self.intent.overridden(|overrides| overrides.sent_key.clone());
        details.idempotency_key = sent_key.or(details.idempotency_key.take());
        if details.names.as_ref().is_none_or(|names| names.dependency.is_none()) {
            details.names = Some(self.state().names().clone());
        }
        error
    }
}

impl<P: Replay<Req>, Req> Call<P, Req> {
    /// Sets a copy of the request aside, unless another step already has.
    #[inline(always)]
    pub(crate) fn save(&mut self, request: &mut Req) {
        if self.saved.is_some() {
            return;
        }
        let Permits { state, upload, .. } = &mut self.permits;
        let terms = SaveTerms {
            retry: &state.settings().retry,
            recorded: &state.common().recorded,
            is_write: self.intent.safety != Safety::Read,
        };
        self.saved = Some(self.protocol.save(request, upload, terms));
        self.time.follow(upload.as_ref());
    }

    /// Whether the request could be sent again with all of its body.
    pub(crate) fn can_replay(&self) -> bool {
        self.saved.as_ref().is_some_and(P::is_whole)
    }

    /// The saved request, to send again. `None` if its body outgrew what can be recorded.
    pub(crate) fn replay(&mut self) -> Option<Req> {
        self.saved.as_mut().filter(|saved| P::is_whole(saved)).and_then(P::restore)
    }
}
