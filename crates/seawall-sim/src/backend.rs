//! Simulated servers.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;
use std::sync::Arc;

use http::{Request, Response};
use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use seawall::{Body, BoxError, Error, Verdict};

use crate::Endpoint;
use crate::latency::Latency;
use crate::scenario::Clock;
use crate::traffic::CallId;

/// How long an error takes.
const ERROR_LATENCY: f64 = 0.005;

/// How a server behaves. Faults begin at time 0, after a spell of health.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Backend {
    /// Any number of calls at once.
    Healthy(Latency),
    /// This share of calls is answered 503.
    Flaky(f64),
    /// Every call is answered 503 until then.
    Down { until: f64 },
    /// Calls that arrive before then are never answered.
    Hung { until: f64 },
    /// Workers that finish a job even if its caller has left. With no queue, it answers 503 when busy.
    Pool { workers: u32, job: Latency, has_queue: bool },
    /// The first operation fails.
    OneBadOperation,
    /// Some writes are refused, and some are applied with no answer.
    LossyWrites,
    /// So many calls in each second, then 429.
    Quota(u32),
}

/// What a server saw.
#[derive(Clone, Debug, Default)]
pub(crate) struct Log {
    /// When each request arrived.
    pub(crate) arrivals: Vec<f64>,
    pub(crate) throttled: Vec<f64>,
    pub(crate) applied: Vec<CallId>,
}

pub(crate) struct Server {
    backend: Backend,
    clock: Clock,
    random: SmallRng,
    /// When each worker is next free, in microseconds.
    workers: BinaryHeap<Reverse<i64>>,
    /// The current second of a quota, and the calls in it.
    window: (f64, u32),
    pub(crate) log: Log,
}

enum Reply {
    Status(u16),
    Refused,
    Reset,
    Never,
}

impl Server {
    pub(crate) fn start(backend: Backend, clock: Clock, seed: u64) -> (Arc<Mutex<Self>>, Endpoint) {
        let (random, workers) = (SmallRng::seed_from_u64(seed), BinaryHeap::new());
        let server =
            Self { backend, clock, random, workers, window: (f64::MIN, 0), log: Log::default() };
        let server = Arc::new(Mutex::new(server));
        let shared = server.clone();
        let endpoint = tower::service_fn(move |request: Request<Body>| {
            let now = clock.now();
            let (after, reply) = shared.lock().receive(&request, now);
            async move {
                clock.sleep_until(now + after).await;
                reply.send(clock).await
            }
        });
        (server, Endpoint::new(endpoint))
    }

    fn receive(&mut self, request: &Request<Body>, now: f64) -> (f64, Reply) {
        self.log.arrivals.push(now);
        let is_within = |until| (0.0..until).contains(&now);
        let (draw, usual) =
            (self.random.random::<f64>(), crate::latency::usual(now, &mut self.random));
        let unavailable = (ERROR_LATENCY, Reply::Status(503));
        let backend = self.backend;
        match backend {
            Backend::Healthy(latency) => (latency(now, &mut self.random), Reply::Status(200)),
            Backend::Flaky(share) if now >= 0.0 && draw < share => unavailable,
            Backend::Down { until } if is_within(until) => unavailable,
            Backend::Hung { until } if is_within(until) => (0.0, Reply::Never),
            Backend::OneBadOperation if now >= 0.0 && request.uri().path() == "/0" => unavailable,
            Backend::Pool { workers, job, has_queue } => {
                self.work(self.clock.workers(workers), job, has_queue, now).unwrap_or(unavailable)
            }
            Backend::LossyWrites if draw < 0.02 => (ERROR_LATENCY, Reply::Refused),
            Backend::LossyWrites => {
                self.log.applied.extend(request.extensions().get::<CallId>());
                let faults = [(0.03, Reply::Reset), (0.04, Reply::Never)];
                (
                    usual,
                    faults
                        .into_iter()
                        .find(|(below, _)| draw < *below)
                        .map_or(Reply::Status(200), |(_, reply)| reply),
                )
            }
            Backend::Quota(calls) if !self.admit(self.clock.workers(calls), now) => {
                self.log.throttled.push(now);
                (ERROR_LATENCY, Reply::Status(429))
            }
            _ => (usual, Reply::Status(200)),
        }
    }

    /// The queue is first come, first served, so a job's end is known when it arrives.
    fn work(
        &mut self,
        workers: u32,
        job: Latency,
        has_queue: bool,
        now: f64,
    ) -> Option<(f64, Reply)> {
        let is_full = self.workers.len() >= workers as usize;
        let free_at =
            self.workers.peek().filter(|_| is_full).map_or(now, |free_at| free_at.0 as f64 / 1e6);
        if free_at > now && !has_queue {
            return None;
        }
        if is_full {
            self.workers.pop();
        }
        let start = free_at.max(now);
        let end = start + job(start, &mut self.random);
        self.workers.push(Reverse((end * 1e6) as i64));
        Some((end - now, Reply::Status(200)))
    }

    fn admit(&mut self, calls: u32, now: f64) -> bool {
        if self.window.0 != now.floor() {
            self.window = (now.floor(), 0);
        }
        self.window.1 += 1;
        self.window.1 <= calls
    }
}

impl Reply {
    async fn send(self, clock: Clock) -> Result<Response<Body>, BoxError> {
        let error = |kind| io::Error::from(kind);
        match self {
            Self::Status(429) => {
                let wait = clock.span(1.0).as_secs_f64().to_string();
                Ok(Response::builder()
                    .status(429)
                    .header("retry-after", wait)
                    .body(Body::empty())?)
            }
            Self::Status(status) => Ok(Response::builder().status(status).body(Body::empty())?),
            // As a real client's connect error does, this proves that nothing was sent.
            Self::Refused => {
                Err(Error::new(error(io::ErrorKind::ConnectionRefused), Verdict::UNSENT).into())
            }
            Self::Reset => Err(error(io::ErrorKind::ConnectionReset).into()),
            Self::Never => std::future::pending().await,
        }
    }
}
