//! Decides which letters a worker asks for and starts. It does no I/O, and is handed the time.
//!
//! Two things pull against each other. A destination that hangs must not take the whole worker, so
//! each has a limit of its own and is left out of orders while it is at it. And a trip to the store
//! costs as much as hundreds of quick deliveries, so a quick destination also has letters waiting in
//! memory. A slow one has none, since a crash sends every taken letter that is not repeatable to
//! review.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::{LetterState, Order, OutboxSettings, Taken};

/// The most letters in one order.
pub(super) const BATCH: u32 = 1000;

/// The most letters that are taken ahead of need: one order to deliver while the next is on its way.
const MAX_AHEAD: u32 = 2 * BATCH;

/// No letters are ordered while those that wait have this many bytes.
const MAX_WAITING_BYTES: usize = 64 << 20;

/// Letters are taken ahead for two trips to the store, and never for longer than this.
const MAX_HORIZON: Duration = Duration::from_millis(100);

/// A letter that has waited this long in memory goes back to the store, for any worker to take.
const MAX_WAIT: Duration = Duration::from_secs(1);

/// An order that skips destinations may have to read past all their letters. After one that found
/// nothing more, the next waits this many times as long as it took.
const REST_PER_EFFORT: u32 = 10;

/// A delivery that is quicker than this costs less than handing it to another thread.
const INSTANT: Duration = Duration::from_micros(50);

/// The first pause of a worker that is looking out for a transaction to commit.
const FIRST_PAUSE: Duration = Duration::from_millis(2);

/// A letter that this worker has taken.
pub(super) struct Held {
    pub(super) letter: Taken,
    pub(super) owner: i64,
    start_by: Instant,
}

#[derive(Default)]
struct Destination {
    running: u32,
    waiting: VecDeque<Held>,
    /// How long its deliveries have been taking.
    latency: Option<Duration>,
}

/// The last order that found fewer letters than it asked for.
struct Exhausted {
    /// These destinations may have more.
    skipped: Vec<String>,
    /// When to look again, unless woken.
    until: Instant,
    /// When to look again if woken.
    not_before: Instant,
}

pub(super) struct Schedule {
    settings: Arc<OutboxSettings>,
    destinations: HashMap<String, Destination>,
    running: u32,
    waiting_bytes: usize,
    /// How long the last order took.
    trip: Duration,
    exhausted: Option<Exhausted>,
    /// The next wait of an idle worker. It doubles up to `poll`.
    pause: Duration,
}

impl Destination {
    fn held(&self) -> u32 {
        self.running + self.waiting.len() as u32
    }

    /// How many letters it would deliver within `horizon`.
    fn ahead(&self, concurrency: u32, horizon: Duration) -> u32 {
        let Some(latency) = self.latency else { return 0 };
        let rounds = horizon.as_nanos() / latency.as_nanos().max(1);
        (rounds * u128::from(concurrency)).min(MAX_AHEAD.into()) as u32
    }

    /// How many more letters it should be given. That is none until half of those that it takes
    /// ahead are gone, so that orders stay large.
    fn room(&self, concurrency: u32, horizon: Duration) -> u32 {
        let ahead = self.ahead(concurrency, horizon);
        let room = concurrency.saturating_add(ahead).saturating_sub(self.held());
        if room > ahead / 2 { room } else { 0 }
    }
}

impl Schedule {
    pub(super) fn new(settings: Arc<OutboxSettings>) -> Self {
        Self {
            pause: settings.poll,
            settings,
            destinations: HashMap::new(),
            running: 0,
            waiting_bytes: 0,
            trip: Duration::ZERO,
            exhausted: None,
        }
    }

    fn max_in_flight(&self) -> u32 {
        self.settings.max_in_flight.max(self.settings.concurrency)
    }

    fn horizon(&self) -> Duration {
        MAX_HORIZON.min(self.trip * 2)
    }

    /// Whether a whole batch of deliveries is about to finish, so that it pays to report them together.
    pub(super) fn is_working_through_batch(&self) -> bool {
        self.destinations.values().any(|destination| {
            destination.ahead(self.settings.concurrency, self.horizon()) >= BATCH
                && !destination.waiting.is_empty()
        })
    }

    /// What to ask the store for, if anything.
    pub(super) fn order(&self, now: Instant) -> Option<Order> {
        let (concurrency, horizon) = (self.settings.concurrency, self.horizon());
        let (mut wanted, mut ahead, mut held) = (0_u32, 0_u32, 0);
        let (mut skipped, mut is_any_slow) = (Vec::new(), self.destinations.is_empty());
        for (name, destination) in &self.destinations {
            let room = destination.room(concurrency, horizon);
            wanted = wanted.saturating_add(room);
            ahead = ahead.saturating_add(destination.ahead(concurrency, horizon));
            held += destination.held();
            is_any_slow |= destination.ahead(concurrency, horizon) < BATCH;
            if room == 0 {
                skipped.push(name);
            }
        }
        let is_exhausted = self.exhausted.as_ref().is_some_and(|exhausted| {
            now < exhausted.until && exhausted.skipped.iter().all(|name| skipped.contains(&name))
        });
        if is_exhausted {
            return None;
        }
        // When no destination that is known wants any, there may be others that do. Their letters
        // are looked for behind those of a slow one, and soon come up behind those of a quick one.
        let wanted = if wanted == 0 && is_any_slow { concurrency } else { wanted };
        let room = self.max_in_flight().saturating_add(ahead.min(MAX_AHEAD)).saturating_sub(held);
        let limit = wanted.min(room).min(BATCH);
        let max_bytes = MAX_WAITING_BYTES.saturating_sub(self.waiting_bytes);
        (limit > 0 && max_bytes > 0).then(|| Order {
            owner: rand::random(),
            lease: self.settings.timeout.saturating_add(self.settings.lease_margin()),
            limit,
            max_bytes,
            skipped: skipped.into_iter().cloned().collect(),
            max_age: self.settings.max_age,
        })
    }

