//! One run, step by step, to show why it went as it did.

use std::collections::BTreeMap;
use std::fmt;

use crate::Trace;

/// What happened in each step of one run. It prints as a table.
///
/// Calls are counted when they arrive, and again when they succeed or fail. A failure is shown as
/// its status or error kind, then the reason why it was not retried. Seawall's state at the end of
/// the step shows each bulkhead as `in flight/limit+queued`.
#[derive(Clone, Debug)]
pub struct Timeline {
    start: f64,
    step: f64,
    steps: Vec<Step>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Step {
    arrivals: usize,
    requests: usize,
    successes: usize,
    failures: BTreeMap<String, usize>,
    /// The failures of the calls that handlers made, which their own callers see only as a status.
    handler_failures: BTreeMap<String, usize>,
    state: String,
}

impl Timeline {
    /// `states` has the subject's state at the end of each step, and is never empty.
    pub(crate) fn new(trace: &Trace, start: f64, step: f64, states: Vec<String>) -> Self {
        let mut steps: Vec<_> =
            states.into_iter().map(|state| Step { state, ..Step::default() }).collect();
        let last = steps.len() - 1;
        let index = |time: f64| (((time - start) / step) as usize).min(last);
        for call in &trace.calls {
            steps[index(call.arrived)].arrivals += 1;
            let step = &mut steps[index(call.ended)];
            match call.failure {
                Some(cause) => *step.failures.entry(cause.to_string()).or_default() += 1,
                None => step.successes += 1,
            }
        }
        for &time in &trace.server.arrivals {
            steps[index(time)].requests += 1;
        }
        for (time, cause) in &trace.handler_failures {
            *steps[index(*time)].handler_failures.entry(cause.to_string()).or_default() += 1;
        }
        Self { start, step, steps }
    }
}

impl fmt::Display for Timeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = |f: &mut fmt::Formatter<'_>, cells: [&dyn fmt::Display; 5]| {
            let [time, calls, requests, successes, failures] = cells;
            write!(f, "{time:>8} {calls:>6} {requests:>8} {successes:>6} {failures:>6}")
        };
        let total = |count: fn(&Step) -> usize| self.steps.iter().map(count).sum::<usize>();

        line(f, [&"time", &"calls", &"requests", &"ok", &"failed"])?;
        writeln!(f, "  state (in flight/limit+queued), and failures (kind/stop)")?;
        let mut previous_state = "";
        for (index, step) in self.steps.iter().enumerate() {
            // A step in which nothing happened or changed is left out.
            let idle = Step { state: previous_state.to_owned(), ..Step::default() };
            previous_state = &step.state;
            if *step == idle {
                continue;
            }
            let time = format!("{:.2}", self.start + index as f64 * self.step);
            line(f, [&time, &step.arrivals, &step.requests, &step.successes, &step.failed()])?;
            write!(f, "  {}", step.state)?;
            for (cause, count) in &step.failures {
                write!(f, "  {count} x {cause}")?;
            }
            for (cause, count) in &step.handler_failures {
                write!(f, "  ({count} x {cause} in handlers)")?;
            }
            writeln!(f)?;
        }
        let (calls, requests) = (total(|step| step.arrivals), total(|step| step.requests));
        line(f, [&"total", &calls, &requests, &total(|step| step.successes), &total(Step::failed)])
    }
}

impl Step {
    fn failed(&self) -> usize {
        self.failures.values().sum()
    }
}
