//! Takes and gives back a call's slots in the concurrency limits of its key.

use std::sync::Arc;
use std::task::{Poll, Waker, ready};

use seawall_core::limiter::{Limiter, Ticket};
use seawall_core::settings::{BulkheadSettings, Limit, Priority};
use seawall_core::{Nanos, Time};

use super::KeyState;

/// One concurrency limit that a key's calls must pass.
#[derive(Debug)]
pub(super) struct SlotLimit {
    pub(super) limiter: Arc<Limiter>,
    queue: u32,
    /// The user set the limit, so a slot lasts until the response body ends.
    covers_body: bool,
}

impl SlotLimit {
    /// Sizes `limiter` by `settings`. `None` if they set no limit and it will not adapt.
    pub(super) fn new(
        limiter: &Arc<Limiter>,
        settings: &BulkheadSettings,
        queue: u32,
        adapts: bool,
    ) -> Option<Self> {
        match settings.limit {
            Some(limit) => limiter.resize(limit.get().unwrap_or(u32::MAX)),
            None => limiter.use_default(),
        }
        (settings.limit != Some(Limit::Unlimited) || adapts).then(|| Self {
            limiter: limiter.clone(),
            queue,
            covers_body: matches!(settings.limit, Some(Limit::Of(_))),
        })
    }
}

/// Which of its key's limits a call holds a slot in, and where it is queued.
#[derive(Debug, Default)]
pub(crate) struct Slots {
    taken: [bool; 2],
    /// Its slot at the last limit does not count against the adaptive limit.
    is_spared: bool,
    /// The calls in flight when it took its last slot. This is reset to zero once the adaptive
    /// limit needs no report of its latency.
    pub(super) concurrency: u32,
    /// The time that it had when it arrived.
    pub(crate) allowed: Nanos,
    /// When it arrived, if it has had to wait.
    pub(crate) waiting_since: Option<Time>,
    /// Its place in the queue of the first limit in which it has no slot.
    ticket: Option<Box<Ticket>>,
}

impl Slots {
    /// Takes a slot in each limit in turn, for as long as one is free.
    #[inline(always)]
    pub(crate) fn try_take(&mut self, state: &KeyState) -> bool {
        !self.is_waiting() && self.pass(state, Limiter::try_take)
    }

    pub(crate) fn take_anyway(&mut self, state: &KeyState) {
        self.pass(state, |limiter| Some(limiter.take_anyway()));
    }

    /// Passes the origin's limit although it is full, if the call's key is spared the adaptive limit
    /// or the default limit is due a probe.
    pub(crate) fn try_bypass(&mut self, state: &KeyState, now: Time) -> bool {
        let [own, Some(SlotLimit { limiter, .. })] = &state.limits else { return false };
        if self.is_waiting() || own.is_some() && !self.taken[0] {
            return false;
        }
        let spared = state.is_spared().then(|| limiter.take_spared()).flatten();
        let Some(concurrency) = spared.or_else(|| limiter.take_probe(now)) else { return false };
        (self.taken[1], self.is_spared, self.concurrency) = (true, spared.is_some(), concurrency);
        true
    }

    /// Queues at each limit that is full. Gives `false` if a queue has no room for the call.
    pub(crate) fn poll_take(
        &mut self,
        state: &KeyState,
        priority: Priority,
        waker: &Waker,
    ) -> Poll<bool> {
        for (limit, taken) in state.limits.iter().zip(&mut self.taken) {
            let Some(SlotLimit { limiter, queue, .. }) = limit.as_ref().filter(|_| !*taken) else {
                continue;
            };
            if self.ticket.is_none() && limiter.try_take().is_none() {
                let Some(ticket) = limiter.join(priority, *queue, waker) else {
                    return Poll::Ready(false);
                };
                self.ticket = Some(Box::new(ticket));
            }
            if let Some(ticket) = &self.ticket {
                let is_granted = ready!(limiter.poll(ticket, waker));
                self.ticket = None;
                if !is_granted {
                    return Poll::Ready(false);
                }
            }
            (*taken, self.concurrency) = (true, limiter.in_flight());
        }
        Poll::Ready(true)
    }

    /// Gives up all but the slots that last until the body ends.
    #[inline(always)]
    pub(crate) fn release_at_head(&mut self, state: &KeyState, is_answered: bool) {
        self.release_where(state, is_answered, |limit| !limit.covers_body);
    }

    #[inline(always)]
    pub(crate) fn release(&mut self, state: &KeyState) {
        self.release_where(state, false, |_| true);
    }

    #[inline(always)]
    pub(crate) fn is_waiting(&self) -> bool {
        self.ticket.is_some()
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.taken == [false; 2] && !self.is_waiting()
    }

    #[inline(always)]
    fn pass(&mut self, state: &KeyState, take: impl Fn(&Limiter) -> Option<u32>) -> bool {
        for (limit, taken) in state.limits.iter().zip(&mut self.taken) {
            let Some(limit) = limit.as_ref().filter(|_| !*taken) else { continue };
            let Some(concurrency) = take(&limit.limiter) else { return false };
            (*taken, self.concurrency) = (true, concurrency);
        }
        true
    }

    #[inline(always)]
    fn release_where(
        &mut self,
        state: &KeyState,
        is_answered: bool,
        is_due: impl Fn(&SlotLimit) -> bool,
    ) {
        (self.concurrency, self.waiting_since) = (0, None);
        if self.is_spared
            && let Some(limit) = state.limits[1].as_ref().filter(|limit| is_due(limit))
        {
            self.is_spared = false;
            limit.limiter.unspare();
        }
        for (limit, taken) in state.limits.iter().zip(&mut self.taken) {
            let Some(limit) = limit else { continue };
            if *taken && is_due(limit) {
                *taken = false;
                if is_answered { limit.limiter.release_answered() } else { limit.limiter.release() }
            } else if !*taken && let Some(ticket) = self.ticket.take() {
                limit.limiter.leave(*ticket);
            }
        }
    }
}
