//! What is retried, and why retrying stops.

use std::io;

use seawall::http::Http;
use seawall_tests::prelude::*;

async fn calls(request: Request<Body>, failure: Reply) -> usize {
    let upstream = upstream([failure]);
    let _ = client(&fail_fast(|all| all.deadline.attempt = ms(500).into()), &upstream)
        .send(request)
        .await;
    upstream.calls()
}

#[tokio::test(start_paused = true)]
async fn each_status_is_retried_only_when_that_is_safe_and_may_help() {
    let table = [
        (&[200, 301, 400, 401, 404, 409, 501, 505][..], 1, 1),
        (&[408, 500, 502, 503, 504, 529], 3, 1),
        (&[421, 425, 429], 3, 3),
    ];
    for (statuses, reads, writes) in table {
        for &status in statuses {
            assert_eq!(
                (calls(get(), reply(status)).await, calls(post(), reply(status)).await),
                (reads, writes),
                "{status}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_may_have_been_applied_is_never_repeated() {
    for failure in
        [reply(500), reply(503), hang(), reset(), reply(503).header("x-should-retry", "true")]
    {
        assert_eq!(calls(post(), failure.clone()).await, 1);
        assert_eq!(calls(request("PATCH", URL), failure.clone()).await, 1);
        assert_eq!(calls(post().and("idempotency-key", "merely-forwarded"), failure).await, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_is_repeated_once_that_is_known_to_be_safe() {
    assert_eq!(calls(post(), unsent()).await, 3);
    assert_eq!(calls(request("PUT", URL), reset()).await, 3);
    for options in
        [Options::new().idempotent(), Options::new().read_only(), Options::new().idempotency_key(7)]
    {
        assert_eq!(calls(post().with(options), hang()).await, 3);
    }
}

#[tokio::test(start_paused = true)]
async fn the_server_can_invite_or_forbid_a_retry() {
    assert_eq!(calls(get(), reply(500).header("x-should-retry", "true")).await, 3);
    assert_eq!(calls(get(), reply(503).header("x-should-retry", "false")).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_reset_is_found_however_it_is_wrapped() {
    fn reset() -> io::Error {
        io::ErrorKind::ConnectionReset.into()
    }
    for failure in [
        fail(|| io::Error::other(io::Error::other(reset())).into()),
        fail(|| tonic::Status::from_error(reset().into()).into()),
    ] {
        let upstream = upstream([failure]);
        let error = client(&fail_fast(|_| {}), &upstream).send(get()).await.unwrap_err();
        assert_eq!((upstream.calls(), error.effect()), (3, Effect::Unknown));
        assert!(error.cause::<io::Error>().is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn giving_up_returns_the_last_response_or_error_at_once() {
    let upstream = upstream(["a", "b", "c"].map(|text| reply(503).text(text)));
    let client = client(&fail_fast(|_| {}), &upstream);
    let response = client.send(get()).await.unwrap();
    assert_eq!((upstream.times(), upstream.now()), (vec![0, 100, 200], 200));
    assert_eq!(text(response).await, "c");

    upstream.switch_to([reset()]);
    let error = client.send(get()).await.unwrap_err();
    assert_eq!(
        (error.attempts(), error.stop(), error.dependency()),
        (3, Some(Stop::Attempts), Some("a"))
    );
    assert_eq!(error.into_cause::<io::Error>().unwrap().kind(), io::ErrorKind::ConnectionReset);
}

#[tokio::test(start_paused = true)]
async fn each_reason_to_stop_is_on_the_result_and_in_one_event() {
    let long = || request("PUT", URL).carrying(chunks([vec![0; 1 << 20], vec![0]]));
    let cases: [(fn(&mut Settings), _, _, _); 8] = [
        (|_| {}, get(), reply(503), Stop::Attempts),
        (
            |all| all.retry.budget = seawall::settings::BudgetSettings::new(0, 0.1, 1).into(),
            get(),
            reply(503),
            Stop::Budget,
        ),
        (|all| all.deadline.total = ms(50).into(), get(), reply(503), Stop::Deadline),
        (|_| {}, get(), reply(503).header("retry-after", "61"), Stop::HintTooLong),
        (|_| {}, post(), reply(503), Stop::NotRepeatable),
        (|_| {}, long(), reply(503), Stop::NotReplayable),
        (|all| all.circuit.consecutive_failures = Some(1), get(), reply(503), Stop::CircuitOpen),
        (|_| {}, get(), reply(505), Stop::NotTransient),
    ];
    for (change, request, failure, stop) in cases {
        let wall = fail_fast(change);
        let events = Events::of(&wall);
        let response = client(&wall, &upstream([failure])).send(request).await.unwrap();
        assert_eq!(report(&response).stop, Some(stop));
        let gave_up = events.named("GaveUp");
        assert!(
            gave_up.len() == 1 && gave_up[0].contains(&format!("stop: {stop:?}")),
            "{gave_up:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_recovers_reports_its_attempts() {
    let wall = wall(|_| {});
    let events = Events::of(&wall);
    let response =
        client(&wall, &upstream([reply(503), reply(503), reply(200)])).send(get()).await.unwrap();
    assert_eq!((report(&response).attempts, report(&response).stop), (3, None));
    assert_eq!((events.named("Retry").len(), events.named("GaveUp").len()), (2, 0));
}

#[tokio::test(start_paused = true)]
async fn the_budget_runs_out_refills_and_is_kept_for_each_origin() {
    let upstream = upstream([reply(503)]);
    let client = RetryLayer::http().window(Duration::ZERO).layer(upstream.clone());
    join_all((0..100).map(|_| client.send(get()))).await;
    assert_eq!(upstream.calls(), 110);

    let attempts = async |url| report(&client.send(request("GET", url)).await.unwrap()).attempts;
    assert_eq!((attempts(URL).await, attempts("http://b.test/").await), (1, 3));
    upstream.switch_to([reply(200)]);
    join_all((0..50).map(|_| client.send(get()))).await;
    upstream.switch_to([reply(503)]);
    assert_eq!(attempts(URL).await, 3);
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_succeeds_or_was_invited_costs_nothing() {
    let wall = fail_fast(|_| {});
    let upstream = upstream([reply(503), reply(200), reply(429).header("retry-after", "1")]);
    for _ in 0..2 {
        client(&wall, &upstream).send(get()).await.unwrap();
    }
    assert_eq!((upstream.calls(), wall.dependency("a").status()[0].retry_tokens), (5, 10.13));
}

#[tokio::test(start_paused = true)]
async fn clones_do_not_share_their_jitter() {
    let upstream = Upstream::by(|seen| reply(if seen.at == 0 { 503 } else { 200 }));
    let retry = RetryLayer::http().configure(|all| {
        (all.retry.backoff.base, all.retry.backoff.max, all.retry.budget) =
            (ms(10_000), ms(10_000), Limit::Unlimited)
    });
    let client = retry.unwrap().layer(upstream.clone());
    join_all((0..500).map(|_| client.send(get()))).await;
    let waits: std::collections::BTreeSet<_> =
        upstream.times().into_iter().filter(|&at| at > 0).collect();
    assert!(
        waits.len() > 450
            && waits.last() <= Some(&10_000)
            && waits.last().unwrap() - waits.first().unwrap() > 4_000
    );
}

#[tokio::test(start_paused = true)]
async fn nested_retries_do_not_multiply() {
    let (upstream, wall) = (upstream([reset()]), fail_fast(|_| {}));
    let inner = client(&wall, &upstream);
    RetryLayer::http().layer(inner.clone()).send(get()).await.unwrap_err();
    assert_eq!(upstream.calls(), 3);
    wall.dependency("outer")
        .operation("all")
        .idempotent()
        .run(|| inner.send(get()))
        .await
        .unwrap_err();
    assert_eq!(upstream.calls(), 6);
}

#[tokio::test(start_paused = true)]
async fn one_key_serves_every_attempt_of_one_call() {
    let upstream = upstream([hang(), reply(409).header("retry-after", "1"), reply(201)]);
    let client = client(
        &wall(|all| (all.idempotency_keys, all.deadline.attempt) = (true, ms(500).into())),
        &upstream,
    );
    assert_eq!(client.send(post()).await.unwrap().status(), 201);
    for request in [post(), post().with(Options::new().idempotency_key("mine")), get()] {
        client.send(request).await.unwrap();
    }
    let seen = upstream.seen();
    let keys: Vec<_> = seen.iter().map(|seen| seen.header("idempotency-key")).collect();
    assert!(
        keys[0].is_some()
            && keys[0] == keys[1]
            && keys[1] == keys[2]
            && keys[3].is_some()
            && keys[3] != keys[0]
    );
    assert_eq!(keys[4..], [Some("mine"), None]);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_would_break_the_header_is_refused_unsent() {
    let upstream = upstream([reply(200)]);
    let result = client(&wall(|_| {}), &upstream)
        .send(post().with(Options::new().idempotency_key("a\r\nb: c")))
        .await;
    assert_eq!((kind(result), upstream.calls()), (Some(ErrorKind::Misconfigured), 0));
}

#[tokio::test(start_paused = true)]
async fn a_classifier_can_replace_the_verdict() {
    let upstream = upstream([reply(403).header("retry-after", "2"), reply(200)]);
    let protocol = Http::new()
        .classify(|status, _, usual| if status == 403 { Verdict::THROTTLED } else { usual });
    assert_eq!(
        wall(|_| {})
            .dependency("a")
            .stack(protocol)
            .layer(upstream.clone())
            .send(post())
            .await
            .unwrap()
            .status(),
        200
    );
    assert!(upstream.now() >= 2000);
}
