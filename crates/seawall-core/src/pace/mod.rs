//! When each call of one quota may start.

mod learned;

use std::collections::BTreeSet;
use std::time::Duration;

use self::learned::Learned;
use crate::Time;
use crate::settings::PaceSettings;
use crate::time::scale;

/// Hands out numbered turns, and calls them at the quota's rate.
///
/// A turn is a number and not a time, so a pause or a new rate moves all who are waiting and keeps
/// their order.
#[derive(Debug)]
pub struct Pacer {
    issued: u64,
    /// Turns up to this number may start at `at`. It runs ahead of `issued` by up to a burst.
    called: f64,
    /// In the future during a pause.
    at: Time,
    /// When the latest pause began. Calls sent before then bring no news.
    paused: Option<Time>,
    /// Turns that were given back. Newcomers take them, so nobody else has to move.
    vacant: BTreeSet<u64>,
    /// When the next call that was held up after its turn is due.
    next_late: Time,
    learned: Learned,
}

/// A call's place in the order.
#[derive(Debug)]
#[must_use]
pub struct Turn(u64);

/// Why a call cannot be given a turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooLate {
    /// How long it would have had to wait.
    pub wait: Duration,
}

impl Pacer {
    /// A pacer that has a whole burst to give.
    #[must_use]
    pub fn new(settings: &PaceSettings, now: Time) -> Self {
        let called = f64::from(settings.burst);
        Self {
            issued: 0,
            called,
            at: now,
            paused: None,
            vacant: BTreeSet::new(),
            next_late: now,
            learned: Learned::default(),
        }
    }

    /// Takes the next turn.
    ///
    /// # Errors
    /// If it would have to wait beyond `latest`, or behind `max_queue` others.
    pub fn take_turn(
        &mut self,
        settings: &PaceSettings,
        latest: Time,
        max_queue: u32,
        now: Time,
    ) -> Result<Turn, TooLate> {
        self.advance(settings, now);
        while self.vacant.first().is_some_and(|&turn| turn as f64 <= self.called) {
            self.vacant.pop_first();
        }
        let turn = Turn(self.vacant.first().copied().unwrap_or(self.issued + 1));
        let start = self.start_of(&turn, settings, now);
        let ahead = (turn.0 - 1) as f64 - self.called.floor();
        if start > now && (start > latest || ahead >= f64::from(max_queue)) {
            return Err(TooLate { wait: start.since(now) });
        }
        self.vacant.remove(&turn.0);
        self.issued = self.issued.max(turn.0);
        Ok(turn)
    }

    /// When `turn` may start, as things stand. Ask again then.
    pub fn start_of(&mut self, turn: &Turn, settings: &PaceSettings, now: Time) -> Time {
        let rate = self.advance(settings, now);
        // Sums of fractions must not leave a turn a hair short of being called.
        let behind = turn.0 as f64 - self.called - 1e-6;
        self.at + scale(Duration::from_secs(1), behind / rate)
    }

    /// Takes back a turn that was not used.
    pub fn give_back(&mut self, turn: Turn) {
        self.vacant.insert(turn.0);
        while self.vacant.remove(&self.issued) {
            self.issued -= 1;
        }
    }

    /// When a call may start that had its turn and was then held up by something else.
    ///
    /// Such calls come free together, and the dependency never saw the gaps between their turns. So
    /// they are spaced out again, and no other turn is called until they have gone.
    pub fn start_late(&mut self, settings: &PaceSettings, now: Time) -> Time {
        let interval = scale(Duration::from_secs(1), self.advance(settings, now).recip());
        self.at = self.at.max(self.next_late - interval.saturating_mul(settings.burst));
        self.next_late = self.next_late.max(self.at) + interval;
        self.at
    }

    /// Notes that a call has used its turn, for the rate that is learned.
    pub fn started(&mut self, now: Time) {
        self.learned.started(now);
    }

    /// Notes that a call sent at `sent` was throttled, and holds everyone back for `pause`.
    pub fn throttled(&mut self, settings: &PaceSettings, sent: Time, pause: Duration, now: Time) {
        self.advance(settings, now);
        if self.paused.is_none_or(|paused| sent > paused) {
            self.paused = Some(now);
            if settings.adaptive {
                self.learned.throttled(pause, now);
            }
        }
        self.learned.discount();
        self.at = self.at.max(now + pause);
        self.called = self.called.min(self.issued as f64 + 1.0);
    }

    /// The calls a second that may start, if there is a limit.
    #[must_use]
    pub fn rate(&self, settings: &PaceSettings, now: Time) -> Option<f64> {
        let fixed = settings.rate.map(|rate| f64::from(rate.calls) / rate.per.as_secs_f64());
        let learned = self.learned.rate(now).filter(|_| settings.adaptive);
        fixed.into_iter().chain(learned).reduce(f64::min)
    }

    /// Calls the turns that have come due, and returns the rate.
    fn advance(&mut self, settings: &PaceSettings, now: Time) -> f64 {
        let rate = self.rate(settings, now).unwrap_or(f64::INFINITY);
        if now >= self.at {
            let most = self.issued as f64 + f64::from(settings.burst);
            // With no limit and no time passed this is NaN, which `min` passes over.
            self.called = most.min(self.called + rate * now.since(self.at).as_secs_f64());
            self.at = now;
        }
        rate
    }
}
