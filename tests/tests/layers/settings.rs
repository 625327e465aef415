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

#[test]
fn a_layer_refuses_a_setting_that_it_would_ignore() {
    let total = |all: &mut Settings| all.deadline.total = ms(500).into();
    assert_eq!(RetryLayer::http().configure(total).unwrap_err().field(), "deadline.total");
    let attempts = |all: &mut Settings| all.retry.attempts = 9;
    assert_eq!(CircuitLayer::http().configure(attempts).unwrap_err().field(), "retry.attempts");

    // A dependency's layers follow its policy, and must keep its name, observers and quarantine.
    let pay = Seawall::default().dependency("pay");
    let error = RetryLayer::http().using(pay).configure(attempts).unwrap_err();
    assert!(error.problem().contains("`Policy`"));
}

#[tokio::test(start_paused = true)]
async fn a_layer_that_uses_a_dependency_keeps_its_own_argument() {
    for (total, own, expected) in [(None, 500, 500), (None, 90_000, 90_000), (Some(200), 500, 200)]
    {
        let wall = wall(move |all| {
            total.into_iter().for_each(|total| all.deadline.total = ms(total).into())
        });
        let (layer, hung) =
            (DeadlineLayer::http(ms(own)).using(wall.dependency("pay")), upstream([hang()]));
        let error = layer.layer(hung.clone()).send(get()).await.unwrap_err();
        assert_eq!((hung.now(), error.dependency()), (expected, Some("pay")));
    }

    let (wall, slow) = (Seawall::default(), upstream([reply(200).after(10)]));
    let limited = BulkheadLayer::http(2).using(wall.dependency("pay")).layer(slow.clone());
    wall.set_policy(Policy::new()).unwrap();
    join_all((0..9).map(|_| limited.send(get()))).await;
    assert_eq!(slow.peak(), 2);

    let configured = RetryLayer::http().configure(|all| all.retry.attempts = 9).unwrap();
    let result = configured.using(wall.dependency("pay")).layer(slow).send(get()).await;
    assert_eq!(kind(result), Some(ErrorKind::Misconfigured));
}

#[tokio::test(start_paused = true)]
async fn a_closures_options_take_effect_or_are_refused() {
    let db = Seawall::default().dependency("db");
    let slow = || wait(40_000).map(std::io::Result::Ok);
    db.operation("watch").options(Options::streaming).run(slow).await.unwrap();
    let keyed = db.operation("pay").options(|options| options.idempotency_key(7));
    assert_eq!(kind(keyed.run(slow).await), Some(ErrorKind::Misconfigured));
    let _ = db.operation("a").with(Custom::new().partition(|()| "eu")).run(slow).await;
    assert_eq!(db.status()[0].partition.as_deref(), Some("eu"));
}

#[tokio::test(start_paused = true)]
async fn a_fallback_layer_takes_the_attempts_that_bound_a_reconciled_write() {
    let never_started = |_, _| async { Ok(seawall::Reconciled::<Response<Body>>::NotStarted) };
    let layer = FallbackLayer::http(Rung::reconcile("ledger", never_started).into());
    let (layer, broken) = (layer.configure(|all| all.retry.attempts = 5), upstream([reset()]));
    layer.unwrap().layer(broken.clone()).send(post()).await.unwrap_err();
    assert_eq!(broken.calls(), 5);
}
