//! The callers, who make the planned calls and note what they got.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use http_body_util::BodyExt;
use parking_lot::Mutex;
use seawall::Body;
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, timeout_at};
use tower::ServiceExt;

use crate::Endpoint;
use crate::clock::Clock;
use crate::subject::DEFAULT_TIMEOUT;
use crate::trace::{Call, Cause};
use crate::traffic::{Job, Plan, Traffic};

struct Callers {
    clients: Vec<Endpoint>,
    plan: Arc<Plan>,
    clock: Clock,
    deadline: Option<Duration>,
    sends_deadline: bool,
    /// The id of the next job of the batch.
    next_job: AtomicUsize,
    calls: Mutex<Vec<Call>>,
}

/// Makes every call of the plan, and returns them in its order.
pub(crate) async fn send(
    traffic: &Traffic,
    plan: Arc<Plan>,
    clients: Vec<Endpoint>,
    clock: Clock,
) -> Vec<Call> {
    let callers = Arc::new(Callers {
        clients,
        clock,
        deadline: traffic.deadline.map(|deadline| clock.span(deadline)),
        sends_deadline: traffic.sends_deadline,
        next_job: AtomicUsize::new(plan.arrivals.len()),
        calls: Mutex::new(Vec::with_capacity(plan.jobs.len())),
        plan: plan.clone(),
    });
    let mut tasks = JoinSet::new();
    if let Some(batch) = traffic.batch {
        for worker in 0..clock.count(batch.workers) as usize {
            tasks.spawn(callers.clone().work(worker, batch.start));
        }
    }
    let mut pause = Some(traffic.pause).filter(|&pause| pause > 0.0);
    for (&time, &job) in plan.arrivals.iter().zip(&plan.jobs) {
        clock.sleep_until(time).await;
        if let Some(pause) = pause.take_if(|_| time >= 0.0) {
            tokio::time::advance(clock.span(pause)).await;
        }
        let callers = callers.clone();
        tasks.spawn(async move { callers.call(job.id, job).await });
        // Freeing finished tasks as the run goes keeps its memory small.
        std::iter::from_fn(|| tasks.try_join_next()).for_each(pass_on_panic);
    }
    tasks.join_all().await;
    let mut calls = std::mem::take(&mut *callers.calls.lock());
    calls.sort_unstable_by_key(|call| call.job.id);
    calls
}

fn pass_on_panic(result: Result<(), JoinError>) {
    if let Err(error) = result {
        std::panic::resume_unwind(error.into_panic());
    }
}

impl Callers {
    /// One worker of a batch. It does not come back to a job that failed.
    async fn work(self: Arc<Self>, worker: usize, start: f64) {
        self.clock.sleep_until(start).await;
        while let Some(&job) = self.plan.jobs.get(self.next_job.fetch_add(1, Ordering::Relaxed)) {
            self.call(worker, job).await;
        }
    }

    async fn call(&self, caller: usize, job: Job) {
        let arrived = self.clock.now();
        let client = self.clients[caller % self.clients.len()].clone();
        let failure = self.exchange(client, job).await.err();
        self.calls.lock().push(Call { job, arrived, ended: self.clock.now(), failure });
    }

    /// A call succeeds if its caller reads a 200 to its end.
    async fn exchange(&self, client: Endpoint, job: Job) -> Result<(), Cause> {
        let mut request = job.request();
        if let Some(deadline) = self.deadline.filter(|_| self.sends_deadline) {
            request = request.header("grpc-timeout", format!("{}m", deadline.as_millis()));
        }
        let request = request.body(Body::empty()).map_err(|_| Cause::other("bad request"))?;

        // A deadline that was set covers the whole call. The default bounds each silence, as
        // Seawall's does, and it applies to every subject so that none waits for ever.
        let began = Instant::now();
        let leaves_at = job.leaves_after.map(|after| began + self.clock.span(after));
        let patience = || {
            let due = self.deadline.map_or_else(|| Instant::now() + DEFAULT_TIMEOUT, |d| began + d);
            match leaves_at {
                Some(leaves_at) if leaves_at < due => (leaves_at, Cause::other("left")),
                _ => (due, Cause::other("timeout")),
            }
        };

        let (limit, late) = patience();
        let result = timeout_at(limit, client.oneshot(request)).await.map_err(|_| late)?;
        let mut body = match result {
            Ok(response) if response.status() == 200 => response.into_body(),
            Ok(response) => return Err(Cause::of_response(&response)),
            Err(error) => return Err(Cause::of_error(&error)),
        };
        loop {
            let (limit, late) = patience();
            match timeout_at(limit, body.frame()).await.map_err(|_| late)? {
                Some(Ok(_)) => {}
                Some(Err(_)) => return Err(Cause::other("broken body")),
                None => return Ok(()),
            }
        }
    }
}
