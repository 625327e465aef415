//! Tells a dependency that is queueing from one that is merely slow.
//!
//! Behind a queue, a call's latency is in proportion to the calls that were ahead of it. When a
//! dependency is slow for any other reason, the two are unrelated.

use super::Finished;
use crate::{Nanos, Time};

/// The fewest calls that a conclusion is drawn from.
const MIN_CALLS: f64 = 10.0;

/// Old calls are not forgotten while fewer than this many are remembered.
const SHORTEST_MEMORY: f64 = 40.0;

/// How closely latency must follow the concurrency, and how many standard errors that must be from
/// chance. The test is repeated on every slow call, so chance must be all but impossible.
const CORRELATION: f64 = 0.75;
const SIGNIFICANCE: f64 = 6.0;

/// The share of its time that a call admitted now must be expected to use.
const HARM: f64 = 0.95;

/// So many timeouts in a row are harm if our own queue took their time, or if they go on for a
/// deadline's length.
const COLLAPSE: u32 = 20;

/// Grounds for a limit.
#[derive(Clone, Copy, Debug)]
pub(super) struct Harm {
    pub(super) in_flight: u32,
    /// The seconds that a call admitted now would take.
    pub(super) latency: f64,
    /// The seconds that callers have.
    pub(super) timeout: f64,
    /// Latency was seen to follow the concurrency. Timeouts alone may be only an outage.
    pub(super) is_queue: bool,
}

/// The slow calls of one spell of trouble.
#[derive(Debug, Default)]
pub(super) struct Evidence(Option<Episode>);

#[derive(Debug)]
struct Episode {
    updated: Time,
    /// The number of calls, less those forgotten. The rest are means over them.
    weight: f64,
    timeout: f64,
    concurrency: f64,
    latency: f64,
    concurrency_variance: f64,
    latency_variance: f64,
    covariance: f64,
    /// Timeouts since the last answer, and when the first was.
    timeouts: Option<(u32, Time)>,
}

impl Evidence {
    /// A quick answer among timeouts may be a cheap call that went round a queue. But unless slow
    /// answers have shown such a queue, it is likelier that some calls hang and the rest are well.
    pub(super) fn note_quick_answer(&mut self) {
        if let Some(episode) = &mut self.0
            && (episode.weight < MIN_CALLS || episode.latency < episode.timeout / 4.0)
        {
            episode.timeouts = None;
        }
    }

    /// Starts to count timeouts as if slow answers had been seen.
    pub(super) fn suspect(&mut self, timeout: Nanos, now: Time) {
        self.0.get_or_insert_with(|| Episode { timeout: timeout.seconds(), ..Episode::new(now) });
    }

    /// Notes that callers have no longer than `timeout`, whatever the earlier calls seemed to have.
    pub(super) fn cap_timeout(&mut self, timeout: Nanos) {
        if let Some(episode) = &mut self.0 {
            episode.timeout = episode.timeout.min(timeout.seconds());
        }
    }

    pub(super) fn observe(&mut self, call: Finished, in_flight: u32, now: Time) -> Option<Harm> {
        if !call.answered {
            return self.0.as_mut()?.time_out(call, in_flight, now);
        }
        let episode = self.0.get_or_insert_with(|| Episode::new(now));
        episode.add(call, now);
        episode.queueing(in_flight)
    }
}

impl Episode {
    fn new(now: Time) -> Self {
        Self {
            updated: now,
            weight: 0.0,
            timeout: 0.0,
            concurrency: 0.0,
            latency: 0.0,
            concurrency_variance: 0.0,
            latency_variance: 0.0,
            covariance: 0.0,
            timeouts: None,
        }
    }

    /// Welford's update, with weights that fade over half a deadline.
    fn add(&mut self, call: Finished, now: Time) {
        let allowed = call.allowed.seconds();
        let fading = -2.0 * now.since(self.updated).as_secs_f64() / self.timeout.max(allowed);
        self.weight = (self.weight * fading.exp()).max(self.weight.min(SHORTEST_MEMORY)) + 1.0;
        self.updated = now;
        self.timeouts = None;

        let share = self.weight.recip();
        let approach = |mean: &mut f64, value: f64| {
            let gap = value - *mean;
            *mean += share * gap;
            gap
        };
        approach(&mut self.timeout, allowed);
        let concurrency = approach(&mut self.concurrency, f64::from(call.concurrency));
        let latency = approach(&mut self.latency, call.latency.seconds());
        approach(&mut self.concurrency_variance, (1.0 - share) * concurrency * concurrency);
        approach(&mut self.latency_variance, (1.0 - share) * latency * latency);
        approach(&mut self.covariance, (1.0 - share) * concurrency * latency);
    }

    fn queueing(&self, in_flight: u32) -> Option<Harm> {
        let r = self.covariance / (self.concurrency_variance * self.latency_variance).sqrt();
        let is_significant = r * r * (self.weight - 2.0) >= SIGNIFICANCE.powi(2) * (1.0 - r * r);
        let per_call =
            (self.covariance / self.concurrency_variance).min(self.latency / self.concurrency);
        // Arrivals are random, so a concurrency is this much above its mean now and then for no reason.
        let concurrency = f64::from(in_flight) - 1.5 * f64::from(in_flight).sqrt();
        let latency = self.latency + per_call * (concurrency - self.concurrency);
        let is_queue = self.weight >= MIN_CALLS
            && r >= CORRELATION
            && is_significant
            && per_call * self.concurrency >= self.latency / 2.0;
        let harm = Harm { in_flight, latency, timeout: self.timeout, is_queue };
        (is_queue && latency >= HARM * self.timeout).then_some(harm)
    }

    /// Only a call that had about as long as those that succeed counts, so impatience is no harm.
    fn time_out(&mut self, call: Finished, in_flight: u32, now: Time) -> Option<Harm> {
        let timeout = self.timeout;
        let (waited, ran) = (call.waited.seconds(), call.latency.seconds());
        if waited + ran < timeout / 2.0 {
            return None;
        }
        let (count, since) = self.timeouts.get_or_insert((0, now));
        *count = count.saturating_add(1);
        let has_collapsed = *count >= COLLAPSE
            && (waited >= timeout / 4.0 || now.since(*since).as_secs_f64() >= timeout);
        has_collapsed.then_some(Harm { in_flight, latency: timeout, timeout, is_queue: false })
    }
}
