//! Finds the smallest limit that keeps a queueing dependency busy.
//!
//! Each round measures the calls admitted under one limit, and scales the limit to bring their
//! latency to a target. A cut that does not bring it down shows that nothing was queueing any
//! more: it is undone, and the target is raised above that latency.

use std::mem;
use std::time::Duration;

use super::evidence::Harm;
use super::overload::Overload;
use super::{Finished, Waiter, seconds};
use crate::Time;

const MIN_LIMIT: f64 = 2.0;

/// A round lasts for as many calls as the limit, and at least this many.
const MIN_CALLS: f64 = 10.0;

/// The target latency, as a share of the time that callers have.
const TARGET: f64 = 1.0 / 20.0;

/// The target for a dependency that is slower than that, as a multiple of its own latency.
const HEADROOM: f64 = 1.8;

/// The most that one round changes the limit by.
const STEP: (f64, f64) = (0.6, 2.0);

/// A cut is judged once the concurrency has fallen to this share of what it was.
const TELLING_CUT: f64 = 0.7;

/// Each round, the unloaded latency is taken to be this much of what it was, so that a wrong
/// finding is tested again.
const DOUBT: f64 = 0.99;

/// The longest wait for a slot during an overload, as a share of the time that callers have.
const SHORT_WAIT: f64 = 1.0 / 50.0;

/// The limit is lifted when nobody has had to wait for this many deadlines. So it is when no call
/// has ended for that long, since its slots are then held by calls that hang.
const CALM: f64 = 2.0;

#[derive(Debug)]
pub(super) struct Search {
    limit: f64,
    /// In seconds, as are all the times here.
    timeout: f64,
    /// The latency with no queue, once a cut has revealed it.
    unloaded: f64,
    /// The concurrency and the latency before the cuts that are still to be judged.
    before_cuts: Option<(f64, f64)>,
    /// The latency that nearly every call should keep within.
    needed: f64,
    last_waiter: Time,
    last_end: Time,
    overload: Overload,
    is_first_round: bool,
    /// Only timeouts have been seen so far, and nothing has shown them to come from a queue.
    is_blind: bool,
    round: Round,
}

#[derive(Debug)]
struct Round {
    began: Time,
    answered: f64,
    timed_out: f64,
    concurrency_sum: f64,
    latency_sum: f64,
    latency_squares: f64,
}

impl Search {
    /// Starts with the limit at which calls would use half their time.
    pub(super) fn new(Harm { in_flight, latency, timeout, is_queue }: Harm, now: Time) -> Self {
        Self {
            limit: (f64::from(in_flight) * timeout / 2.0 / latency).max(MIN_LIMIT),
            timeout,
            unloaded: 0.0,
            before_cuts: Some((f64::from(in_flight), latency)),
            needed: timeout / 2.0,
            last_waiter: now,
            last_end: now,
            overload: Overload::new(in_flight, now),
            is_first_round: true,
            is_blind: !is_queue,
            round: Round::new(now),
        }
    }

    pub(super) fn limit(&self) -> u32 {
        self.limit.ceil() as u32
    }

    pub(super) fn allowance(&mut self, waiter: Waiter, now: Time) -> Duration {
        let Waiter { waited, remaining, is_critical } = waiter;
        // However slow calls are, a worker is not sent back for its next job at once.
        let half = remaining.saturating_add(waited) / 2;
        let needed = seconds(self.needed).min(half);
        let allowance = remaining.saturating_sub(needed);
        // A call with far more time than most may outlast the overload, or its caller will leave.
        let is_patient = is_critical || half > seconds(self.timeout);
        if is_patient || allowance.is_zero() || !self.overload.refuses_early(now - waited, now) {
            // An impatient caller's wait is too short to show an overload.
            if allowance.is_zero() && waited >= seconds(self.timeout / 4.0) {
                self.overload.note_loss(self.timeout, now);
            }
            return allowance;
        }
        let short = seconds(SHORT_WAIT * self.timeout).saturating_sub(waited);
        if short.is_zero() {
            self.overload.note_loss(self.timeout, now);
            self.overload.note_early_refusal(self.timeout, now);
        }
        allowance.min(short)
    }

