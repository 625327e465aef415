//! One scenario, and how it is run.

use std::io;
use std::ops::RangeInclusive;
use std::time::Duration;

use http::Request;
use seawall::Body;
use tokio::time::Instant;
use tower::ServiceExt;

use crate::backend::{Backend, Server};
use crate::traffic::Traffic;
use crate::{Endpoint, Figure, Measure, Needs, Subject, Target, Trace};

/// Traffic, a server, and what is measured of them.
#[derive(Clone, Debug)]
pub struct Scenario {
    pub(crate) name: &'static str,
    pub(crate) traffic: Traffic,
    pub(crate) backend: Backend,
    pub(crate) layout: Layout,
    pub(crate) needs: Needs,
    pub(crate) targets: Vec<(Measure, Target)>,
}

/// Where the subject stands.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Layout {
    Client,
    Server,
    /// So many clients, each with its own state, and the server.
    Both(usize),
    /// Three hops in a row, each but the first behind a server.
    Chain,
}

/// How a scenario is scaled.
#[derive(Clone, Copy, Debug)]
pub struct Conditions {
    /// Multiplies the rate of calls, and the server's capacity with it.
    pub rate: f64,
    /// Multiplies every latency, deadline and period. Rates fall to match, so the load is the same.
    pub time: f64,
}

impl Default for Conditions {
    fn default() -> Self {
        Self { rate: 1.0, time: 1.0 }
    }
}

/// Converts between tokio's clock and the seconds of the unscaled scenario.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Clock {
    began: Instant,
    /// The scenario's time when it began.
    start: f64,
    conditions: Conditions,
}

impl Clock {
    pub(crate) fn now(self) -> f64 {
        self.start + self.began.elapsed().as_secs_f64() / self.conditions.time
    }

    pub(crate) fn span(self, seconds: f64) -> Duration {
        Duration::try_from_secs_f64(seconds * self.conditions.time).unwrap_or_default()
    }

    pub(crate) async fn sleep_until(self, time: f64) {
        tokio::time::sleep_until(self.began + self.span(time - self.start)).await;
    }

    pub(crate) fn volume(self) -> f64 {
        self.conditions.rate
    }

    pub(crate) fn workers(self, unscaled: u32) -> u32 {
        (f64::from(unscaled) * self.volume()).round().max(1.0) as u32
    }
}

impl Scenario {
    /// What happens in it.
    #[must_use]
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Runs it in virtual time once for each seed, and takes the mean of each measure. It makes
    /// its own runtime, so call it outside one.
    ///
    /// # Errors
    /// If a runtime cannot be made.
    pub fn measure(
        &self,
        subject: &dyn Subject,
        conditions: Conditions,
        seeds: RangeInclusive<u64>,
    ) -> io::Result<Vec<Figure>> {
        let traces = seeds.map(|seed| self.trace(subject, conditions, seed));
        Ok(self.figures(&traces.collect::<io::Result<Vec<_>>>()?))
    }

    /// Runs it once in virtual time.
    ///
    /// # Errors
    /// If a runtime cannot be made.
    pub fn trace(
        &self,
        subject: &dyn Subject,
        conditions: Conditions,
        seed: u64,
    ) -> io::Result<Trace> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()?;
        seawall::seed_jitter(seed);
        Ok(runtime.block_on(self.run(subject, conditions, seed)))
    }

    /// Runs it once on the current runtime, which may keep real time for a subject that needs it.
    pub async fn run(&self, subject: &dyn Subject, conditions: Conditions, seed: u64) -> Trace {
        let clock = Clock { began: Instant::now(), start: self.traffic.period.start, conditions };
        let needs = Needs { patience: clock.span(self.traffic.patience), ..self.needs };
        let (server, backend) = Server::start(self.backend, clock, seed);
        let client = |server| subject.client(over_the_wire(server), needs);
        let clients =
            match self.layout {
                Layout::Client => vec![subject.client(backend, needs)],
                Layout::Server => vec![subject.server(backend, needs)],
                Layout::Both(clients) => {
                    vec![subject.server(backend, needs); clients].into_iter().map(client).collect()
                }
                Layout::Chain => {
                    vec![(0..2).fold(client(backend), |next, _| {
                        client(subject.server(relay(next), needs))
                    })]
                }
            };
        let calls = self.traffic.send(&clients, clock, seed).await;
        let server = server.lock().log.clone();
        Trace { calls, server, clock }
    }

    /// The mean of each measure over `traces`.
    #[must_use]
    pub fn figures(&self, traces: &[Trace]) -> Vec<Figure> {
        let figure = |(measure, target): &(Measure, Target)| {
            let value =
                traces.iter().map(|trace| measure.of(trace)).sum::<f64>() / traces.len() as f64;
            Figure { measure: measure.clone(), target: *target, value }
        };
        self.targets.iter().map(figure).collect()
    }
}

/// Lets only what a network carries reach `server`: no extensions, and no task-local state.
fn over_the_wire(server: Endpoint) -> Endpoint {
    Endpoint::new(tower::service_fn(move |mut request: Request<Body>| {
        let server = server.clone();
        request.extensions_mut().clear();
        async move {
            // A set aborts its task when dropped, as a server drops the call of a client that has left.
            let mut exchange = tokio::task::JoinSet::new();
            exchange.spawn(server.oneshot(request));
            let mut response = exchange.join_next().await.ok_or("the exchange was lost")???;
            response.extensions_mut().clear();
            Ok(response)
        }
    }))
}

/// A handler that calls the next hop, and answers 502 if that gives no answer.
fn relay(next: Endpoint) -> Endpoint {
    Endpoint::new(tower::service_fn(move |request: Request<Body>| {
        let next = next.clone();
        async move {
            let onward = Request::get(request.uri()).body(Body::empty())?;
            let status =
                next.oneshot(onward).await.map_or(502, |response| response.status().as_u16());
            Ok(http::Response::builder().status(status).body(Body::empty())?)
        }
    }))
}
