//! One scenario, and how it is run.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::{fmt, io};

use crate::backend::Backend;
use crate::clock::Clock;
use crate::layout::{Layout, Parts};
use crate::server::Server;
use crate::traffic::Traffic;
use crate::{Conditions, Figure, Measure, Needs, Subject, Target, Timeline, Trace, callers};

/// Traffic, a dependency, and what is measured of them.
#[derive(Clone)]
pub struct Scenario {
    pub(crate) name: &'static str,
    pub(crate) traffic: Traffic,
    pub(crate) backend: Backend,
    pub(crate) layout: Layout,
    pub(crate) needs: Needs,
    /// Servers are configured with the traffic's deadline, as clients always are.
    pub(crate) sets_server_deadline: bool,
    /// A scenario with few calls runs several times for each seed, so that its means are steady.
    pub(crate) runs_per_seed: u64,
    pub(crate) targets: Vec<(Measure, Target)>,
}

impl Scenario {
    /// A scenario for one client, with no targets.
    pub(crate) fn new(name: &'static str, traffic: Traffic, backend: Backend) -> Self {
        Self {
            name,
            traffic,
            backend,
            layout: Layout::Clients(1),
            needs: Needs::default(),
            sets_server_deadline: false,
            runs_per_seed: 1,
            targets: Vec::new(),
        }
    }

    /// What happens in it.
    #[must_use]
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Runs it in virtual time for each seed, and takes the mean of each measure. It makes its own
    /// runtime, so call it outside one.
    ///
    /// # Errors
    /// If a runtime cannot be made.
    pub fn measure(
        &self,
        subject: &dyn Subject,
        conditions: Conditions,
        seeds: RangeInclusive<u64>,
    ) -> io::Result<Vec<Figure>> {
        let seeds =
            seeds.flat_map(|seed| (0..self.runs_per_seed).map(move |run| seed ^ (run << 48)));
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
        in_virtual_time(seed, self.run(subject, conditions, seed))
    }

    /// Runs it once in virtual time, and notes the [subject's state](Subject::state) every `step`
    /// seconds.
    ///
    /// # Errors
    /// If a runtime cannot be made, or the step is under a millisecond.
    pub fn replay(&self, subject: &dyn Subject, seed: u64, step: f64) -> io::Result<Timeline> {
        if !step.is_finite() || step < 0.001 {
            return Err(io::Error::other("the step must be a millisecond or more"));
        }
        in_virtual_time(seed, async {
            let start = self.traffic.period.start;
            let clock = Clock::starting_at(start, Conditions::default());
            let first_step = (start / step).floor();
            let mut run = std::pin::pin!(self.run(subject, Conditions::default(), seed));
            let mut states = Vec::new();
            loop {
                let step_ends = (first_step + 1.0 + states.len() as f64) * step;
                tokio::select! {
                    biased;
                    trace = &mut run => {
                        states.push(subject.state());
                        return Timeline::new(&trace, first_step * step, step, states);
                    }
                    () = clock.sleep_until(step_ends) => states.push(subject.state()),
                }
            }
        })
    }

    /// Runs it once on the current runtime, which may keep real time for a subject that needs it.
    pub async fn run(&self, subject: &dyn Subject, conditions: Conditions, seed: u64) -> Trace {
        let clock = Clock::starting_at(self.traffic.period.start, conditions);
        let plan = Arc::new(self.traffic.plan(clock, seed));
        let deadline = self.traffic.deadline.map(|deadline| clock.span(deadline));
        let server_deadline = deadline.filter(|_| self.sets_server_deadline);
        let needs = Needs { deadline, server_deadline, seed, ..self.needs };

        let (server, backend) = Server::start(self.backend.clone(), plan.clone(), clock);
        let mut parts =
            Parts { subject, needs, plan: plan.clone(), clock, handler_failures: Arc::default() };
        let clients = parts.build(self.layout, backend);
        let calls = callers::send(&self.traffic, plan, clients, clock).await;

        let handler_failures = std::mem::take(&mut *parts.handler_failures.lock());
        let server = std::mem::take(&mut server.lock().log);
        Trace { calls, handler_failures, server, clock }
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

impl fmt::Debug for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scenario").field("name", &self.name).finish_non_exhaustive()
    }
}

fn in_virtual_time<T>(seed: u64, run: impl Future<Output = T>) -> io::Result<T> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?;
    seawall::seed_jitter(seed);
    Ok(runtime.block_on(run))
}
