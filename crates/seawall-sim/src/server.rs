//! A running dependency, which decides each request's reply as it arrives.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use http::Request;
use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use seawall::Body;

use crate::Endpoint;
use crate::backend::{Backend, Capacity, ERROR_LATENCY, Failure, Trouble};
use crate::clock::Clock;
use crate::reply::Reply;
use crate::traffic::{IDEMPOTENCY_KEY, Job, Plan};

/// What a dependency saw.
#[derive(Clone, Debug, Default)]
pub(crate) struct Log {
    /// When each request arrived, in order.
    pub(crate) arrivals: Vec<f64>,
    pub(crate) throttled: Vec<f64>,
    /// The times that a write was applied when it already had been.
    pub(crate) duplicates: u32,
}

pub(crate) struct Server {
    backend: Backend,
    plan: Arc<Plan>,
    clock: Clock,
    /// What has happened to each call, by its id.
    histories: Vec<History>,
    /// When each worker is next free, in microseconds.
    workers: BinaryHeap<Reverse<i64>>,
    /// The requests that count against a quota.
    quota: Counter,
    /// When it last came up or next will, and the requests since, for [`Trouble::ColdRestart`].
    restart: Option<(f64, Counter)>,
    pub(crate) log: Log,
}

#[derive(Clone, Copy, Default)]
struct History {
    requests: u64,
    is_applied: bool,
}

/// Counts the requests in each whole second.
#[derive(Clone, Copy, Default)]
struct Counter {
    second: f64,
    requests: u32,
}

impl Counter {
    fn add(&mut self, now: f64) -> u32 {
        if self.second != now.floor() {
            *self = Self { second: now.floor(), requests: 0 };
        }
        self.requests += 1;
        self.requests
    }
}

impl Server {
    pub(crate) fn start(
        backend: Backend,
        plan: Arc<Plan>,
        clock: Clock,
    ) -> (Arc<Mutex<Self>>, Endpoint) {
        let server = Arc::new(Mutex::new(Self {
            backend,
            histories: vec![History::default(); plan.jobs.len()],
            plan,
            clock,
            workers: BinaryHeap::new(),
            quota: Counter::default(),
            restart: None,
            log: Log::default(),
        }));
        let shared = server.clone();
        let endpoint = tower::service_fn(move |request: Request<Body>| {
            let (at, reply) = shared.lock().receive(&request, clock.now());
            reply.send(at, clock)
        });
        (server, Endpoint::new(endpoint))
    }

    /// Returns the reply, and when it is due.
    fn receive(&mut self, request: &Request<Body>, now: f64) -> (f64, Reply) {
        self.log.arrivals.push(now);
        let Some(job) = self.plan.job_of(request) else { return (now, Reply::Status(404)) };

        // The nth request of a call has the same luck under every subject, whatever else was sent.
        let history = &mut self.histories[job.id];
        history.requests += 1;
        let mut random = SmallRng::seed_from_u64(job.luck.wrapping_add(history.requests));
        let (fault, effect) = (random.random(), random.random::<bool>());
        if self.backend.is_latency_inherent {
            random = SmallRng::seed_from_u64(job.luck);
        }

        let (at, reply, is_applied) = match self.failure(&job, now, fault) {
            Some(failure) => {
                let (at, reply) = self.fail(failure, now, &mut random);
                // A write that ends in anything but a refusal may have been applied first.
                let is_refusal = matches!(failure, Failure::Refused | Failure::Status(503));
                (at, reply, !is_refusal && (effect || self.backend.trouble == Trouble::LossyWrites))
            }
            None => match self.work(&job, now, &mut random) {
                Ok(done) => {
                    let (at, reply) = self.answer(now, done);
                    (at, reply, true)
                }
                Err(refusal) => {
                    (now + self.backend.error_latency.min(ERROR_LATENCY), refusal, false)
                }
            },
        };
        if is_applied && !request.method().is_safe() {
            let was_applied = std::mem::replace(&mut self.histories[job.id].is_applied, true);
            let has_key = request.headers().contains_key(IDEMPOTENCY_KEY);
            self.log.duplicates += u32::from(was_applied && !has_key);
        }
        (at, reply)
    }

