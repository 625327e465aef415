//! The permits that a call holds, which are given back however the call ends.

use std::mem;
use std::sync::Arc;

use seawall_core::adaptive::Finished;
use seawall_core::circuit::{Permit, Sample};
use seawall_core::latency::had_full_timeout;
use seawall_core::{Health, Nanos, Time};

use super::KeyRef;
use super::slots::Slots;
use crate::clock;
use crate::lifecycle::InFlight;
use crate::request::Upload;

/// A call's circuit permit and bulkhead slots. Each is given back exactly once, on drop if not
/// before.
#[derive(Debug)]
pub struct Permits {
    pub(crate) state: KeyRef,
    pub(crate) permit: Option<Permit>,
    pub(crate) slots: Slots,
    /// When the current attempt was handed to the dependency.
    pub(crate) sent_at: Option<Time>,
    /// The shortest timeout that was configured, as opposed to asked for by a caller.
    pub(crate) configured_timeout: Nanos,
    pub(crate) upload: Option<Arc<Upload>>,
    /// Keeps a shutdown waiting for the call.
    pub(crate) in_flight: Option<Box<InFlight>>,
    /// The latency of a response that began well, while its body is still to come.
    good_head: Option<Nanos>,
    /// The attempt was given up before the configured timeout.
    is_hurried: bool,
}

impl Permits {
    #[inline(always)]
    pub(crate) fn new(state: KeyRef, configured_timeout: Nanos) -> Self {
        Self {
            state,
            permit: None,
            slots: Slots::default(),
            sent_at: None,
            configured_timeout,
            upload: None,
            in_flight: None,
            good_head: None,
            is_hurried: false,
        }
    }

    /// Notes a configured timeout, and what the request put in its place. The longer of the two
    /// counts: a request that allows more time has not hung at the usual limit, and a timeout that
    /// the caller shortened says nothing about the dependency.
    #[inline]
    pub(crate) fn note_timeout(&mut self, configured: Nanos, own: Option<Nanos>) {
        self.configured_timeout =
            self.configured_timeout.min(configured.max(own.unwrap_or_default()));
    }

    /// How long the attempt has waited on the dependency, leaving out queues and a slow upload.
    #[inline(always)]
    pub(crate) fn ran(&self, now: Time) -> Nanos {
        let Some(sent_at) = self.sent_at else { return Nanos::ZERO };
        now.nanos_since(
            self.upload.as_ref().map_or(sent_at, |upload| upload.unhindered_since(sent_at)),
        )
    }

    /// Whether an attempt that is still unanswered counts against the dependency. It does if it has
    /// used the configured timeout, or has taken far longer than this key usually does.
    pub(crate) fn health_of_silence(&mut self, now: Time) -> Health {
        let ran = self.ran(now);
        self.is_hurried = !had_full_timeout(ran, self.configured_timeout);
        let hung = !self.is_hurried
            || self.state.well_past_usual().is_some_and(|long| ran.duration() >= long);
        if hung { Health::Failure } else { Health::Neutral }
    }

    /// Notes that the response began well. Its body may still fail.
    #[inline(always)]
    pub(crate) fn good_head(&mut self, latency: Nanos) {
        if let Some(permit) = &self.permit {
            self.state.shared.circuit.usual.observe(latency);
            self.state.good_head(permit);
            self.good_head = Some(latency);
        }
    }

    /// Tells the circuit how the attempt ended.
    #[inline(always)]
    pub(crate) fn settle(&mut self, health: Health, latency: Nanos) {
        let good_head = self.good_head.take();
        if let Some(permit) = self.permit.take() {
            let latency = good_head.unwrap_or(latency).duration();
            let (after_good_head, is_hurried) =
                (good_head.is_some(), mem::take(&mut self.is_hurried));
            self.state.settle(permit, Sample { health, latency, after_good_head, is_hurried });
        }
    }

    /// Gives everything back. An attempt that was cancelled counts as a failure only if it had
    /// already hung, as [`health_of_silence`](Self::health_of_silence) decides.
    #[inline(always)]
    pub(crate) fn release(&mut self) {
        if self.good_head.is_some() {
            self.settle(Health::Success, Nanos::ZERO);
        } else if self.permit.is_some() {
            self.settle_unanswered();
        }
        if !self.slots.is_empty() {
            self.release_slots();
        }
    }

    #[inline(never)]
    pub(crate) fn release_slots(&mut self) {
        if self.slots.concurrency > 0 {
            self.report_latency(false, clock::now());
        }
        self.slots.release(&self.state);
    }

    #[inline(never)]
    fn abandon(&mut self) {
        self.release();
    }

    /// Gives everything back, and stops holding up a shutdown.
    #[inline(always)]
    pub(crate) fn end(&mut self) {
        self.release();
        self.in_flight = None;
    }

    /// Tells the adaptive limit how long the attempt held its slot.
    #[inline(always)]
    pub(crate) fn report_latency(&self, answered: bool, now: Time) {
        let Slots { concurrency, allowed, waiting_since, .. } = self.slots;
        if concurrency > 0 && self.state.adapts() && allowed != Nanos::MAX {
            let waited = waiting_since
                .zip(self.sent_at)
                .map_or(Nanos::ZERO, |(since, sent)| sent.nanos_since(since));
            self.state.observe_latency(
                Finished { concurrency, allowed, waited, latency: self.ran(now), answered },
                now,
            );
        }
    }

    #[cold]
    fn settle_unanswered(&mut self) {
        let now = clock::now();
        let health = self.health_of_silence(now);
        self.settle(health, self.ran(now));
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.permit.is_none() && self.slots.is_empty() && self.in_flight.is_none()
    }

    /// Moves what is held to a new owner.
    pub(crate) fn hand_over(&mut self) -> Self {
        Self {
            state: self.state.clone(),
            permit: self.permit.take(),
            slots: mem::take(&mut self.slots),
            upload: self.upload.take(),
            in_flight: self.in_flight.take(),
            good_head: self.good_head.take(),
            ..*self
        }
    }
}

impl Drop for Permits {
    #[inline(always)]
    fn drop(&mut self) {
        if !self.is_empty() {
            self.abandon();
        }
    }
}
