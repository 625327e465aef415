//! Closures, and services that are not HTTP.

use std::io;

use seawall::{StaleCache, Validity};
use seawall_tests::prelude::*;

async fn down() -> io::Result<u32> {
    Err(io::ErrorKind::ConnectionRefused.into())
}

#[tokio::test(start_paused = true)]
async fn a_closure_is_repeated_only_when_declared_or_classified_safe() {
    let operation = || fail_fast(|_| {}).dependency("db").operation("save");
    assert_eq!(operation().run(down).await.unwrap_err().attempts(), 1);
    assert_eq!(operation().idempotent().run(down).await.unwrap_err().attempts(), 3);
    let unsent = Custom::new().classify_error(|_: &io::Error| Verdict::UNSENT);
    assert_eq!(operation().with(unsent).run(down).await.unwrap_err().attempts(), 3);
}

#[tokio::test(start_paused = true)]
async fn an_error_with_no_io_cause_is_no_fault_of_the_dependency() {
    let wall = wall(|_| {});
    for _ in 0..50 {
        let get = wall
            .dependency("db")
            .operation("get")
            .read_only()
            .fallback(Rung::value("zero", 0).into());
        let error = get.run(|| async { "seven".parse::<u32>() }).await.unwrap_err();
        assert!(error.attempts() == 1 && error.into_cause::<std::num::ParseIntError>().is_ok());
    }
    assert_eq!(wall.dependency("db").status()[0].circuit, CircuitState::Closed);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_inside_a_closure_does_not_prove_that_the_closure_did_nothing() {
    let wall = wall(|_| {});
    wall.dependency("a").quarantine();
    let inner = client(&wall, &upstream([reply(200)]));
    let error =
        wall.dependency("job").operation("run").run(|| inner.send(post())).await.unwrap_err();
    assert_eq!((error.effect(), error.attempts()), (Effect::Unknown, 1));
}

#[tokio::test(start_paused = true)]
async fn values_are_validated_and_kept_under_the_users_own_key() {
    let (wall, cache) = (wall(|_| {}), StaleCache::new(ms(60_000), 1 << 20, |_: &&str, _: &u32| 4));
    let get = async |user: &'static str, value| {
        let protocol = Custom::new()
            .validate(|&value| if value == 0 { Validity::Invalid } else { Validity::Healthy });
        let get = wall.dependency("db").operation("get").read_only().with(protocol);
        let result = get
            .fallback(Rung::cached("last", &cache, move |()| user).into())
            .run(|| async move { io::Result::Ok(value) })
            .await;
        result
            .map(|answer| (answer.value, answer.report.degraded.and_then(|degraded| degraded.age)))
            .map_err(|error| error.kind())
    };
    assert_eq!(get("ann", 7).await, Ok((7, None)));
    assert_eq!(get("ann", 0).await, Ok((7, Some(ms(100)))));
    assert_eq!(get("bob", 0).await, Err(ErrorKind::Invalid));
    wait(60_000).await;
    assert_eq!(get("ann", 0).await, Err(ErrorKind::Invalid));
    get("ann", 8).await.unwrap();
    cache.invalidate(&"ann");
    assert_eq!(get("ann", 0).await, Err(ErrorKind::Invalid));
}

#[tokio::test(start_paused = true)]
async fn errors_do_not_nest_and_show_nothing_secret() {
    let leaky = upstream([fail(|| {
        io::Error::new(io::ErrorKind::ConnectionReset, "password=hunter2").into()
    })]);
    let layers = (
        DeadlineLayer::http(ms(9000)),
        RetryLayer::http(),
        CircuitLayer::http(),
        BulkheadLayer::http(1),
    );
    let request = request("GET", "http://me:hunter2@a.test/hunter2?hunter2")
        .with(Options::new().partition("hunter2").idempotency_key("hunter2"));
    let error = layers.layer(leaky).send(request).await.unwrap_err();
    assert!(std::error::Error::source(&error).unwrap().is::<io::Error>());
    assert!(!format!("{error} {error:?}").contains("hunter2"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn an_error_quotes_only_a_cause_that_can_hold_no_secret_and_says_what_to_do() {
    let shown = async |cause: fn() -> BoxError| {
        let failing = CircuitLayer::http().layer(upstream([fail(cause)]));
        failing.send(get()).await.unwrap_err().to_string()
    };
    let of_system = shown(|| std::io::Error::from_raw_os_error(24).into()).await;
    assert!(of_system.contains("(os error 24)"), "{of_system}");
    let of_peer = shown(|| h2::Error::from(h2::Reason::ENHANCE_YOUR_CALM).into()).await;
    assert!(of_peer.contains("HTTP/2: detected excessive load"), "{of_peer}");
    let of_user = shown(|| std::io::Error::other("hunter2").into()).await;
    assert!(of_user.contains("other error") && !of_user.contains("hunter2"), "{of_user}");

    let late = DeadlineLayer::http(ms(5)).layer(upstream([hang()])).send(get()).await.unwrap_err();
    assert!(late.to_string().contains("`deadline.total` ran out; raise it"), "{late}");
}
