//! Open-loop callers, and the record of what they got.

use std::ops::Range;

use http::{Method, Request};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rand_distr::Exp1;
use seawall::{Body, Options};
use tokio::task::JoinSet;
use tower::ServiceExt;

use crate::Endpoint;
use crate::backend::Log;
use crate::scenario::Clock;

/// Tells the attempts of one call from those of another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct CallId(usize);

/// What callers send.
#[derive(Clone, Debug)]
pub(crate) struct Traffic {
    /// The calls a second at each time, and the most that it gets to.
    pub(crate) rate: fn(f64) -> f64,
    pub(crate) peak: f64,
    /// So many more calls, all at time 0.
    pub(crate) batch: u32,
    pub(crate) period: Range<f64>,
    pub(crate) patience: f64,
    pub(crate) method: Method,
    /// The first operation has half of the traffic if there are several.
    pub(crate) operations: u32,
    /// The callers tell the server their patience, whatever their client does.
    pub(crate) sends_deadline: bool,
    /// Nothing in the process runs for this long, from time 0.
    pub(crate) pause: f64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Call {
    pub(crate) arrived: f64,
    pub(crate) operation: u32,
    /// When it was answered with a 200, if that was in time.
    pub(crate) succeeded: Option<f64>,
}

/// All that happened in one run.
#[derive(Clone, Debug)]
pub struct Trace {
    pub(crate) calls: Vec<Call>,
    pub(crate) server: Log,
    pub(crate) clock: Clock,
}

impl Trace {
    /// The replies that arrived in time during each of these seconds. Faults begin at 0.
    #[must_use]
    pub fn replies_by_second(&self, seconds: Range<i32>) -> Vec<(i32, usize)> {
        seconds
            .map(|second| (second, self.replies(f64::from(second)..f64::from(second + 1))))
            .collect()
    }

    pub(crate) fn replies(&self, period: Range<f64>) -> usize {
        self.calls
            .iter()
            .filter(|call| call.succeeded.is_some_and(|at| period.contains(&at)))
            .count()
    }
}

impl Traffic {
    pub(crate) async fn send(&self, clients: &[Endpoint], clock: Clock, seed: u64) -> Vec<Call> {
        let mut random = SmallRng::seed_from_u64(!seed);
        let mut calls = JoinSet::new();
        let mut pause = Some(self.pause).filter(|&pause| pause > 0.0);
        for (index, time) in self.arrivals(clock, &mut random).into_iter().enumerate() {
            clock.sleep_until(time).await;
            if let Some(pause) = pause.take_if(|_| time >= 0.0) {
                tokio::time::advance(clock.span(pause)).await;
            }
            let is_other = self.operations > 1 && random.random();
            let operation = if is_other { random.random_range(1..self.operations) } else { 0 };
            let client = clients[index % clients.len()].clone();
            let (request, patience) =
                (self.request(CallId(index), operation, clock), clock.span(self.patience));
            let arrived = clock.now();
            calls.spawn(async move {
                let answer = tokio::time::timeout(patience, client.oneshot(request?)).await;
                let is_success = matches!(answer, Ok(Ok(response)) if response.status() == 200);
                Some(Call { arrived, operation, succeeded: is_success.then(|| clock.now()) })
            });
        }
        calls.join_all().await.into_iter().flatten().collect()
    }

    /// A Poisson process at the peak rate, thinned to the rate of the moment.
    fn arrivals(&self, clock: Clock, random: &mut SmallRng) -> Vec<f64> {
        let mut times = vec![0.0; (f64::from(self.batch) * clock.volume()) as usize];
        let mut time = self.period.start;
        loop {
            time += random.sample::<f64, _>(Exp1) / (self.peak * clock.volume());
            if time >= self.period.end {
                times.sort_by(f64::total_cmp);
                return times;
            }
            if random.random::<f64>() * self.peak < (self.rate)(time) {
                times.push(time);
            }
        }
    }

    fn request(&self, id: CallId, operation: u32, clock: Clock) -> Option<Request<Body>> {
        let mut request =
            Request::builder().method(&self.method).uri(format!("http://simulated/{operation}"));
        if self.operations > 1 {
            request = request.extension(Options::new().operation(operation.to_string()));
        }
        if self.sends_deadline {
            request = request
                .header("grpc-timeout", format!("{}m", clock.span(self.patience).as_millis()));
        }
        request.extension(id).body(Body::empty()).ok()
    }
}
