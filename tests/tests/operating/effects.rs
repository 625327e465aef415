//! Every key, in every kind of table, either changes what happens or is refused with a remedy.
//!
//! The same traffic is sent with and without each key, and all that can be seen of it is compared.

use std::collections::BTreeSet;
use std::fmt::Write;

use seawall::file::{LoadError, PolicyFiles, json_schema};
use seawall::settings::Priority;
use seawall_tests::prelude::*;
use serde_json::Value;

/// Each kind of table, with the letter that stands for it in [`KEYS`].
const TABLES: [(char, &str); 5] = [
    ('d', "defaults"),
    ('d', "dependencies.a"),
    ('o', "dependencies.a.operations.x"),
    ('S', "server"),
    ('O', "server.operations.x"),
];

/// Each key, a value for it, the tables that accept it, and the keys that it needs beside it.
#[rustfmt::skip]
const KEYS: &[(&str, &str, &str, &[&str])] = &[
    ("owner", "'billing'", "doSO", &[]),
    ("critical", "true", "d", &[]),
    ("route", "'GET /elsewhere'", "oO", &[]),
    ("read_only", "true", "oO", &[]),
    ("idempotent", "true", "oO", &[]),
    ("health_check", "true", "O", &["^bulkhead.limit = 2"]),
    ("idempotency_keys", "true", "do", &[]),
    ("streaming", "true", "doSO", &[]),
    ("buffer_response", "'1 KiB'", "do", &[]),
    ("observe_only", "true", "doSO", &["bulkhead.limit = 2"]),
    ("max_keys", "1", "dS", &[]),
    ("deadline.total", "'7s'", "doSO", &[]),
    ("deadline.attempt", "'7s'", "do", &[]),
    ("deadline.connect", "'7s'", "d", &[]),
    ("deadline.idle", "'7s'", "doSO", &[]),
    ("deadline.propagate", "false", "do", &[]),
    ("deadline.header", "'x-time'", "doSO", &[]),
    ("deadline.format", "'millis'", "doSO", &["deadline.header = 'x-time'"]),
    ("retry.attempts", "2", "do", &[]),
    ("retry.window", "'0s'", "do", &[]),
    ("retry.queue", "1", "do", &[]),
    ("retry.backoff.base", "'1s'", "do", &[]),
    ("retry.backoff.factor", "5", "do", &[]),
    ("retry.backoff.max", "'100ms'", "do", &[]),
    ("retry.backoff.jitter", "'none'", "do", &[]),
    ("retry.budget", "'unlimited'", "do", &["circuit.consecutive_failures = 99"]),
    ("retry.budget.initial", "0", "d", &[]),
    ("retry.budget.per_success", "1", "d", &[]),
    ("retry.budget.max", "10", "d", &[]),
    ("retry.max_hint", "'1s'", "do", &[]),
    ("retry.max_body", "2", "doSO", &[]),
    ("retry.max_recorded", "2", "dS", &[]),
    ("retry.statuses", "[423]", "do", &[]),
    ("retry.never_statuses", "[503]", "do", &[]),
    ("circuit.consecutive_failures", "2", "do", &[]),
    ("circuit.failure_rate", "0.05", "do", &[]),
    ("circuit.slow_call_rate", "0.05", "do", &["circuit.slow_call = '50ms'", "^circuit.slow_call_rate = 1", "^circuit.slow_call = '50ms'"]),
    ("circuit.slow_call", "'5ms'", "do", &["^circuit.slow_call_rate = 0.5", "^circuit.slow_call = '9s'"]),
    ("circuit.window", "'1h'", "do", &["circuit.failure_rate = 0.5"]),
    ("circuit.min_calls", "1", "do", &["circuit.failure_rate = 0.5"]),
    ("circuit.open_for", "'5s'", "do", &[]),
    ("circuit.probes", "1", "do", &[]),
    ("circuit.successes", "9", "do", &[]),
    ("bulkhead.limit", "2", "doSO", &[]),
    ("bulkhead.queue", "1", "doSO", &["bulkhead.limit = 2"]),
    ("bulkhead.adaptive", "false", "doSO", &[]),
    ("bulkhead.priority", "'critical'", "doSO", &["^bulkhead.limit = 2"]),
    ("pace.rate", "'5/s'", "do", &[]),
    ("pace.burst", "9", "do", &["pace.rate = '5/s'"]),
    ("pace.adaptive", "true", "do", &[]),
    ("hedge.enabled", "true", "do", &[]),
    ("hedge.quantile", "0.5", "do", &["hedge.enabled = true"]),
    ("hedge.delay", "'3ms'", "do", &["hedge.enabled = true"]),
    ("fallback.total", "'7s'", "doSO", &[]),
    ("fallback.stale_for", "'1h'", "do", &[]),
    ("fallback.stale_bytes", "1", "d", &["fallback.stale_for = '1h'"]),
    ("fallback.stale_max_body", "1", "do", &["fallback.stale_for = '1h'"]),
    ("fallback.public", "true", "o", &["fallback.stale_for = '1h'"]),
];

