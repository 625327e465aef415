//! Events and state as metrics, through the `metrics` facade.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use metrics::{Counter, Histogram, Label, counter, gauge, histogram};
use parking_lot::RwLock;

use super::{DependencyStatus, KeyStatus};
use crate::{CircuitState, ErrorKind, Event, EventKind, Observer, Seawall};

/// The most pairs of a dependency and an operation that get labels of their own.
const MAX_SERIES: usize = 2_000;
/// The most for one dependency, so that one with many operations leaves labels for the others.
const MAX_OPERATIONS: usize = 500;
const OTHER: &str = "other";

const REFRESH: Duration = Duration::from_secs(1);

const DESCRIPTIONS: [(&str, &str); 20] = [
    ("seawall_calls_total", "Calls that ended, by outcome"),
    ("seawall_attempts_total", "Requests that those calls sent"),
    ("seawall_call_duration_seconds", "Time until the response head or the error"),
    ("seawall_retries_total", "Retries, by how the attempt failed"),
    ("seawall_waits_total", "Calls that began to wait out an outage, by what held them"),
    ("seawall_hedges_total", "Hedges"),
    ("seawall_give_ups_total", "Failed calls that were not tried again, by reason"),
    ("seawall_refusals_total", "Requests turned away unsent, by reason"),
    ("seawall_would_refuse_total", "Requests that only observe_only let pass, by reason"),
    ("seawall_timeouts_total", "Timeouts, by the limit that ran out"),
    ("seawall_fallbacks_total", "Answers from a fallback, by rung"),
    ("seawall_circuit_changes_total", "Changes of a circuit, by its new state"),
    ("seawall_circuits", "Circuits in each state"),
    ("seawall_slots", "Slots of the bulkheads that have a limit"),
    ("seawall_in_flight", "Calls that hold a slot"),
    ("seawall_queued", "Calls that wait for a slot"),
    ("seawall_waiting", "Calls that wait at an open circuit or for a retry token"),
    ("seawall_keys_exhausted_total", "Calls whose key found no room"),
    ("seawall_policy_loads_total", "Changes of policy, by outcome"),
    ("seawall_cut_off_total", "Calls that a shutdown cut off"),
];

impl Seawall {
    /// Records metrics from now on. Install your recorder first, and spawn the future, which keeps
    /// the gauges up to date.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() {
    /// let wall = seawall::Seawall::default();
    /// tokio::spawn(wall.record_metrics());
    /// # }
    /// ```
    pub fn record_metrics(&self) -> impl Future<Output = ()> + Send + use<> {
        let (wall, recorder) = (self.clone(), Recorder::default());
        for (name, about) in DESCRIPTIONS {
            match name.rsplit('_').next() {
                Some("total") => metrics::describe_counter!(name, about),
                Some("seconds") => metrics::describe_histogram!(name, about),
                _ => metrics::describe_gauge!(name, about),
            }
        }
        // Prometheus sees an increase only in a series that already exists, so these start at zero.
        for outcome in ["success", "rejected"] {
            counter!("seawall_policy_loads_total", "outcome" => outcome).increment(0);
        }
        self.observe(recorder.clone());
        async move {
            let mut gauges = Gauges::new();
            loop {
                // A key that has been forgotten must not keep its last reading.
                gauges.values_mut().for_each(|value| *value = 0.0);
                let snapshot = wall.snapshot();
                for dependency in snapshot.dependencies.iter().chain([&snapshot.server]) {
                    recorder.read_gauges(dependency, &mut gauges);
                }
                for ((name, labels), value) in &gauges {
                    gauge!(*name, labels.clone()).set(*value);
                }
                tokio::time::sleep(REFRESH).await;
            }
        }
    }
}

