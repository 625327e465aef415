//! gRPC's rules for statuses, pushback and trailers.

use http_body::Frame;
use seawall_tests::prelude::*;

fn rpc() -> Request<Body> {
    request("POST", "/shop.Inventory/Count").and("content-type", "application/grpc")
}

fn status(code: &str) -> Reply {
    reply(200).header("grpc-status", code)
}

#[tokio::test(start_paused = true)]
async fn failures_count_wherever_they_arrive_but_only_those_in_the_head_are_retried() {
    let late = |data: usize| {
        reply(200).body(move || {
            frames(
                (0..data)
                    .map(|_| Ok(Frame::data("m".into())))
                    .chain([trailers("grpc-status", "14")]),
            )
        })
    };
    for (failure, calls) in [(status("14"), 2), (late(0), 1), (late(1), 1)] {
        let (wall, upstream) =
            (wall(move |all| all.circuit.consecutive_failures = Some(calls)), upstream([failure]));
        text(client(&wall, &upstream).send(rpc().with(Options::new().idempotent())).await.unwrap())
            .await;
        let key = &wall.dependency("a").status()[0];
        assert_eq!(
            (upstream.calls() as u32, key.circuit, key.operation.as_deref()),
            (calls, CircuitState::Open, Some("shop.Inventory/Count"))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_method_is_retried_only_if_declared_and_says_how_often_it_has_been() {
    let upstream = upstream([status("14")]);
    let wall = Seawall::new(Policy::new().operation("b", "shop.Inventory/Count", |count| {
        (count.idempotent, count.retry.attempts) = (true, 3)
    }))
    .unwrap();
    client(&wall, &upstream).send(rpc()).await.unwrap();
    wall.dependency("b").http().layer(upstream.clone()).send(rpc()).await.unwrap();
    assert!(upstream.seen().iter().map(|seen| seen.header("grpc-previous-rpc-attempts")).eq([
        None,
        None,
        Some("1"),
        Some("2")
    ]));
}

#[tokio::test(start_paused = true)]
async fn pushback_delays_or_forbids_a_retry() {
    for (code, pushback, is_retried) in [
        ("14", "250", true),
        ("8", "250", true),
        ("10", "250", true),
        ("14", "-1", false),
        ("14", "abc", false),
        ("3", "250", false),
    ] {
        let upstream =
            upstream([status(code).header("grpc-retry-pushback-ms", pushback), status("0")]);
        client(&wall(|_| {}), &upstream)
            .send(rpc().with(Options::new().idempotent()))
            .await
            .unwrap();
        assert_eq!(
            upstream.times().get(1).map(|at| (250..=301).contains(at)),
            is_retried.then_some(true),
            "{code} {pushback}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_ends_a_late_stream_with_a_status() {
    let server = Seawall::default().server().layer(upstream([reply(200).body(|| trickle(100))]));
    let body = server.send(rpc().and("grpc-timeout", "1S")).await.unwrap().into_body();
    assert_eq!(body.collect().await.unwrap().trailers().unwrap()["grpc-status"], "4");
}
