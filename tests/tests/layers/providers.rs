//! What real providers send for a failure that passes.

use seawall::http::Http;
use seawall_tests::prelude::*;

/// When the second attempt of a GET starts, if there is one.
async fn retried_at(wall: &Seawall, first: Reply) -> Option<u64> {
    let upstream = upstream([first, reply(200)]);
    client(wall, &upstream).send(get()).await.unwrap();
    upstream.times().get(1).copied()
}

#[tokio::test(start_paused = true)]
async fn a_passing_server_error_is_retried_if_that_is_safe() {
    for status in [500, 520, 521, 522, 523, 524, 525] {
        assert_eq!(retried_at(&wall(|_| {}), reply(status)).await, Some(100), "{status}");
        let upstream = upstream([reply(status)]);
        client(&wall(|_| {}), &upstream).send(post()).await.unwrap();
        assert_eq!(upstream.calls(), 1);
    }
    for status in [403, 413, 501, 505, 526] {
        assert_eq!(retried_at(&wall(|_| {}), reply(status)).await, None, "{status}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_time_at_which_a_quota_is_renewed_is_a_hint() {
    // This date is 1,700,000,000 as a Unix time.
    let at = |status| reply(status).header("date", "Tue, 14 Nov 2023 22:13:20 GMT");
    let spent = |status| at(status).header("x-ratelimit-remaining", "0");
    let seven_seconds = [
        at(403).header("retry-after", "7"),
        at(413).header("retry-after", "7"),
        spent(403).header("x-ratelimit-reset", "1700000007"),
        spent(429).header("x-ratelimit-reset", "1700000007000"),
        spent(429).header("x-ratelimit-reset", "2023-11-14T22:13:27Z"),
        spent(429).header("x-ratelimit-reset-after", "7.0"),
        at(429).header("x-ratelimit-reset", "7"),
        at(429).header("ratelimit-reset", "1700000007").header("ratelimit-remaining", "0"),
        at(429).header("x-rate-limit-reset", "1700000007").header("x-rate-limit-remaining", "0"),
        at(429).header("ratelimit", r#""day";r=90;t=999, "burst";r=0;t=7"#),
        at(429).header("ratelimit", "limit=10, remaining=0, reset=7"),
        at(429)
            .header("x-ratelimit-remaining-requests", "0")
            .header("x-ratelimit-reset-requests", "6s1000ms")
            .header("x-ratelimit-remaining-tokens", "5")
            .header("x-ratelimit-reset-tokens", "6m0s"),
        spent(429).header("x-ratelimit-reset", "25").header("retry-after", "7"),
    ];
    for (index, reply) in seven_seconds.into_iter().enumerate() {
        let at = retried_at(&wall(|_| {}), reply).await;
        assert!(at.is_some_and(|at| (7000..=8400).contains(&at)), "{index}: {at:?}");
    }

    let unspent =
        |status| at(status).header("x-ratelimit-remaining", "4").header("x-ratelimit-reset", "9");
    assert_eq!(retried_at(&wall(|_| {}), unspent(403)).await, None);
    assert_eq!(retried_at(&wall(|_| {}), unspent(429)).await, Some(100));
    assert_eq!(
        retried_at(&wall(|_| {}), spent(503).header("x-ratelimit-reset", "9")).await,
        Some(100)
    );
    for huge in ["9".repeat(400), "99999999999years".into(), "-1".into()] {
        retried_at(&wall(|_| {}), spent(429).header("x-ratelimit-reset", huge)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_grpc_retry_info_detail_is_a_hint() {
    // A `google.rpc.Status` whose one detail is a `RetryInfo` of seven seconds.
    const DETAILS: &str = "CAgaMAoodHlwZS5nb29nbGVhcGlzLmNvbS9nb29nbGUucnBjLlJldHJ5SW5mbxIECgIIBw";
    for (code, details, expected) in
        [("8", DETAILS, Some(7)), ("14", DETAILS, Some(7)), ("8", "!!", None), ("3", DETAILS, None)]
    {
        let status =
            reply(200).header("grpc-status", code).header("grpc-status-details-bin", details);
        let upstream = upstream([status, reply(200)]);
        let call = post().and("content-type", "application/grpc").with(Options::new().read_only());
        client(&wall(|_| {}), &upstream).send(call).await.unwrap();
        let waited =
            upstream.times().get(1).map(|&at| if at <= 8400 { (at / 1000).min(7) } else { 0 });
        assert_eq!(waited, expected, "{code} {details}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_policy_adds_and_removes_statuses() {
    let wall =
        wall(|all| (all.retry.statuses, all.retry.never_statuses) = ([423].into(), [500].into()));
    assert_eq!(retried_at(&wall, reply(423)).await, Some(100));
    assert!(retried_at(&wall, reply(423).header("retry-after", "2")).await >= Some(2000));
    assert_eq!(retried_at(&wall, reply(500)).await, None);
    let locked = upstream([reply(423)]);
    client(&wall, &locked).send(post()).await.unwrap();
    assert_eq!(locked.calls(), 1);

    for (added, removed) in [(200, 500), (500, 500)] {
        let policy = Policy::new().defaults(move |all| {
            (all.retry.statuses, all.retry.never_statuses) = ([added].into(), [removed].into());
        });
        assert_eq!(Seawall::new(policy).unwrap_err().field(), "defaults.retry.statuses");
    }
}

#[tokio::test(start_paused = true)]
async fn a_classifier_reads_an_errors_body_and_the_caller_still_gets_it_whole() {
    let protocol = Http::new().classify_body(|_, _, body, usual| {
        assert!(body.len() <= 64 * 1024);
        if body.starts_with(b"insufficient_quota") { Verdict::REFUSED } else { usual }
    });
    for padding in [0, 200_000] {
        let parts = move || ["insufficient".to_owned(), "_quota".to_owned(), " ".repeat(padding)];
        let upstream =
            upstream([reply(429).text("slow down"), reply(429).body(move || chunks(parts()))]);
        let client = wall(|_| {}).dependency("a").stack(protocol.clone()).layer(upstream.clone());
        assert_eq!(text(client.send(post()).await.unwrap()).await, parts().concat());
        assert_eq!(upstream.calls(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_whose_body_stalls_is_still_that_error() {
    let protocol = Http::new().classify_body(|_, _, _, usual| usual);
    let upstream = upstream([reply(404).body(|| trickle(99_000))]);
    let response =
        wall(|_| {}).dependency("a").stack(protocol).layer(upstream.clone()).send(get()).await;
    assert_eq!((response.unwrap().status().as_u16(), upstream.now()), (404, 1000));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_that_admits_to_an_unknown_effect_does_not_repeat_a_write() {
    let upstream = upstream([reply(429).header("seawall-effect", "unknown")]);
    let response = client(&wall(|_| {}), &upstream).send(post()).await.unwrap();
    assert_eq!((upstream.calls(), report(&response).effect), (1, Effect::Unknown));
}
