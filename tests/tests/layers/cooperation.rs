//! What nested layers, hedges and carried tasks tell each other.

use std::task::{Context, Poll};

use seawall::settings::{Jitter, Rate};
use seawall_tests::prelude::*;

fn circuit_of(dependency: &seawall::Dependency) -> CircuitState {
    dependency.status()[0].circuit
}

fn hedging(more: impl Fn(&mut Settings) + Send + Sync + 'static) -> Seawall {
    wall(move |all| {
        (all.hedge.enabled, all.hedge.delay) = (true, Some(ms(50)));
        more(all);
    })
}

#[tokio::test(start_paused = true)]
async fn time_in_an_inner_layers_queue_is_not_held_against_the_dependency() {
    let (circuit, bulkhead) =
        (CircuitLayer::http().consecutive_failures(1), BulkheadLayer::http(1));
    let upstream = upstream([hang()]);
    let _occupant = bulkhead.layer(upstream.clone()).call(get());
    let client = (DeadlineLayer::http(ms(1000)), circuit.clone(), bulkhead).layer(upstream.clone());
    client.send(get()).await.unwrap_err();
    assert_eq!(circuit_of(circuit.dependency()), CircuitState::Closed);
}

#[tokio::test(start_paused = true)]
async fn an_inner_layer_says_what_became_of_the_request_when_an_outer_deadline_passes() {
    let (bulkhead, upstream) = (BulkheadLayer::http(1), upstream([hang()]));
    let _occupant = bulkhead.layer(upstream.clone()).call(get());
    let client = (DeadlineLayer::http(ms(1000)), bulkhead).layer(upstream);
    let error = client.send(post()).await.unwrap_err();
    assert_eq!((error.effect(), error.attempts()), (Effect::NotApplied, 0));
}

#[tokio::test(start_paused = true)]
async fn another_timer_on_the_same_deadline_is_reported_as_ours() {
    let wall = wall(|all| all.deadline.total = ms(1000).into());
    let result = client(&wall, &upstream([reply(504).after(1000)])).send(get()).await;
    assert_eq!(kind(result), Some(ErrorKind::Timeout(TimeLimit::Total)));
}

