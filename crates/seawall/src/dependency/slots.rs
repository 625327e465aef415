//! A call's way through the limits on its lane.

use std::sync::Arc;
use std::task::{Poll, Waker, ready};

use seawall_core::limiter::{Entry, Limiter, Ticket};
use seawall_core::settings::BulkheadSettings;

use super::Lane;

/// One limit that a lane's calls must pass.
#[derive(Debug)]
pub(super) struct Gate {
    pub(super) limiter: Arc<Limiter>,
    queue: u32,
    /// The user set the limit, so a slot lasts until the response body ends.
    covers_body: bool,
}

impl Gate {
    /// Sizes `limiter` by `settings`. `None` if they set no limit.
    pub(super) fn new(
        limiter: &Arc<Limiter>,
        settings: &BulkheadSettings,
        queue: u32,
    ) -> Option<Self> {
        let slots = settings.slots();
        limiter.resize(slots.unwrap_or(u32::MAX));
        slots.map(|_| Self {
            limiter: limiter.clone(),
            queue,
            covers_body: settings.limit.is_some(),
        })
    }
}

/// Where a call stands at each gate of its lane.
#[derive(Debug, Default)]
pub(crate) struct Slots {
    taken: [bool; 2],
    /// Its place in the queue of the first gate that it has not passed.
    ticket: Option<Ticket>,
}

impl Slots {
    /// Takes a slot at each gate in turn. `false` if a queue is full.
    #[inline]
    pub(crate) fn poll_take(&mut self, lane: &Lane, waker: &Waker) -> Poll<bool> {
        for (gate, taken) in lane.gates.iter().zip(&mut self.taken) {
            let Some(gate) = gate.as_ref().filter(|_| !*taken) else { continue };
            if self.ticket.is_none() {
                match gate.limiter.enter(gate.queue, waker) {
                    Entry::Admitted => {}
                    Entry::Queued(ticket) => self.ticket = Some(ticket),
                    Entry::Full => return Poll::Ready(false),
                }
            }
            if let Some(ticket) = &self.ticket {
                ready!(gate.limiter.poll(ticket, waker));
                self.ticket = None;
            }
            *taken = true;
        }
        Poll::Ready(true)
    }

    /// Gives up all but the slots that last until the body ends.
    #[inline]
    pub(crate) fn release_at_head(&mut self, lane: &Lane) {
        self.release_where(lane, |gate| !gate.covers_body);
    }

    #[inline]
    pub(super) fn release(&mut self, lane: &Lane) {
        self.release_where(lane, |_| true);
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.taken == [false; 2] && self.ticket.is_none()
    }

    #[inline]
    fn release_where(&mut self, lane: &Lane, is_due: impl Fn(&Gate) -> bool) {
        for (gate, taken) in lane.gates.iter().zip(&mut self.taken) {
            let Some(gate) = gate else { continue };
            if *taken && is_due(gate) {
                *taken = false;
                gate.limiter.release();
            } else if !*taken && let Some(ticket) = self.ticket.take() {
                gate.limiter.leave(ticket);
            }
        }
    }
}