    /// How the trouble makes this request fail, if it does. `chance` is uniform from 0 to 1.
    fn failure(&mut self, job: &Job, now: f64, chance: f64) -> Option<Failure> {
        let is_before = |until| (0.0..until).contains(&now);
        let fails = match self.backend.trouble {
            Trouble::None | Trouble::MassReset | Trouble::Slowdown { .. } => false,
            Trouble::Errors { share, until } => is_before(until) && chance < share,
            Trouble::Outage { until } => is_before(until),
            Trouble::Flapping { down, period } => now >= 0.0 && now % period < down,
            Trouble::BadCalls { from } => job.is_bad && now >= from,
            Trouble::ColdRestart { .. } if now < 0.0 => false,
            Trouble::ColdRestart { down, rate, doubling } => {
                let (up_at, counter) = self.restart.get_or_insert((down, Counter::default()));
                let uptime = now - *up_at;
                let most = rate * self.clock.volume() * (uptime / doubling).exp2();
                if uptime >= 0.0 && f64::from(counter.add(uptime)) > most {
                    (*up_at, *counter) = (now + down, Counter::default());
                }
                now < *up_at
            }
            Trouble::LossyWrites => {
                return [(0.02, Failure::Refused), (0.03, Failure::Reset), (0.04, Failure::Hang)]
                    .into_iter()
                    .find_map(|(below, failure)| (chance < below).then_some(failure));
            }
        };
        fails.then_some(self.backend.failure)
    }

    fn fail(&self, failure: Failure, now: f64, random: &mut SmallRng) -> (f64, Reply) {
        let soon = now + self.backend.error_latency;
        match failure {
            Failure::Status(status) => (soon, Reply::Status(status)),
            Failure::Hang => (now, Reply::Never),
            Failure::Refused => (soon, Reply::Refused),
            Failure::Reset => (soon, Reply::Reset),
            Failure::BrokenBody => {
                let head = now + self.latency(now, random);
                let ends = head + self.backend.stream.unwrap_or(0.0) * random.random::<f64>();
                (head, Reply::Stream { ends, is_broken: true })
            }
        }
    }

    /// When the job will be done, or the refusal if there is no capacity for it.
    fn work(&mut self, job: &Job, now: f64, random: &mut SmallRng) -> Result<f64, Reply> {
        match self.backend.capacity {
            Capacity::Quota { calls, has_hint }
                if self.quota.add(now) > self.clock.count(calls) =>
            {
                self.log.throttled.push(now);
                Err(if has_hint { Reply::ComeBackLater } else { Reply::Status(429) })
            }
            _ if job.is_cheap => Ok(now + self.backend.cheap_latency),
            Capacity::Unlimited | Capacity::Quota { .. } => Ok(now + self.latency(now, random)),
            Capacity::NoQueue { workers } if self.first_free(workers, now) > now => {
                Err(Reply::Status(503))
            }
            // The queue is first come, first served, so a job's end is known when it arrives.
            Capacity::Pool { workers } | Capacity::NoQueue { workers } => {
                let start = self.first_free(workers, now);
                let end = start + self.latency(start, random);
                self.workers.push(Reverse((end * 1e6) as i64));
                if self.workers.len() > self.clock.count(workers) as usize {
                    self.workers.pop();
                }
                Ok(end)
            }
        }
    }

    /// The earliest time from `now` at which one of the workers is free.
    fn first_free(&self, workers: u32, now: f64) -> f64 {
        let have_all_worked = self.workers.len() >= self.clock.count(workers) as usize;
        let first = self.workers.peek().filter(|_| have_all_worked);
        first.map_or(now, |Reverse(micros)| now.max(*micros as f64 / 1e6))
    }

    fn latency(&self, start: f64, random: &mut SmallRng) -> f64 {
        let usual = (self.backend.latency)(start, random);
        match self.backend.trouble {
            Trouble::Slowdown { factor, until } if (0.0..until).contains(&start) => usual * factor,
            _ => usual,
        }
    }

    /// The reply to a job that is done at `done`, unless a mass reset comes first.
    fn answer(&self, now: f64, done: f64) -> (f64, Reply) {
        let is_cut = |end| self.backend.trouble == Trouble::MassReset && now < 0.0 && end > 0.0;
        match self.backend.stream.map(|length| done + length) {
            _ if is_cut(done) => (0.0, Reply::Reset),
            Some(ends) if is_cut(ends) => (done, Reply::Stream { ends: 0.0, is_broken: true }),
            Some(ends) => (done, Reply::Stream { ends, is_broken: false }),
            None => (done, Reply::Status(200)),
        }
    }
}
