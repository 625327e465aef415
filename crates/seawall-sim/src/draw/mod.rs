//! Scenarios drawn at random.
//!
//! Every choice and its odds are in this file. Sizes are log-uniform, so each order of magnitude is
//! as likely as the next.

mod describe;

use std::sync::Arc;

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::Scenario;
use crate::backend::{Backend, Capacity, ERROR_LATENCY, Failure, Trouble};
use crate::latency::lognormal;
use crate::layout::Layout;
use crate::traffic::{Bad, Batch, Leavers, Traffic};

/// A scenario that is made from a seed alone. It prints as a description of itself.
#[derive(Clone, Debug)]
pub struct Draw {
    seed: u64,
    /// The mean time to a response head.
    latency: f64,
    /// The standard deviation of its logarithm.
    spread: f64,
    is_latency_inherent: bool,
    stream: Option<f64>,
    arrivals: Arrivals,
    capacity: Capacity,
    /// What the traffic offers, as a multiple of the capacity.
    load: f64,
    deadline: Option<f64>,
    sends_deadline: bool,
    leavers: Option<Leavers>,
    trouble: Trouble,
    bad: Bad,
    failure: Failure,
    error_latency: f64,
    cheap: f64,
    operations: u32,
    writes: f64,
    has_keys: bool,
    layout: Layout,
}

#[derive(Clone, Copy, Debug)]
enum Arrivals {
    /// With a surge, the rate holds from time 0 until then, and is half the capacity otherwise.
    Steady {
        rate: f64,
        start: f64,
        end: f64,
        surge: Option<f64>,
    },
    Batch(Batch),
}

/// The random choices. The generator is named, so that a seed means the same on every platform.
struct Dice(Xoshiro256PlusPlus);

impl Dice {
    fn chance(&mut self, chance: f64) -> bool {
        self.0.random_bool(chance)
    }

    fn between(&mut self, least: f64, most: f64) -> f64 {
        least * (most / least).powf(self.0.random())
    }

    /// One of the choices, in proportion to its weight.
    fn pick<T: Copy, const N: usize>(&mut self, choices: [(u32, T); N]) -> T {
        choices.choose_weighted(&mut self.0, |choice| choice.0).unwrap_or(&choices[0]).1
    }
}

impl Draw {
    /// The number of calls that [`Draw::new`] aims to stay within.
    pub const USUAL_CALLS: u32 = 5000;

    /// The draw for this seed.
    #[must_use]
    pub fn new(seed: u64) -> Self {
        Self::with_calls(seed, Self::USUAL_CALLS)
    }

    /// The same draw, shortened to about `most_calls` if it would have more. It still lasts for 4 s
    /// and for eight times its latency, so a busy dependency with slow calls gets more than that.
    #[must_use]
    pub fn with_calls(seed: u64, most_calls: u32) -> Self {
        let dice = &mut Dice(Xoshiro256PlusPlus::seed_from_u64(seed));
        let mut latency = dice.between(0.003, 4.0);
        let cheap = dice.pick([(12, 0.0), (1, 0.01), (2, 0.3), (1, 0.9)]);
        let stream_factor = dice.chance(0.12).then(|| dice.between(0.5, 5.0));
        let call_time = |latency: f64| latency * (1.0 + stream_factor.unwrap_or(0.0));

        let workers = dice.chance(0.3).then(|| dice.between(1.0, 500.0).round());
        let rate = match workers {
            Some(workers) => workers / (call_time(latency) * (1.0 - cheap)),
            None => dice.between(1.0, 1000.0),
        };
        let load = dice.between(0.3, 3.0);
        let costly_capacity = rate * (1.0 - cheap) / load;
        let pool = (costly_capacity * latency).round().max(1.0);
        let quota = (rate / load).round().max(1.0) as u32;
        let has_hint = dice.chance(0.6);
        let capacity = dice.pick([
            (3, Capacity::Unlimited),
            (1, Capacity::Pool { workers: pool as u32 }),
            (1, Capacity::NoQueue { workers: pool as u32 }),
            (1, Capacity::Quota { calls: quota, has_hint }),
        ]);
        // Workers come in whole numbers, so steady traffic needs another latency to get its load.
        // A batch slows down with its dependency, so there it is the load that changes.
        let load = match capacity {
            Capacity::Pool { .. } | Capacity::NoQueue { .. } if workers.is_none() => {
                latency = (pool / costly_capacity).min(4.0);
                rate * (1.0 - cheap) * latency / pool
            }
            Capacity::Pool { .. } | Capacity::NoQueue { .. } => {
                load * costly_capacity * latency / pool
            }
            Capacity::Quota { calls, .. } => rate / f64::from(calls),
            Capacity::Unlimited => 0.0,
        };
        let call_time = call_time(latency);

        let most_calls = f64::from(most_calls);
        let wanted = dice.between(30.0, 120.0).max(20.0 * call_time).max(100.0 / rate);
        let warm_share = dice.pick([(1, 0.0), (5, 0.2)]);
        let has_surge = dice.chance(0.5) && load > 1.0;
        let (arrivals, calls, longest_trouble) = if let Some(workers) = workers {
            let jobs = (rate * wanted).min(most_calls).max(4.0 * workers).round();
            let start = 0.0 - whole_millis(warm_share * jobs / rate);
            let batch = Batch { jobs: jobs as u32, workers: workers as u32, start };
            (Arrivals::Batch(batch), jobs, wanted / 2.0)
        } else {
            let length = wanted.min(most_calls / rate).max(4.0).max(8.0 * latency);
            let (start, end) =
                (0.0 - whole_millis(warm_share * length), (1.0 - warm_share) * length);
            let surge = has_surge.then_some(0.7 * end);
            (Arrivals::Steady { rate, start, end, surge }, rate * length, 0.7 * end)
        };

        let deadline = dice
            .chance(0.5)
            .then(|| whole_millis((call_time * dice.between(3.0, 100.0)).clamp(0.1, 120.0)));
        let everyone =
            Leavers { share: 1.0, after: (call_time * dice.between(2.0, 50.0)).max(0.05) };
        let hurried =
            Leavers { share: dice.between(0.1, 0.9), after: call_time * dice.between(0.2, 2.0) };
        let leavers = dice.pick([(15, None), (4, Some(everyone)), (1, Some(hurried))]);

        let (trouble, bad) = trouble(dice, longest_trouble, calls);
        let failure = dice.pick([
            (6, Failure::Status(503)),
            (4, Failure::Status(500)),
            (4, Failure::Hang),
            (1, Failure::Refused),
            (1, Failure::Reset),
            (if stream_factor.is_some() { 10 } else { 0 }, Failure::BrokenBody),
        ]);
        // A 500 or a reset often comes only after the work has been tried.
        let is_late = dice.chance(0.5) && matches!(failure, Failure::Status(500) | Failure::Reset);

        let copies = dice.pick([(3, 1), (1, 20)]);
        let layout = dice.pick([
            (9, Layout::Clients(copies)),
            (4, Layout::Handlers(copies)),
            (3, Layout::Server),
            (2, Layout::Both(copies)),
            (1, Layout::Chain { clients: copies, hops: 2 }),
            (1, Layout::Chain { clients: copies, hops: 3 }),
        ]);
        let is_served_first = matches!(layout, Layout::Server | Layout::Handlers(_));

        Self {
            seed,
            latency,
            spread: dice.pick([(1, 0.1), (2, 0.25), (2, 0.5), (1, 1.0)]),
            is_latency_inherent: dice.chance(0.5),
            stream: stream_factor.map(|factor| factor * latency),
            arrivals,
            capacity,
            load,
            deadline,
            sends_deadline: dice.chance(0.5) && is_served_first && deadline.is_some(),
            leavers,
            trouble,
            bad,
            failure,
            error_latency: if is_late { latency } else { latency.min(ERROR_LATENCY) },
            cheap,
            operations: dice.pick([(3, 0), (1, 1), (1, 3), (1, 10)]),
            writes: dice.pick([(8, 0.0), (1, 0.3), (1, 1.0)]),
            has_keys: dice.chance(0.5),
            layout,
        }
    }

