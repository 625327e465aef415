//! A bound on calls in flight, with a bounded queue.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::task::{Poll, Waker};

use parking_lot::Mutex;

/// One waiter, in the upper half of [`Limiter::counts`].
const WAITER: u64 = 1 << 32;

/// Hands out slots, first come, first served.
///
/// While nobody waits, taking and returning a slot are one atomic operation each.
#[derive(Debug)]
pub struct Limiter {
    /// Slots taken in the lower half and waiters in the upper. With both in one word, a slot
    /// cannot be returned unseen while a caller joins the queue.
    counts: AtomicU64,
    limit: AtomicU32,
    queue: Mutex<Queue>,
}

#[derive(Debug, Default)]
struct Queue {
    next_ticket: u64,
    /// A ticket that is missing from here has been granted a slot.
    waiting: BTreeMap<u64, Waker>,
}

/// A place in the queue. Pass it to [`Limiter::poll`] until that is ready, or to
/// [`Limiter::leave`].
#[derive(Debug)]
#[must_use]
pub struct Ticket(u64);

/// The answer to a request for a slot.
#[derive(Debug)]
#[must_use]
pub enum Entry {
    /// The caller holds a slot, and must [release](Limiter::release) it.
    Admitted,
    /// The caller is in the queue.
    Queued(Ticket),
    /// The slots and the queue are both full.
    Full,
}

impl Limiter {
    /// A limiter with `limit` slots.
    #[must_use]
    pub fn new(limit: u32) -> Self {
        Self { counts: AtomicU64::new(0), limit: AtomicU32::new(limit), queue: Mutex::default() }
    }

    /// Takes a slot, or joins the queue if fewer than `max_queue` are waiting.
    #[inline]
    pub fn enter(&self, max_queue: u32, waker: &Waker) -> Entry {
        if self.try_take() { Entry::Admitted } else { self.join_queue(max_queue, waker) }
    }

    /// Ready once the ticket has become a slot.
    pub fn poll(&self, ticket: &Ticket, waker: &Waker) -> Poll<()> {
        match self.queue.lock().waiting.get_mut(&ticket.0) {
            Some(registered) => {
                registered.clone_from(waker);
                Poll::Pending
            }
            None => Poll::Ready(()),
        }
    }

    /// Gives up a place in the queue, or the slot that it has become meanwhile.
    pub fn leave(&self, ticket: Ticket) {
        let mut queue = self.queue.lock();
        let waker = queue.waiting.remove(&ticket.0);
        if waker.is_some() {
            self.counts.fetch_sub(WAITER, AcqRel);
        }
        drop(queue);
        if waker.is_none() {
            self.release();
        }
    }

    /// Returns a slot.
    #[inline]
    pub fn release(&self) {
        if self.counts.fetch_sub(1, AcqRel) >= WAITER {
            self.grant();
        }
    }

    /// Changes the number of slots. Calls in flight keep theirs.
    pub fn resize(&self, limit: u32) {
        self.limit.store(limit, Relaxed);
        self.grant();
    }

    /// The number of slots.
    pub fn limit(&self) -> u32 {
        self.limit.load(Relaxed)
    }

    /// The number of slots taken.
    pub fn in_flight(&self) -> u32 {
        self.counts.load(Acquire) as u32
    }

    /// The number of callers waiting.
    pub fn queued(&self) -> u32 {
        (self.counts.load(Acquire) / WAITER) as u32
    }

    /// Any waiter makes `counts` exceed every limit, so a newcomer cannot jump the queue.
    #[inline]
    fn try_take(&self) -> bool {
        let limit = u64::from(self.limit());
        self.counts
            .fetch_update(AcqRel, Acquire, |counts| (counts < limit).then_some(counts + 1))
            .is_ok()
    }

    #[cold]
    fn join_queue(&self, max_queue: u32, waker: &Waker) -> Entry {
        let mut queue = self.queue.lock();
        if self.queued() >= max_queue {
            return Entry::Full;
        }
        let ticket = queue.next_ticket;
        queue.next_ticket += 1;
        queue.waiting.insert(ticket, waker.clone());
        self.counts.fetch_add(WAITER, AcqRel);
        drop(queue);
        // A slot may have come free between the failed take and the count above.
        self.grant();
        Entry::Queued(Ticket(ticket))
    }

    /// Turns waiters into holders while slots are free, waking each with the lock released.
    #[cold]
    fn grant(&self) {
        loop {
            let mut queue = self.queue.lock();
            if self.in_flight() >= self.limit() {
                return;
            }
            let Some((_, waker)) = queue.waiting.pop_first() else { return };
            self.counts.fetch_sub(WAITER - 1, AcqRel);
            drop(queue);
            waker.wake();
        }
    }
}
