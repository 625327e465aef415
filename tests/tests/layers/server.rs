//! How a server reads deadlines, and how it refuses.

use seawall::http::Inbound;
use seawall_tests::prelude::*;

fn server(change: fn(&mut Settings)) -> Seawall {
    Seawall::new(Policy::new().server(change)).unwrap()
}

async fn problem(response: Response<Body>) -> (u16, String) {
    assert_eq!(response.headers()["content-type"], "application/problem+json");
    let status = response.status().as_u16();
    let json: serde_json::Value = serde_json::from_str(&text(response).await).unwrap();
    assert_eq!(json["status"], status);
    (status, json["effect"].as_str().unwrap().to_owned())
}

#[tokio::test(start_paused = true)]
async fn a_header_can_only_shorten_the_deadline() {
    let huge = "9".repeat(500);
    let cases = [
        ("grpc-timeout", "250m", 250),
        ("connect-timeout-ms", "300", 300),
        ("x-envoy-expected-rq-timeout-ms", "350", 350),
        ("x-envoy-expected-rq-timeout-ms", "0", 30_000),
        ("grpc-timeout", "99999999H", 30_000),
        ("grpc-timeout", "123456789m", 30_000),
        ("grpc-timeout", "-1S", 30_000),
        ("connect-timeout-ms", &huge, 30_000),
    ];
    for (name, value, millis) in cases {
        let handler = upstream([hang()]);
        let response = server(|_| {})
            .server()
            .layer(handler.clone())
            .send(get().and(name, value))
            .await
            .unwrap();
        assert_eq!(
            (problem(response).await, handler.now()),
            ((504, "unknown".into()), millis),
            "{name}: {value}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn shedding_says_when_to_return_and_spares_health_checks() {
    let wall =
        server(|server| (server.bulkhead.limit, server.bulkhead.queue) = (Some(1.into()), 0));
    let mut service = wall.server().layer(upstream([reply(200).after(10)]));
    let _busy = service.call(get());
    let shed = service.send(post()).await.unwrap();
    assert!(shed.headers()["retry-after"] == "1" && !shed.headers().contains_key("x-should-retry"));
    assert_eq!(problem(shed).await, (503, "not-applied".into()));
    for path in ["/livez", "/readyz", "/grpc.health.v1.Health/Check"] {
        assert_eq!(service.send(request("GET", path)).await.unwrap().status(), 200);
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_fails_after_spent_retries_tells_its_caller_not_to_retry() {
    for (failure, mark) in [(reset(), true), (reply(505), false)] {
        let outbound = client(&wall(|_| {}), &upstream([failure]));
        let handler = service_fn(move |_| {
            outbound.send(get()).map(|_| Response::builder().status(503).body(Body::empty()))
        });
        let response = server(|_| {}).server().layer(handler).send(get()).await.unwrap();
        assert_eq!(
            response.headers().get("x-should-retry").is_some_and(|value| value == "false"),
            mark
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_handlers_error_becomes_a_502_with_no_internals_and_is_not_retried() {
    let handler = upstream([fail(|| "the password is hunter2".into())]);
    let response = server(|_| {}).server().layer(handler.clone()).send(get()).await.unwrap();
    assert!(
        response.status() == 502
            && handler.calls() == 1
            && !text(response).await.contains("hunter2")
    );
}

#[tokio::test(start_paused = true)]
async fn each_layer_has_a_server_form_and_its_answer_can_be_changed() {
    let circuit = CircuitLayer::server().configure(|all| {
        (all.circuit.consecutive_failures, all.circuit.open_for) = (Some(1), Some(ms(2500)))
    });
    let service = circuit.unwrap().layer(upstream([reply(500)]));
    service.send(get()).await.unwrap();
    assert_eq!(service.send(get()).await.unwrap().headers()["retry-after"], "3");

    let fallback =
        FallbackLayer::server(Rung::value("empty", Response::new("[]".to_owned())).into());
    assert!(
        fallback
            .layer(service)
            .send(get())
            .await
            .unwrap()
            .headers()
            .contains_key("seawall-degraded")
    );

    let custom = Inbound::new().render(|error, _| Response::new(error.kind().as_str().into()));
    assert_eq!(
        text(
            DeadlineLayer::new(custom, ms(10)).layer(upstream([hang()])).send(get()).await.unwrap()
        )
        .await,
        "timeout"
    );
}

#[tokio::test(start_paused = true)]
async fn its_own_limit_ends_at_the_head_and_a_callers_covers_the_body() {
    let service = server(|server| server.deadline.total = ms(1000).into())
        .server()
        .layer(upstream([reply(200).body(|| trickle(100))]));
    let read = async |request| {
        tokio::time::timeout(ms(5000), service.send(request).await.unwrap().into_body().collect())
            .await
            .ok()
    };
    assert!(read(get()).await.is_none());
    assert!(read(get().and("grpc-timeout", "2S")).await.unwrap().is_err());
}

#[tokio::test(start_paused = true)]
async fn a_proxied_429_does_not_hide_a_write_that_may_have_been_applied() {
    for (request, first, status) in
        [(post(), reset(), 502), (post(), unsent(), 429), (get(), reset(), 429)]
    {
        let proxy =
            client(&wall(|all| all.idempotency_keys = true), &upstream([first, reply(429)]));
        assert_eq!(
            server(|_| {}).server().layer(proxy).send(request).await.unwrap().status(),
            status
        );
    }
}