    /// The seed that it was made from, which is also the seed to run it with.
    #[must_use]
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// Whether its calls make several hops. Retries multiply there, which can dominate a mean load.
    #[must_use]
    pub fn is_chain(&self) -> bool {
        matches!(self.layout, Layout::Chain { .. })
    }

    /// The scenario that it describes.
    #[must_use]
    pub fn scenario(&self) -> Scenario {
        let arrivals = match self.arrivals {
            Arrivals::Batch(batch) => Traffic::batch(batch),
            Arrivals::Steady { rate, start, end, surge } => {
                let calm = 0.5 * rate / self.load;
                let is_calm = move |time| surge.is_some_and(|until| !(0.0..until).contains(&time));
                let by_time = Arc::new(move |time| if is_calm(time) { calm } else { rate });
                Traffic { rate: by_time, ..Traffic::steady(rate, start..end) }
            }
        };
        let traffic = Traffic {
            deadline: self.deadline,
            sends_deadline: self.sends_deadline,
            leavers: self.leavers,
            writes: self.writes,
            has_keys: self.has_keys,
            cheap: self.cheap,
            bad: self.bad,
            operations: self.operations,
            ..arrivals
        };
        let (median, spread) = (self.latency * (-self.spread.powi(2) / 2.0).exp(), self.spread);
        let backend = Backend {
            latency: Arc::new(move |_, random| lognormal(median, spread, random)),
            is_latency_inherent: self.is_latency_inherent,
            cheap_latency: self.latency / 20.0,
            error_latency: self.error_latency,
            stream: self.stream,
            capacity: self.capacity,
            trouble: self.trouble,
            failure: self.failure,
        };
        let scenario = Scenario::new("A random draw", traffic, backend);
        Scenario { layout: self.layout, sets_server_deadline: true, ..scenario }
    }
}

/// Draws trouble that lasts at most `longest` seconds unless it is lasting, among about so many calls.
fn trouble(dice: &mut Dice, longest: f64, calls: f64) -> (Trouble, Bad) {
    let until = dice.between((longest / 30.0).min(0.5), longest);
    let errors_until = dice.pick([(1, until), (1, f64::INFINITY)]);
    let period = dice.between(0.5, longest.min(20.0));
    let choices = [
        Trouble::None,
        Trouble::Errors { share: dice.between(0.02, 0.95), until: errors_until },
        Trouble::Outage { until },
        Trouble::Flapping { down: period * dice.between(0.1, 0.7), period },
        Trouble::BadCalls { from: dice.pick([(1, 0.0), (1, f64::NEG_INFINITY)]) },
        Trouble::MassReset,
        Trouble::Slowdown { factor: dice.between(2.0, 30.0), until },
    ];
    let trouble = dice.pick(choices.map(|choice| (1, choice)));
    let share = dice.between(0.05, 0.95);
    let run =
        Bad::Run { first: (0.3 * calls) as usize, calls: (0.2 * share * calls).ceil() as usize };
    let bad = dice.pick([(2, Bad::Share(share)), (1, Bad::Operation(share)), (1, run)]);
    (trouble, if matches!(trouble, Trouble::BadCalls { .. }) { bad } else { Bad::None })
}

/// tokio's timers fire on whole milliseconds.
fn whole_millis(seconds: f64) -> f64 {
    (seconds * 1e3).round() / 1e3
}