/// These show in no traffic to a mock. An owner is only shown, and a connection takes a socket.
const NOT_IN_TRAFFIC: [&str; 2] = ["owner", "deadline.connect"];

const OPERATIONS: &str = "dependencies.a.operations.x.route = 'POST /x'
    server.operations.x.route = 'POST /x'";

/// The ways in which a key can reach a service.
#[derive(Clone, Copy, Debug)]
enum Source {
    File,
    Environment,
    Reload,
}

/// Puts a policy into force in which `table` has the lines `beside`, and `setting` if there is one.
/// A line that begins with `^` goes in the table of the whole dependency or server.
fn open(
    table: &str,
    beside: &[&str],
    setting: Option<(Source, &str, &str)>,
) -> Result<Seawall, LoadError> {
    let whole = table.split(".operations").next().unwrap();
    let place = |line: &&str| match line.strip_prefix('^') {
        Some(line) => format!("{whole}.{line}\n"),
        None => format!("{table}.{line}\n"),
    };
    let folder = tempfile::tempdir().unwrap();
    let paths = ["base.toml", "key.toml"].map(|name| folder.path().join(name));
    let lines: String = beside.iter().map(place).collect::<BTreeSet<_>>().into_iter().collect();
    std::fs::write(&paths[0], lines + OPERATIONS).unwrap();
    std::fs::write(&paths[1], "[defaults]").unwrap();
    let files = PolicyFiles::new(&paths).environment([]);
    let Some((source, key, value)) = setting else { return Seawall::from_files(files) };
    let write_key = || std::fs::write(&paths[1], format!("{table}.{key} = {value}")).unwrap();
    match source {
        Source::File => {
            write_key();
            Seawall::from_files(files)
        }
        Source::Environment => {
            let name = format!("SEAWALL.{table}.{key}").replace('.', "__").to_uppercase();
            Seawall::from_files(files.environment([(name, value.replace('\'', ""))]))
        }
        Source::Reload => {
            let wall = Seawall::from_files(files)?;
            write_key();
            wall.reload().map(|()| wall)
        }
    }
}

