//! Bad settings are errors that name their field.

use seawall::settings::{BudgetSettings, HeaderFormat, Jitter, Rate, Window};
use seawall_tests::prelude::*;

#[test]
fn each_bad_setting_is_named() {
    let cases: [(_, fn(&mut Settings)); _] = [
        ("bulkhead.limit", |all| all.bulkhead.limit = Some(0.into())),
        ("bulkhead.limit", |all| all.bulkhead.limit = Some(u32::MAX.into())),
        ("bulkhead.queue", |all| all.bulkhead.queue = u32::MAX),
        ("retry.attempts", |all| all.retry.attempts = 0),
        ("retry.backoff.base", |all| all.retry.backoff.base = ms(60_000)),
        ("retry.backoff.factor", |all| all.retry.backoff.factor = f64::NAN),
        ("retry.backoff.factor", |all| all.retry.backoff.factor = 0.5),
        ("retry.backoff.jitter", |all| all.retry.backoff.jitter = Jitter::Fraction(2.0)),
        ("retry.budget.initial", |all| all.retry.budget = BudgetSettings::new(9, 0.1, 8).into()),
        ("circuit.probes", |all| all.circuit.probes = 0),
        ("circuit.window", |all| all.circuit.window = Window::Calls(0)),
        ("circuit.min_calls", |all| all.circuit.window = Window::Calls(5)),
        ("circuit.failure_rate", |all| all.circuit.failure_rate = Some(0.0)),
        ("circuit.failure_rate", |all| all.circuit.failure_rate = Some(50.0)),
        ("circuit.slow_call", |all| all.circuit.slow_call_rate = Some(0.5)),
        ("deadline.total", |all| all.deadline.total = Duration::ZERO.into()),
        ("deadline.attempt", |all| {
            (all.deadline.total, all.deadline.attempt) = (ms(1).into(), ms(2).into())
        }),
        ("deadline.header", |all| all.deadline.header = "a b".into()),
        ("deadline.format", |all| all.deadline.format = HeaderFormat::Millis),
        ("pace.rate", |all| all.pace.rate = Some(Rate::per_second(0))),
        ("hedge.quantile", |all| all.hedge.quantile = 95.0),
        ("max_keys", |all| all.max_keys = 0),
        ("idempotent", |all| all.idempotent = true),
    ];
    for (field, change) in cases {
        assert_eq!(
            Seawall::new(Policy::new().dependency("a", change)).unwrap_err().field(),
            format!("dependencies.a.{field}")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_argument_fails_each_call_at_once() {
    let error = BulkheadLayer::http(0).layer(upstream([reply(200)])).send(get()).await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::Misconfigured && error.to_string().contains("bulkhead.limit")
    );
    assert_eq!(
        DeadlineLayer::http(Duration::ZERO).configure(|_| {}).unwrap_err().field(),
        "deadline.total"
    );
}

#[tokio::test(start_paused = true)]
async fn the_longest_durations_overflow_nothing() {
    let wall = wall(|all| {
        (all.deadline.total, all.deadline.attempt, all.deadline.idle) =
            (Duration::MAX.into(), Duration::MAX.into(), Duration::MAX.into());
        (all.retry.max_hint, all.retry.backoff.max, all.circuit.open_for) =
            (Duration::MAX, Duration::MAX, Some(Duration::MAX));
        (all.hedge.enabled, all.hedge.delay, all.fallback.stale_for) =
            (true, Some(Duration::MAX), Some(Duration::MAX));
        all.pace.rate = Some(Rate { calls: u32::MAX, per: Duration::from_nanos(1) });
    });
    let upstream = upstream([reply(503).after(1), reply(200).after(1).text("ok")]);
    assert_eq!(
        text(client(&wall, &upstream).send(get().with(Options::new().scope(1))).await.unwrap())
            .await,
        "ok"
    );
}
