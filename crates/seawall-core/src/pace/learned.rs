//! A rate learned from a dependency's 429s.

use std::collections::VecDeque;
use std::time::Duration;

use crate::Time;

/// Calls are counted over the last second, in steps of this length.
const SECOND: Duration = Duration::from_secs(1);
const STEP: Duration = Duration::from_millis(50);

/// The share of the rate that was throttled at which calls resume.
const RESUME: f64 = 0.95;

/// The same, if throttling came back within this many cycles, since the guess was well off.
const RESUME_SOON_AFTER: (f64, f64) = (0.9, 3.0);

/// The cycles after which the rate is back where it was throttled. It then grows ever faster, in
/// case the quota has been raised, and after six times as long it is forgotten.
const REGAIN: f64 = 40.0;
const FORGET: f64 = 6.0;

#[derive(Debug, Default)]
pub(super) struct Learned {
    recent: VecDeque<(Time, u32)>,
    ceiling: Option<Ceiling>,
}

#[derive(Clone, Copy, Debug)]
struct Ceiling {
    /// The calls a second at which the dependency throttled.
    rate: f64,
    /// The share of that at which calls resumed.
    share: f64,
    resumed: Time,
    /// The seconds that the quota seems to be counted over.
    cycle: f64,
    /// The seconds over which calls were counted, if that is where the rate came from.
    counted_over: Option<f64>,
}

impl Learned {
    /// A call counts as accepted from when it starts until it is throttled. In a burst the 429s come
    /// back before any success does, so counting successes would find a rate of nothing.
    pub(super) fn started(&mut self, now: Time) {
        self.forget_old(now);
        match self.recent.back_mut() {
            Some((began, calls)) if now.since(*began) < STEP => *calls = calls.saturating_add(1),
            _ => self.recent.push_back((now, 1)),
        }
    }

    pub(super) fn throttled(&mut self, pause: Duration, now: Time) {
        self.forget_old(now);
        let started: f64 = self.recent.iter().map(|&(_, calls)| f64::from(calls)).sum();
        let cycle = pause.max(SECOND).as_secs_f64();
        let (mut share, mut counted_over) = (RESUME, None);
        let rate = match self.ceiling.zip(self.rate(now)) {
            Some((last, paced)) => {
                let open = now.since(last.resumed).max(SECOND).as_secs_f64();
                if open < RESUME_SOON_AFTER.1 * cycle {
                    share = RESUME_SOON_AFTER.0;
                }
                // A long pause shows a quota counted over longer than calls were flowing. Its
                // first second may be only rounding.
                paced * open / (open + cycle - 1.0)
            }
            // A short pause shows a quota counted over less than a second.
            None => {
                let span = self.recent.front().map_or(SECOND, |&(began, _)| now.since(began));
                started / *counted_over.insert(span.max(pause).clamp(STEP, SECOND).as_secs_f64())
            }
        };
        let rate = rate.max(cycle.recip());
        self.ceiling = Some(Ceiling { rate, share, resumed: now + pause, cycle, counted_over });
    }

    /// Takes a call that was throttled out of the count that the rate came from.
    pub(super) fn discount(&mut self) {
        if let Some(Ceiling { rate, cycle, counted_over: Some(span), .. }) = &mut self.ceiling {
            *rate = (*rate - span.recip()).max(cycle.recip());
        }
    }

    pub(super) fn rate(&self, now: Time) -> Option<f64> {
        let Ceiling { rate, share, resumed, cycle, .. } = self.ceiling?;
        let progress = now.since(resumed).as_secs_f64() / (REGAIN * cycle);
        (progress < FORGET).then(|| rate * (share + (1.0 - share) * progress.powi(3)))
    }

    fn forget_old(&mut self, now: Time) {
        while self.recent.front().is_some_and(|&(began, _)| now.since(began) > SECOND) {
            self.recent.pop_front();
        }
    }
}