type Gauges = BTreeMap<(&'static str, Vec<Label>), f64>;

#[derive(Clone, Default)]
struct Recorder(Arc<RwLock<Registry>>);

#[derive(Default)]
struct Registry {
    by_name: HashMap<String, HashMap<String, Arc<Series>>>,
    count: usize,
}

/// The labels of one operation, and the handles that every call uses.
struct Series {
    labels: [Label; 2],
    successes: Counter,
    attempts: Counter,
    latency: Histogram,
}

impl Recorder {
    fn series(&self, dependency: &str, operation: &str) -> Arc<Series> {
        let registry = self.0.read();
        let known = registry.by_name.get(dependency);
        let names = match known.map(|known| known.get(operation)) {
            Some(Some(series)) => return series.clone(),
            _ if registry.count < MAX_SERIES
                && known.is_none_or(|known| known.len() < MAX_OPERATIONS) =>
            {
                (dependency, operation)
            }
            Some(None) => (dependency, OTHER),
            None => (OTHER, OTHER),
        };
        drop(registry);
        let Registry { by_name, count } = &mut *self.0.write();
        let series = by_name.entry(names.0.to_owned()).or_default().entry(names.1.to_owned());
        let create = || {
            *count += 1;
            Arc::new(Series::new(names.0, names.1))
        };
        series.or_insert_with(create).clone()
    }

    fn read_gauges(&self, dependency: &DependencyStatus, gauges: &mut Gauges) {
        let mut add = |name, labels, value| *gauges.entry((name, labels)).or_default() += value;
        let mut bulkheads = HashMap::new();
        for key in &dependency.keys {
            // A label lasts for ever, so a gRPC method gets none here before it is known to exist.
            let is_named = key.is_known_to_exist || key.circuit != CircuitState::Closed;
            let operation = key.operation.as_deref().filter(|_| is_named);
            let series = self.series(&dependency.name, operation.unwrap_or_default());
            for state in [
                CircuitState::Closed,
                CircuitState::Open,
                CircuitState::HalfOpen,
                CircuitState::Quarantined,
            ] {
                let count = f64::from(u8::from(key.circuit == state));
                add("seawall_circuits", series.with("state", state.as_str()), count);
            }
            add("seawall_waiting", series.labels.to_vec(), f64::from(key.waiting));
            // Keys share bulkheads, and each must be counted once.
            let own = key.operation.as_ref().filter(|_| key.has_own_limit);
            bulkheads.insert((&key.origin, own), (series, key));
        }
        for (series, KeyStatus { limit, in_flight, queued, .. }) in bulkheads.into_values() {
            let labels = || series.labels[..1].to_vec();
            add("seawall_slots", labels(), f64::from(limit.unwrap_or_default()));
            add("seawall_in_flight", labels(), f64::from(*in_flight));
            add("seawall_queued", labels(), f64::from(*queued));
        }
    }
}

impl Series {
    fn new(dependency: &str, operation: &str) -> Self {
        let label = |name, value: &str| Label::new(name, Arc::<str>::from(value));
        let labels = [label("dependency", dependency), label("operation", operation)];
        let succeeded = labels.iter().cloned().chain([Label::new("outcome", "success")]);
        Self {
            successes: counter!("seawall_calls_total", succeeded.collect::<Vec<_>>()),
            attempts: counter!("seawall_attempts_total", labels.iter()),
            latency: histogram!("seawall_call_duration_seconds", labels.iter()),
            labels,
        }
    }

    fn with(&self, name: &'static str, value: impl Into<metrics::SharedString>) -> Vec<Label> {
        self.labels.iter().cloned().chain([Label::new(name, value)]).collect()
    }
}

impl Observer for Recorder {
    fn observe(&self, event: &Event<'_>) {
        match event.kind {
            EventKind::PolicyLoaded => {
                counter!("seawall_policy_loads_total", "outcome" => "success").increment(1)
            }
            EventKind::PolicyRejected { .. } => {
                counter!("seawall_policy_loads_total", "outcome" => "rejected").increment(1);
            }
            EventKind::Drained { cut_off } => {
                counter!("seawall_cut_off_total").increment(cut_off as u64)
            }
            kind => {
                let names = [event.dependency, event.operation].map(Option::unwrap_or_default);
                count(&self.series(names[0], names[1]), kind);
            }
        }
    }
}

fn count(series: &Series, kind: EventKind<'_>) {
    let labels = |name, value: &'static str| series.with(name, value);
    let counter = match kind {
        EventKind::Finished { attempts, latency, failure, is_degraded } => {
            series.attempts.increment(attempts.into());
            series.latency.record(latency);
            match is_degraded.then_some("degraded").or(failure.map(ErrorKind::as_str)) {
                Some(outcome) => counter!("seawall_calls_total", labels("outcome", outcome)),
                None => return series.successes.increment(1),
            }
        }
        EventKind::Retry { reason, .. } => {
            counter!("seawall_retries_total", labels("reason", reason.as_str()))
        }
        EventKind::Waiting { reason } => {
            counter!("seawall_waits_total", labels("reason", reason.as_str()))
        }
        EventKind::Hedge => counter!("seawall_hedges_total", series.labels.iter()),
        EventKind::GaveUp { stop, .. } => {
            counter!("seawall_give_ups_total", labels("reason", stop.as_str()))
        }
        EventKind::Refused { reason } => {
            counter!("seawall_refusals_total", labels("reason", reason.as_str()))
        }
        EventKind::WouldRefuse { reason } => {
            counter!("seawall_would_refuse_total", labels("reason", reason.as_str()))
        }
        EventKind::TimedOut { limit } => {
            counter!("seawall_timeouts_total", labels("limit", limit.as_str()))
        }
        EventKind::Circuit { to, .. } => {
            counter!("seawall_circuit_changes_total", labels("state", to.as_str()))
        }
        EventKind::Fallback { rung, .. } => {
            counter!("seawall_fallbacks_total", series.with("rung", rung.to_owned()))
        }
        EventKind::KeysExhausted => counter!("seawall_keys_exhausted_total", series.labels.iter()),
        _ => return,
    };
    counter.increment(1);
}