    /// Takes in what the store gave for an order that was placed at `began`.
    pub(super) fn receive(
        &mut self,
        order: &Order,
        letters: Vec<Taken>,
        began: Instant,
        now: Instant,
    ) {
        self.trip = now - began;
        let bytes: usize = letters.iter().map(|letter| letter.payload.len()).sum();
        if letters.len() < order.limit as usize && bytes < order.max_bytes {
            let rest =
                if order.skipped.is_empty() { Duration::ZERO } else { self.trip * REST_PER_EFFORT };
            let (until, not_before) = (later(now, self.pause.max(rest)), now + rest);
            self.exhausted = Some(Exhausted { skipped: order.skipped.clone(), until, not_before });
            self.pause = self.pause.saturating_mul(2).min(self.settings.poll);
        }
        // The lease began no sooner than the order was placed.
        let start_by = (now + MAX_WAIT).min(later(began, self.settings.lease_margin() / 2));
        for letter in letters.into_iter().filter(|letter| letter.state == LetterState::Delivering) {
            self.waiting_bytes += letter.payload.len();
            let destination = self.destinations.entry(letter.destination.clone()).or_default();
            destination.waiting.push_back(Held { letter, owner: order.owner, start_by });
        }
        // A destination that was asked for and has nothing left is forgotten.
        self.destinations
            .retain(|name, destination| destination.held() > 0 || order.skipped.contains(name));
    }

    /// Leaves a store that has failed alone for a while.
    pub(super) fn rest(&mut self, now: Instant) {
        let until = later(now, self.settings.poll);
        self.exhausted = Some(Exhausted { skipped: Vec::new(), until, not_before: now });
    }

    /// A letter has been stored. If its transaction has yet to commit, the worker keeps looking.
    pub(super) fn wake(&mut self, is_committed: bool) {
        if let Some(exhausted) = &mut self.exhausted {
            exhausted.until = exhausted.not_before;
        }
        if !is_committed {
            self.pause = FIRST_PAUSE.min(self.settings.poll);
        }
    }

    /// Gives `start` each waiting letter that there is room to deliver, one destination at a time,
    /// and tells it whether that destination's deliveries have been ending in an instant.
    pub(super) fn start(&mut self, mut start: impl FnMut(Held, bool)) {
        let (concurrency, max_in_flight) = (self.settings.concurrency, self.max_in_flight());
        let mut has_started = true;
        while std::mem::take(&mut has_started) {
            for destination in self.destinations.values_mut() {
                if self.running < max_in_flight
                    && destination.running < concurrency
                    && let Some(held) = destination.waiting.pop_front()
                {
                    (self.running, destination.running) =
                        (self.running + 1, destination.running + 1);
                    self.waiting_bytes -= held.letter.payload.len();
                    start(held, destination.latency.is_some_and(|usual| usual < INSTANT));
                    has_started = true;
                }
            }
        }
    }

    pub(super) fn finish(&mut self, destination: &str, took: Duration) {
        self.running -= 1;
        if let Some(destination) = self.destinations.get_mut(destination) {
            destination.running -= 1;
            let latency = destination.latency.map_or(took, |usual| (usual * 7 + took) / 8);
            destination.latency = Some(latency);
        }
    }

    /// Gives `hand_back` the letters that have waited too long by `now`. With no time, all of them.
    pub(super) fn give_up(&mut self, now: Option<Instant>, mut hand_back: impl FnMut(Held)) {
        let is_late = |held: &mut Held| now.is_none_or(|now| now >= held.start_by);
        for destination in self.destinations.values_mut() {
            while let Some(held) = destination.waiting.pop_front_if(is_late) {
                // It is slower than it was, so nothing more is taken ahead for it.
                destination.latency = None;
                self.waiting_bytes -= held.letter.payload.len();
                hand_back(held);
            }
        }
    }

    /// The next time after `now` at which something becomes due.
    pub(super) fn next_time(&self, now: Instant) -> Option<Instant> {
        let waiting =
            self.destinations.values().filter_map(|destination| destination.waiting.front());
        let look = self.exhausted.as_ref().map(|exhausted| exhausted.until);
        waiting.map(|held| held.start_by).chain(look).filter(|&time| time > now).min()
    }
}

/// A setting may be `Duration::MAX`, which no instant has room for.
fn later(time: Instant, wait: Duration) -> Instant {
    time + wait.min(Duration::from_secs(365 * 24 * 60 * 60))
}
