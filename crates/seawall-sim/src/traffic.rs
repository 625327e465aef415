//! The calls of a scenario. They are planned from the seed before anything runs, so that every
//! subject is given the same ones.

use std::ops::Range;
use std::sync::Arc;

use http::{HeaderName, Method, Request};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rand_distr::Exp1;
use seawall::{Body, Options};

use crate::clock::Clock;

pub(crate) const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

/// What callers send.
#[derive(Clone)]
pub(crate) struct Traffic {
    /// The calls a second at each time, which arrive whether or not earlier ones have returned.
    pub(crate) rate: Arc<dyn Fn(f64) -> f64 + Send + Sync>,
    /// The most that the rate gets to.
    pub(crate) peak: f64,
    pub(crate) period: Range<f64>,
    pub(crate) batch: Option<Batch>,
    /// The timeout that every subject is told, or `None` for Seawall's default.
    pub(crate) deadline: Option<f64>,
    /// The callers tell the server their deadline, whatever their client does.
    pub(crate) sends_deadline: bool,
    pub(crate) leavers: Option<Leavers>,
    /// The share of calls that are POSTs.
    pub(crate) writes: f64,
    /// Each POST has an idempotency key, which the dependency honours.
    pub(crate) has_keys: bool,
    /// The share of calls that are cheap.
    pub(crate) cheap: f64,
    pub(crate) bad: Bad,
    /// Ordinary calls are spread over this many named operations. Cheap calls have another. With 0,
    /// nothing is named.
    pub(crate) operations: u32,
    /// Nothing in the process runs for this long, from time 0.
    pub(crate) pause: f64,
}

/// Jobs that are shared among workers, each of whom takes the next when the last returns.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Batch {
    pub(crate) jobs: u32,
    pub(crate) workers: u32,
    pub(crate) start: f64,
}

/// Callers who drop their call early, without having told anyone that they would.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Leavers {
    pub(crate) share: f64,
    /// Each waits for between this and twice this.
    pub(crate) after: f64,
}

/// Which calls are marked, for a dependency that fails those alone.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Bad {
    None,
    /// This share, which looks like any other calls.
    Share(f64),
    /// This share, which is an operation of its own if operations are named.
    Operation(f64),
    /// So many adjacent calls.
    Run {
        first: usize,
        calls: usize,
    },
}

/// One call that is to be made.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Job {
    pub(crate) id: usize,
    /// Seeds whatever chance decides about it at the dependency.
    pub(crate) luck: u64,
    operation: Option<u32>,
    is_write: bool,
    has_key: bool,
    pub(crate) is_cheap: bool,
    pub(crate) is_bad: bool,
    pub(crate) leaves_after: Option<f64>,
}

/// Every call of one run.
pub(crate) struct Plan {
    /// When each of the first jobs arrives. The rest are the batch.
    pub(crate) arrivals: Vec<f64>,
    pub(crate) jobs: Vec<Job>,
}

impl Traffic {
    /// GETs that arrive at a constant rate, with the default deadline.
    pub(crate) fn steady(rate: f64, period: Range<f64>) -> Self {
        Self {
            rate: Arc::new(move |_| rate),
            peak: rate,
            period,
            batch: None,
            deadline: None,
            sends_deadline: false,
            leavers: None,
            writes: 0.0,
            has_keys: false,
            cheap: 0.0,
            bad: Bad::None,
            operations: 0,
            pause: 0.0,
        }
    }

    /// A batch of GETs and nothing else, with the default deadline.
    pub(crate) fn batch(batch: Batch) -> Self {
        Self { batch: Some(batch), ..Self::steady(0.0, batch.start..batch.start) }
    }

    pub(crate) fn plan(&self, clock: Clock, seed: u64) -> Plan {
        let mut random = SmallRng::seed_from_u64(!seed);
        let arrivals = self.arrivals(clock, &mut random);
        let calls = arrivals.len() + self.batch.map_or(0, |batch| clock.count(batch.jobs) as usize);
        Plan { arrivals, jobs: (0..calls).map(|id| self.job(id, &mut random)).collect() }
    }

    /// A Poisson process at the peak rate, thinned to the rate of the moment.
    fn arrivals(&self, clock: Clock, random: &mut SmallRng) -> Vec<f64> {
        let mut times = Vec::new();
        let mut time = self.period.start;
        loop {
            time += random.sample::<f64, _>(Exp1) / (self.peak * clock.volume());
            if time >= self.period.end {
                return times;
            }
            if random.random::<f64>() * self.peak < (self.rate)(time) {
                times.push(time);
            }
        }
    }

    fn job(&self, id: usize, random: &mut SmallRng) -> Job {
        let is_bad = match self.bad {
            Bad::None => false,
            Bad::Share(share) | Bad::Operation(share) => random.random_bool(share),
            Bad::Run { first, calls } => (first..first + calls).contains(&id),
        };
        let (is_cheap, is_write) =
            (random.random_bool(self.cheap), random.random_bool(self.writes));
        let operation = (self.operations > 0).then(|| match self.bad {
            Bad::Operation(_) if is_bad => 0,
            _ if is_cheap => self.operations + 1,
            _ => random.random_range(1..=self.operations),
        });
        let leaves_after = self
            .leavers
            .filter(|leavers| random.random_bool(leavers.share))
            .map(|leavers| leavers.after * random.random_range(1.0..2.0));
        let (luck, has_key) = (random.random(), is_write && self.has_keys);
        Job { id, luck, operation, is_write, has_key, is_cheap, is_bad, leaves_after }
    }
}

impl Plan {
    /// The job that a request is for. Its id is the path, since that survives every hop.
    pub(crate) fn job_of(&self, request: &Request<Body>) -> Option<Job> {
        let id: usize = request.uri().path().strip_prefix('/')?.parse().ok()?;
        self.jobs.get(id).copied()
    }
}

impl Job {
    pub(crate) fn request(&self) -> http::request::Builder {
        let method = if self.is_write { Method::POST } else { Method::GET };
        let request =
            Request::builder().method(method).uri(format!("http://simulated/{}", self.id));
        match self.operation() {
            options if self.has_key => request
                .header(IDEMPOTENCY_KEY, self.id)
                .extension(options.unwrap_or_default().idempotency_key(self.id)),
            Some(options) => request.extension(options),
            None => request,
        }
    }

    /// The options that name its operation, if operations are named.
    pub(crate) fn operation(&self) -> Option<Options> {
        self.operation.map(|operation| Options::new().operation(operation.to_string()))
    }
}
