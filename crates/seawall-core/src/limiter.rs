//! A bound on calls in flight, with a bounded queue.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::task::{Poll, Waker};

use crate::settings::Priority;
use crate::sync::{AtomicU32, AtomicU64, Mutex};
use crate::{Time, default_limit};

/// One waiter, in the upper half of [`Limiter::counts`].
const WAITER: u64 = 1 << 32;

/// Hands out slots by priority, and within one first come, first served.
///
/// While nobody waits, taking and returning a slot are one atomic operation each.
#[derive(Debug)]
pub struct Limiter {
    /// Slots taken in the lower half and waiters in the upper. With both in one word, a slot
    /// cannot be returned unseen while a caller joins the queue.
    counts: AtomicU64,
    /// The lesser of the queue's `configured` and `tightened`, which the spared do not count against.
    limit: AtomicU32,
    /// A copy of `configured` while that is the [default limit](default_limit), and otherwise zero.
    default_slots: AtomicU32,
    queue: Mutex<Queue>,
}

#[derive(Debug, Default)]
struct Queue {
    configured: u32,
    tightened: Option<u32>,
    /// The slots that were taken regardless of `tightened`.
    spared: u32,
    /// When a call may next pass a default limit that is full.
    next_probe: Option<Time>,
    newest_first: bool,
    next_number: u64,
    /// A ticket that is in neither of these has been granted a slot.
    waiting: BTreeMap<Place, Waker>,
    displaced: BTreeSet<Place>,
}

type Place = (Priority, u64);

/// A place in the queue. Pass it to [`Limiter::poll`] until that is ready, or to
/// [`Limiter::leave`].
#[derive(Debug)]
#[must_use]
pub struct Ticket(Place);

impl Limiter {
    /// A limiter with `limit` slots.
    #[must_use]
    pub fn new(limit: u32) -> Self {
        Self {
            counts: AtomicU64::new(0),
            limit: AtomicU32::new(limit),
            default_slots: AtomicU32::new(0),
            queue: Mutex::new(Queue { configured: limit, ..Queue::default() }),
        }
    }

    /// Takes a slot if one is free, and returns how many are then taken. The caller must
    /// [release](Self::release) it.
    #[inline]
    pub fn try_take(&self) -> Option<u32> {
        let limit = u64::from(self.limit());
        // Any waiter makes `counts` exceed every limit, so a newcomer cannot jump the queue.
        let take = |counts| (counts < limit).then_some(counts + 1);
        self.counts.fetch_update(AcqRel, Acquire, take).ok().map(|before| before as u32 + 1)
    }

    /// Takes a slot even beyond the limit.
    pub fn take_anyway(&self) -> u32 {
        self.counts.fetch_add(1, AcqRel) as u32 + 1
    }

    /// Takes a slot as if the limit were not [tightened](Self::tighten), and without using up any
    /// of the tighter limit. The caller must [unspare](Self::unspare) it before releasing it.
    pub fn take_spared(&self) -> Option<u32> {
        let mut queue = self.queue.lock();
        queue.tightened?;
        let take = |counts| ((counts as u32) < queue.configured).then_some(counts + 1);
        let before = self.counts.fetch_update(AcqRel, Acquire, take).ok()?;
        queue.spared += 1;
        self.limit.store(queue.limit(), Relaxed);
        Some(before as u32 + 1)
    }

    /// Makes an ordinary slot of one from [`take_spared`](Self::take_spared).
    pub fn unspare(&self) {
        self.set_limit(|queue| queue.spared -= 1);
    }

    /// Takes a slot beyond a default limit that is full, if it is time to try the dependency again.
    pub fn take_probe(&self, now: Time) -> Option<u32> {
        if self.default_slots.load(Relaxed) == 0 {
            return None;
        }
        let mut queue = self.queue.lock();
        let next = now + default_limit::PROBE_INTERVAL;
        let is_due = *queue.next_probe.get_or_insert(next) <= now;
        let is_allowed = queue.tightened.is_none() && self.in_flight() < default_limit::MOST;
        (is_due && is_allowed).then(|| {
            queue.next_probe = Some(next);
            self.take_anyway()
        })
    }

    /// Joins the queue. If `max_queue` are waiting, it takes the place of one that would be served
    /// after it, and is `None` if there is none.
    pub fn join(&self, priority: Priority, max_queue: u32, waker: &Waker) -> Option<Ticket> {
        let mut queue = self.queue.lock();
        let displaced = if self.queued() >= max_queue {
            Some(queue.displace_for(priority)?)
        } else {
            self.counts.fetch_add(WAITER, AcqRel);
            None
        };
        let place = (priority, queue.next_number);
        queue.next_number += 1;
        queue.waiting.insert(place, waker.clone());
        drop(queue);
        displaced.into_iter().for_each(Waker::wake);
        // A slot may have come free between the failed take and the count above.
        self.grant();
        Some(Ticket(place))
    }

    /// Ready once the ticket is used up: `true` if it became a slot, `false` if it was displaced.
    pub fn poll(&self, ticket: &Ticket, waker: &Waker) -> Poll<bool> {
        let mut queue = self.queue.lock();
        match queue.waiting.get_mut(&ticket.0) {
            Some(registered) => {
                registered.clone_from(waker);
                Poll::Pending
            }
            None => Poll::Ready(!queue.displaced.remove(&ticket.0)),
        }
    }