    pub(super) fn is_needed(&mut self, has_waiters: bool, now: Time) -> bool {
        let calm = now.since(self.last_waiter.min(self.last_end)).as_secs_f64();
        if has_waiters {
            self.last_waiter = now;
        }
        calm < CALM * self.timeout
    }

    /// Notes that a call has ended, whether or not it is weighed.
    pub(super) fn note_end(&mut self, queued: u32, now: Time) {
        self.last_end = now;
        self.overload.note_queue(queued);
    }

    pub(super) fn observe(&mut self, call: Finished, now: Time) {
        let latency = call.latency.seconds();
        let has_timed_out = !call.answered && latency >= self.timeout / 2.0;
        if has_timed_out {
            self.overload.note_loss(self.timeout, now);
        }
        let round = &mut self.round;
        if now - call.latency < round.began {
            return;
        }
        if call.answered {
            round.answered += 1.0;
            round.concurrency_sum += f64::from(call.concurrency);
            round.latency_sum += latency;
            round.latency_squares += latency * latency;
            self.timeout += (call.allowed.seconds() - self.timeout) / 64.0;
        } else if has_timed_out {
            round.timed_out += 1.0;
        }
        let calls = round.answered + round.timed_out;
        let is_overdue = now.since(round.began).as_secs_f64() >= 2.0 * self.timeout;
        if calls >= self.limit.max(MIN_CALLS) || is_overdue && calls >= MIN_LIMIT {
            self.limit = self.next_limit().clamp(MIN_LIMIT, f64::from(u32::MAX));
            (self.round, self.is_first_round) = (Round::new(now), false);
        }
    }

    fn next_limit(&mut self) -> f64 {
        let Round { began, answered, timed_out, concurrency_sum, latency_sum, latency_squares } =
            self.round;
        if self.last_waiter < began {
            // A limit that held nobody back says nothing of what a lower one would do.
            self.before_cuts = None;
            return self.limit;
        }
        if timed_out > answered {
            self.before_cuts = None;
            // Behind a queue every call is slow. If the answers that come are prompt, the other calls
            // are hanging, and a lower limit would only let them take all the slots.
            let are_hangs = latency_sum < answered * self.timeout / 4.0;
            return self.limit * if are_hangs { STEP.1 } else { STEP.0 };
        }

        let latency = latency_sum / answered;
        let deviation = (latency_squares / answered - latency * latency).max(0.0).sqrt();
        self.needed = latency + 2.0 * deviation;
        self.unloaded = (self.unloaded * DOUBT).min(latency);
        // Callers may not have filled the limit, so a cut is judged by the concurrency that there was.
        let concurrency = concurrency_sum / answered;
        let (concurrency_before, latency_before) =
            *self.before_cuts.get_or_insert((concurrency, latency));
        let cut = concurrency / concurrency_before;
        // At the least limit no cut is left to show that nothing is queueing. And if timeouts have
        // given way to prompt answers, an outage may simply have ended.
        let has_recovered = mem::take(&mut self.is_blind) && latency < self.timeout / 4.0;
        if self.limit <= MIN_LIMIT || has_recovered {
            self.unloaded = latency;
        }
        // The first round may have waited behind calls whose callers had gone.
        if cut <= TELLING_CUT && !self.is_first_round {
            self.before_cuts = Some((concurrency, latency));
            if latency / latency_before > cut.sqrt() {
                self.unloaded = latency;
                self.before_cuts = None;
                return concurrency_before.max(self.limit);
            }
        }

        let above_unloaded = (HEADROOM * self.unloaded).min(self.unloaded.midpoint(self.timeout));
        let step = ((TARGET * self.timeout).max(above_unloaded) / latency).clamp(STEP.0, STEP.1);
        if step >= 1.0 {
            self.before_cuts = None;
        }
        self.limit * step
    }
}

impl Round {
    fn new(began: Time) -> Self {
        Self {
            began,
            answered: 0.0,
            timed_out: 0.0,
            concurrency_sum: 0.0,
            latency_sum: 0.0,
            latency_squares: 0.0,
        }
    }
}