#[tokio::test(start_paused = true)]
async fn a_dependency_that_gives_up_is_blamed_only_if_it_was_not_hurried() {
    for (allowed, after, expected) in [
        ("100m", 90, CircuitState::Closed),
        ("100m", 10, CircuitState::Open),
        ("1S", 900, CircuitState::Open),
    ] {
        let wall = wall(|all| {
            (all.deadline.total, all.retry.attempts) = (ms(1000).into(), 1);
            all.circuit.consecutive_failures = Some(1);
        });
        let upstream = upstream([reply(504).after(after)]);
        client(&wall, &upstream).send(get().and("grpc-timeout", allowed)).await.unwrap();
        assert_eq!(circuit_of(&wall.dependency("a")), expected, "{allowed} {after}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_header_that_an_outer_layer_wrote_is_not_taken_for_a_callers_deadline() {
    // The header is rounded down, so it is a little earlier than the deadline that it came from.
    let outer = DeadlineLayer::http(Duration::from_nanos(1_000_000_999));
    let client = (outer, DeadlineLayer::http(ms(9000))).layer(upstream([hang()]));
    assert_eq!(kind(client.send(get()).await), Some(ErrorKind::Timeout(TimeLimit::Total)));
}

#[tokio::test(start_paused = true)]
async fn a_winning_hedges_body_has_the_hedges_own_timeout() {
    let wall = hedging(|all| all.deadline.attempt = ms(200).into());
    let upstream = upstream([hang(), reply(200).body(|| trickle(7))]);
    let response = client(&wall, &upstream).send(get()).await.unwrap();
    let cut = kind(response.into_body().collect().await);
    assert_eq!((cut, upstream.now()), (Some(ErrorKind::Timeout(TimeLimit::Attempt)), 250));
}

#[tokio::test(start_paused = true)]
async fn a_hedge_that_is_told_not_to_retry_stops_the_call() {
    let upstream = upstream([reply(503).after(100), reply(503).header("x-should-retry", "false")]);
    let response = client(&hedging(|_| {}), &upstream).send(get()).await.unwrap();
    assert_eq!((upstream.calls(), report(&response).stop), (2, Some(Stop::Spent)));
}

#[tokio::test(start_paused = true)]
async fn a_service_whose_readiness_failed_for_a_hedge_is_not_asked_again() {
    #[derive(Clone)]
    struct ReadyOnce(Arc<Mutex<u32>>, Upstream);
    impl Service<Request<Body>> for ReadyOnce {
        type Response = Response<Body>;
        type Error = BoxError;
        type Future = <Upstream as Service<Request<Body>>>::Future;

        fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
            *self.0.lock() += 1;
            if *self.0.lock() == 1 {
                self.1.poll_ready(cx)
            } else {
                Poll::Ready(Err("gone".into()))
            }
        }

        fn call(&mut self, request: Request<Body>) -> Self::Future {
            self.1.call(request)
        }
    }
    let inner = ReadyOnce(Arc::default(), upstream([reply(503).after(100)]));
    let _ = hedging(|_| {}).dependency("a").http().layer(inner.clone()).send(get()).await;
    assert_eq!(*inner.0.lock(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_hedge_does_not_wait_for_its_turn() {
    let wall = hedging(|all| all.pace.rate = Some(Rate::per_second(10)));
    let upstream = upstream([reply(200).after(300)]);
    client(&wall, &upstream).send(get()).await.unwrap();
    assert_eq!(upstream.times(), [0]);
}

#[tokio::test(start_paused = true)]
async fn spent_retries_are_known_outside_a_carried_deadline() {
    let (wall, upstream) = (wall(|all| all.retry.attempts = 3), upstream([reset()]));
    let work = || seawall::deadline::carry(async { client(&wall, &upstream).send(get()).await });
    let handler =
        || work().map(|_| Err::<(), _>(std::io::Error::from(std::io::ErrorKind::TimedOut)));
    let error =
        wall.dependency("outer").operation("x").idempotent().run(handler).await.unwrap_err();
    assert_eq!((error.stop(), upstream.calls()), (Some(Stop::Spent), 3));
}

#[tokio::test(start_paused = true)]
async fn dependencies_never_get_each_others_state_from_a_threads_cache() {
    let (wall, upstream) = (Seawall::default(), upstream([reply(200)]));
    wall.dependency("closed").quarantine();
    for index in 0..100 {
        wall.dependency("closed").http().layer(upstream.clone()).send(get()).await.unwrap_err();
        wall.dependency(&index.to_string())
            .http()
            .layer(upstream.clone())
            .send(get())
            .await
            .unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_waits_in_a_queue_is_not_blamed_for_its_first_attempts_time() {
    let wall = wall(|all| {
        (all.deadline.total, all.bulkhead.limit) = (ms(1000).into(), Some(1.into()));
        all.circuit.consecutive_failures = Some(1);
    });
    let client = client(&wall, &upstream([reply(408).after(1), hang()]));
    let occupant = client.send(get().with(Options::new().timeout(ms(9000))));
    let _occupant = tokio::spawn(wait(50).then(|()| occupant));
    client.send(get()).await.unwrap();
    assert_eq!(circuit_of(&wall.dependency("a")), CircuitState::Closed);
}

#[tokio::test(start_paused = true)]
async fn each_spelling_of_an_origin_has_the_same_state() {
    let (wall, upstream) = (Seawall::default(), upstream([reply(200)]));
    for url in
        ["a.test", "A.test", "a.test:80", "a.test:080", "me:pw@a.test", "a.test:", "a.test:81"]
    {
        client(&wall, &upstream).send(request("GET", &format!("http://{url}/"))).await.unwrap();
    }
    let origins = wall.dependency("a").status().into_iter().filter_map(|key| key.origin);
    assert!(origins.eq(["http://a.test:80", "http://a.test:81"]));
}

#[tokio::test(start_paused = true)]
async fn a_backoff_and_classifiers_of_the_users_own_are_followed() {
    let mut backoff = Backoff::custom(|retry| ms(250) * retry);
    (backoff.max, backoff.jitter) = (ms(600), Jitter::None);
    let mark = |wanted: u16| {
        move |status: http::StatusCode, _: &http::HeaderMap, usual| {
            if status == wanted { Verdict::TRANSIENT } else { usual }
        }
    };
    let protocol = seawall::http::Http::new().classify(mark(418)).classify(mark(422));
    let upstream = upstream([reply(418), reply(422), reply(418), reply(200)]);
    let retry = RetryLayer::new(protocol).attempts(4).backoff(backoff);
    retry.layer(upstream.clone()).send(get()).await.unwrap();
    assert_eq!(upstream.times(), [0, 250, 750, 1350]);
}