    /// Gives up a place in the queue, or the slot that it has become meanwhile.
    pub fn leave(&self, ticket: Ticket) {
        let mut queue = self.queue.lock();
        let waker = queue.waiting.remove(&ticket.0);
        if waker.is_some() {
            self.counts.fetch_sub(WAITER, AcqRel);
            queue.favour_newest();
        }
        let holds_slot = waker.is_none() && !queue.displaced.remove(&ticket.0);
        drop(queue);
        if holds_slot {
            self.release();
        }
    }

    /// Notes that a caller got its slot too late to finish, which is as bad as giving up before.
    pub fn note_late_grant(&self) {
        self.queue.lock().favour_newest();
    }

    /// Returns a slot.
    #[inline]
    pub fn release(&self) {
        if self.counts.fetch_sub(1, AcqRel) >= WAITER {
            self.grant();
        }
    }

    /// Returns the slot of a call that was answered, and lets a default limit follow the traffic.
    #[inline]
    pub fn release_answered(&self) {
        let counts = self.counts.fetch_sub(1, AcqRel);
        let slots = self.default_slots.load(Relaxed);
        if slots != 0 && default_limit::after_answer(slots, counts as u32) != slots {
            self.follow(counts as u32);
        } else if counts >= WAITER {
            self.grant();
        }
    }

    #[cold]
    fn follow(&self, in_flight: u32) {
        self.set_limit(|queue| {
            // A limit may have been set since the caller looked.
            if self.default_slots.load(Relaxed) != 0 {
                queue.configured = default_limit::after_answer(queue.configured, in_flight);
                self.default_slots.store(queue.configured, Relaxed);
            }
        });
    }

    /// Fixes the number of slots. Calls in flight keep theirs.
    pub fn resize(&self, limit: u32) {
        self.set_limit(|queue| {
            queue.configured = limit;
            self.default_slots.store(0, Relaxed);
        });
    }

    /// Changes to the [default limit](default_limit). If it has that already, it keeps its size.
    pub fn use_default(&self) {
        self.set_limit(|queue| {
            if self.default_slots.load(Relaxed) == 0 {
                queue.configured = default_limit::UNPROVEN;
                self.default_slots.store(queue.configured, Relaxed);
            }
        });
    }

    /// Holds the number of slots to at most `limit`, or stops doing so. While it does, the newest
    /// waiter is served first from when one gives up until the queue is empty.
    pub fn tighten(&self, limit: Option<u32>) {
        self.set_limit(|queue| {
            queue.tightened = limit;
            queue.newest_first &= limit.is_some();
        });
    }

    /// The number of slots.
    #[inline]
    pub fn limit(&self) -> u32 {
        self.limit.load(Relaxed)
    }

    /// The number of slots taken.
    pub fn in_flight(&self) -> u32 {
        self.counts.load(Acquire) as u32
    }

    /// The number of slots taken that a tightened limit does not cover.
    pub fn spared(&self) -> u32 {
        self.queue.lock().spared
    }

    /// The number of callers waiting.
    pub fn queued(&self) -> u32 {
        (self.counts.load(Acquire) / WAITER) as u32
    }

    fn set_limit(&self, change: impl FnOnce(&mut Queue)) {
        let mut queue = self.queue.lock();
        change(&mut queue);
        self.limit.store(queue.limit(), Relaxed);
        drop(queue);
        self.grant();
    }

    /// Turns waiters into holders while slots are free, waking each with the lock released.
    #[cold]
    fn grant(&self) {
        loop {
            let mut queue = self.queue.lock();
            if self.in_flight() >= self.limit() {
                return;
            }
            let Some(waker) = queue.pop_next() else { return };
            self.counts.fetch_sub(WAITER - 1, AcqRel);
            drop(queue);
            waker.wake();
        }
    }
}

impl Queue {
    fn limit(&self) -> u32 {
        let tightened = self.tightened.map_or(u32::MAX, |limit| limit.saturating_add(self.spared));
        self.configured.min(tightened)
    }

    /// The queue is longer than its callers can wait, so its head is the least likely to finish in
    /// time.
    fn favour_newest(&mut self) {
        self.newest_first = self.tightened.is_some() && !self.waiting.is_empty();
    }

    /// The oldest or the newest waiter of a priority.
    fn end_of(&self, priority: Priority, newest: bool) -> Option<Place> {
        let mut places = self.waiting.range((priority, 0)..=(priority, u64::MAX));
        if newest { places.next_back() } else { places.next() }.map(|(place, _)| *place)
    }

    fn pop_next(&mut self) -> Option<Waker> {
        let (&(highest, _), _) = self.waiting.last_key_value()?;
        let waker = self.waiting.remove(&self.end_of(highest, self.newest_first)?);
        self.newest_first &= !self.waiting.is_empty();
        waker
    }

    /// Removes the waiter that would be served last, if that is after a newcomer of `priority`.
    fn displace_for(&mut self, priority: Priority) -> Option<Waker> {
        let (&(lowest, _), _) = self.waiting.first_key_value()?;
        self.newest_first = self.tightened.is_some();
        if lowest > priority || lowest == priority && !self.newest_first {
            return None;
        }
        let place = self.end_of(lowest, !self.newest_first)?;
        self.displaced.insert(place);
        self.waiting.remove(&place)
    }
}
