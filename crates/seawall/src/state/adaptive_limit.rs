//! An origin's adaptive limit, shared between threads.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use seawall_core::adaptive::{Adaptive, Finished, Waiter};
use seawall_core::limiter::Limiter;
use seawall_core::{Nanos, Time};

use super::KeyState;
use crate::event::EventKind;

#[derive(Debug, Default)]
pub(super) struct AdaptiveLimit {
    /// A healthy call reads this and never takes the lock.
    is_alert: AtomicBool,
    adaptive: Mutex<Adaptive>,
}

impl AdaptiveLimit {
    fn is_alert(&self) -> bool {
        self.is_alert.load(Relaxed)
    }

    pub(super) fn is_concerned(&self) -> bool {
        self.is_alert() && self.adaptive.lock().is_concerned()
    }

    /// Lifts any limit, and forgets the evidence for it.
    pub(super) fn stand_down(&self, limiter: &Limiter) {
        self.change(limiter, Adaptive::stand_down);
    }

    /// Also returns the new limit, if there was none before or is none now.
    fn change<T>(
        &self,
        limiter: &Limiter,
        change: impl FnOnce(&mut Adaptive) -> T,
    ) -> (T, Option<Option<u32>>) {
        let mut adaptive = self.adaptive.lock();
        let before = adaptive.limit();
        let result = change(&mut adaptive);
        let after = adaptive.limit();
        self.is_alert.store(!adaptive.is_at_rest(), Relaxed);
        if after != before {
            limiter.tighten(after);
        }
        (result, (before.is_some() != after.is_some()).then_some(after))
    }
}

impl KeyState {
    #[inline]
    pub(super) fn observe_latency(&self, call: Finished, now: Time) {
        let host = &self.shared.host;
        if call.is_troubling() || host.adaptive_limit.is_alert() {
            self.weigh(call, now);
        }
    }

    #[inline(never)]
    fn weigh(&self, mut call: Finished, now: Time) {
        let limiter = &self.shared.host.limiter;
        let (in_flight, queued) = (limiter.in_flight(), limiter.queued());
        if !call.answered && call.waited > Nanos::ZERO {
            limiter.note_late_grant();
        }
        call.concurrency = call.concurrency.saturating_sub(limiter.spared()).max(1);
        self.adapt(|adaptive| {
            adaptive.observe(call, &mut self.standing.lock(), in_flight, queued, now);
        });
    }

    /// Whether its calls pass a tightened limit freely.
    pub(super) fn is_spared(&self) -> bool {
        let limit = &self.shared.host.adaptive_limit;
        self.adapts() && limit.is_alert() && limit.adaptive.lock().spares(&self.standing.lock())
    }

    /// How much longer a call may wait for a slot, if the limit is tightened.
    pub(crate) fn allowance(&self, waiter: Waiter, now: Time) -> Option<Duration> {
        let is_relevant = self.adapts() && self.shared.host.adaptive_limit.is_alert();
        is_relevant.then(|| self.adapt(|adaptive| adaptive.allowance(waiter, now))).flatten()
    }

    #[inline(never)]
    fn adapt<T>(&self, change: impl FnOnce(&mut Adaptive) -> T) -> T {
        let host = &self.shared.host;
        let (result, news) = host.adaptive_limit.change(&host.limiter, change);
        if let Some(limit) = news {
            self.emit(EventKind::Adapted { limit });
        }
        result
    }
}