/// Sends a little of every kind of traffic through `service`, and returns what came of it.
async fn exercise<S>(wall: &Seawall, upstream: &Upstream, service: S, backup: S) -> String
where
    S: Service<Request<Body>, Response = Response<Body>, Error: std::fmt::Debug> + Clone,
{
    let seen = Arc::<Mutex<String>>::default();
    let events = seen.clone();
    wall.observe(move |event: &Event<'_>| writeln!(events.lock(), "{event:?}").unwrap());
    let call = async |service: &S, request: Request<Body>| {
        let result = match service.send(request).await {
            Ok(response) => {
                let status = response.status();
                let body = tokio::time::timeout(ms(60_000), response.into_body().collect()).await;
                format!("{status} {:?}", body.map(|body| body.is_ok()))
            }
            Err(error) => format!("{error:?}"),
        };
        writeln!(seen.lock(), "{} {result}", upstream.now()).unwrap();
    };
    let read = || get().with(Options::new().operation("x"));
    let read_as = |caller: &str| get().with(Options::new().operation("x").scope(caller));

    // Good answers, some of them slow, and then a burst in which the first have a stated priority.
    for index in 0..100 {
        upstream.switch_to([reply(200).after(10 + index % 10 * 10).text("good")]);
        call(&service, read_as("ann")).await;
    }
    let normal = || get().with(Options::new().priority(Priority::Normal));
    join_all((0..12).map(|index| call(&service, if index < 6 { normal() } else { read() }))).await;

    // One of each fault, with and without a fallback.
    let stream = reply(200).header("content-type", "text/event-stream").body(|| trickle(10_000));
    let upload = || request("PUT", URL).with(Options::new().operation("x"));
    let faults: [(&dyn Fn() -> Request<Body>, Reply); 10] = [
        (&post, reset()),
        (&|| upload().carrying(chunks(["long", "body"])), reply(503)),
        (&read, reply(200).body(broken)),
        (&read, reply(429).header("retry-after", "5")),
        (&|| read().and("grpc-timeout", "20S"), reply(200).body(|| trickle(1000))),
        (&read, stream),
        (&read, reply(423)),
        (&|| read().and("x-time", "900"), hang()),
        (&|| read().and("x-time", "1S"), hang()),
        (&read, hang()),
    ];
    for (request, fault) in faults {
        for service in [&service, &backup] {
            upstream.switch_to([fault.clone(), reply(200).text("good")]);
            call(service, request()).await;
        }
    }

    // An outage in which calls fail at once and then slowly, and the recovery from it.
    call(&service, read_as("ann")).await;
    for answer in [reply(503), reply(503).after(2000), reply(200)] {
        upstream.switch_to([answer]);
        join_all((0..80).map(async |index| {
            wait(index * 300).await;
            call(&service, read_as(["ann", "bob"][index as usize % 2])).await;
        }))
        .await;
        let readiness = wall.probes().readiness().await;
        writeln!(seen.lock(), "{readiness:?}").unwrap();
    }
    let requests = upstream.seen().into_iter().map(|seen| {
        let mut headers = seen.head.headers;
        (seen.at, headers.remove("idempotency-key").is_some(), headers, seen.body)
    });
    let (requests, snapshot) = (requests.collect::<Vec<_>>(), wall.snapshot());
    let keys = snapshot.dependencies.iter().chain([&snapshot.server]).map(|each| &each.keys);
    format!("{}{requests:?}{:?}", seen.lock(), keys.collect::<Vec<_>>())
}

/// Sends more than a service with a queue inside it can take, and returns how many succeeded.
async fn overload<S>(upstream: &Upstream, service: S) -> usize
where
    S: Service<Request<Body>, Response = Response<Body>, Error: Send, Future: Send>,
    S: Clone + Send + 'static,
{
    let mut calls = Vec::new();
    for _ in 0..2000 {
        upstream.switch_to([reply(200).after(20 + 10 * upstream.in_flight() as u64)]);
        let request = get().with(Options::new().operation("x").timeout(ms(500)));
        calls.push(tokio::spawn(service.send(request)));
        wait(5).await;
    }
    let results = join_all(calls).await.into_iter();
    results.filter(|result| matches!(result, Ok(Ok(response)) if response.status() == 200)).count()
}

/// All that can be seen of the traffic that `key` should change.
fn behaviour(wall: Seawall, table: &str, key: &str) -> String {
    seawall::seed_jitter(1);
    in_paused_time(async {
        let upstream = upstream([reply(200)]);
        macro_rules! through {
            ($stack:expr) => {{
                let (stack, service) = ($stack, $stack.layer(upstream.clone()));
                if key == "bulkhead.adaptive" {
                    return overload(&upstream, service).await.to_string();
                }
                let ladder = Rung::service("backup", upstream.clone()).into();
                let backup = stack.fallback(ladder).layer(upstream.clone());
                exercise(&wall, &upstream, service.boxed_clone(), backup.boxed_clone()).await
            }};
        }
        if table.starts_with("server") {
            through!(wall.server())
        } else {
            through!(wall.dependency("a").http())
        }
    })
}

fn names_in(schema: &Value, prefix: &str, found: &mut BTreeSet<String>) {
    if schema["description"].is_string() {
        found.insert(prefix.trim_start_matches('.').to_owned());
    }
    let tables = schema["anyOf"].as_array().into_iter().flatten().chain([schema]);
    for (name, schema) in tables.filter_map(|table| table["properties"].as_object()).flatten() {
        names_in(schema, &format!("{prefix}.{name}"), found);
    }
}

#[test]
fn the_table_here_has_every_key() {
    let (schema, mut names) = (json_schema(), BTreeSet::new());
    for table in schema["definitions"].as_object().unwrap().values() {
        names_in(table, "", &mut names);
    }
    assert_eq!(names, KEYS.iter().map(|row| row.0.to_owned()).collect());
}

#[test]
fn a_key_changes_what_happens_wherever_it_is_accepted() {
    let mut without_effect = Vec::new();
    for &(key, value, accepted, beside) in KEYS {
        for (_, table) in TABLES.into_iter().filter(|(letter, _)| accepted.contains(*letter)) {
            let operation = table.contains("operations").then_some("x");
            let settings = |wall: &Seawall| match table.starts_with("server") {
                true => wall.server().dependency().settings(operation),
                false => wall.dependency("a").settings(operation),
            };
            let without = open(table, beside, None).unwrap();
            let [with, by_variable, by_reload] =
                [Source::File, Source::Environment, Source::Reload]
                    .map(|source| open(table, beside, Some((source, key, value))).unwrap());
            assert_ne!(settings(&with), settings(&without), "{table}.{key}");
            assert_eq!(settings(&with), settings(&by_variable), "{table}.{key}");
            assert_eq!(settings(&with), settings(&by_reload), "{table}.{key}");
            if !NOT_IN_TRAFFIC.contains(&key)
                && behaviour(with, table, key) == behaviour(without, table, key)
            {
                without_effect.push(format!("{table}.{key}"));
            }
        }
    }
    assert!(without_effect.is_empty(), "{without_effect:#?}");
}

/// Without this, any difference in the test above could be chance.
#[test]
fn the_same_policy_behaves_the_same_twice() {
    for table in ["dependencies.a", "server"] {
        for key in ["retry.attempts", "bulkhead.adaptive"] {
            let run = || behaviour(open(table, &[], None).unwrap(), table, key);
            assert!(run() == run(), "{table}");
        }
    }
}

#[test]
fn a_key_is_refused_with_a_remedy_everywhere_else() {
    for &(key, value, accepted, _) in KEYS {
        for (_, table) in TABLES.into_iter().filter(|(letter, _)| !accepted.contains(*letter)) {
            for source in [Source::File, Source::Environment, Source::Reload] {
                let error = open(table, &[], Some((source, key, value))).unwrap_err();
                assert_eq!(error.key(), Some(&*format!("{table}.{key}")));
                assert!(error.to_string().contains("move it to"), "{error}");
            }
        }
    }
}

#[test]
fn a_key_that_only_tunes_what_is_switched_off_is_refused() {
    let cases = [
        ("circuit.window", "'1m'", "circuit.failure_rate = 0.5"),
        ("circuit.min_calls", "5", "circuit.failure_rate = 0.5"),
        ("pace.burst", "5", "pace.rate = '5/s'"),
        ("hedge.delay", "'5ms'", "hedge.enabled = true"),
        ("hedge.quantile", "0.9", "hedge.enabled = true"),
        ("fallback.stale_bytes", "99", "fallback.stale_for = '1m'"),
        ("fallback.stale_max_body", "99", "fallback.stale_for = '1m'"),
    ];
    for (key, value, switch) in cases {
        let setting = Some((Source::File, key, value));
        let error = open("dependencies.a", &[], setting).unwrap_err().to_string();
        assert!(
            error.contains(key) && error.contains(switch.split(' ').next().unwrap()),
            "{error}"
        );
        // An operation can switch it on, and a platform's defaults can prepare for those that do.
        open("dependencies.a", &[&format!("operations.x.{switch}")], setting).unwrap();
        open("defaults", &[], setting).unwrap();
    }
    let operation = "dependencies.a.operations.x";
    open(operation, &[], Some((Source::File, "fallback.public", "true"))).unwrap_err();

    // Switching a feature off in an emergency must not be refused for the sake of its tuning.
    let tuned = ["hedge.enabled = true", "hedge.delay = '5ms'"];
    open(operation, &tuned, Some((Source::Environment, "hedge.enabled", "false"))).unwrap();
}

#[test]
fn a_key_that_another_overrules_is_refused() {
    let cases: [(_, &[_], _); 4] = [
        ("defaults", &["hedge.delay = '5ms'", "hedge.quantile = 0.9"], "hedge.quantile"),
        (
            "defaults",
            &["retry.backoff.jitter = 'decorrelated'", "retry.backoff.factor = 3"],
            "retry.backoff.factor",
        ),
        ("server.operations.x", &["health_check = true", "bulkhead.limit = 3"], "bulkhead.limit"),
        (
            "dependencies.a.operations.x",
            &["^bulkhead.adaptive = false", "bulkhead.adaptive = true"],
            "bulkhead.adaptive",
        ),
    ];
    for (table, lines, key) in cases {
        assert_eq!(open(table, lines, None).unwrap_err().key(), Some(&*format!("{table}.{key}")));
    }
}

#[test]
fn a_policy_in_code_is_refused_for_a_misplaced_setting_as_a_file_is() {
    let budget = seawall::settings::BudgetSettings::new(1, 0.1, 100);
    let cases = [
        (Policy::new().server(|all| all.retry.attempts = 5), "server.retry.attempts"),
        (Policy::new().server(|all| all.critical = true), "server.critical"),
        (
            Policy::new().server_operation("x", |x| x.circuit.consecutive_failures = Some(3)),
            "server.operations.x.circuit.consecutive_failures",
        ),
        (
            Policy::new().operation("a", "x", |x| x.deadline.connect = ms(5).into()),
            "dependencies.a.operations.x.deadline.connect",
        ),
        (
            Policy::new().operation("a", "x", move |x| x.retry.budget = budget.into()),
            "dependencies.a.operations.x.retry.budget.initial",
        ),
    ];
    for (policy, field) in cases {
        let error = Seawall::new(policy).unwrap_err();
        assert!(error.field() == field && error.problem().contains("move it to"), "{error}");
    }
}
