//! The headers and statuses that Seawall writes, and the rarer ones that it reads.

use std::error::Error as _;

use seawall_tests::prelude::*;

fn rpc(path: &str) -> Request<Body> {
    request("POST", path).and("content-type", "application/grpc")
}

fn header<'r>(response: &'r Response<Body>, name: &str) -> Option<&'r str> {
    response.headers().get(name).map(|value| value.to_str().unwrap())
}

/// What a server answers when its handler's own call has used up its retries.
async fn after_spent_retries(request: Request<Body>, answer: Reply) -> Response<Body> {
    let (down, answer) = (client(&wall(|_| {}), &upstream([reset()])), upstream([answer]));
    let handler = service_fn(|request| async {
        down.send(get()).await.unwrap_err();
        answer.send(request).await
    });
    Seawall::default().server().layer(handler).send(request).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_servers_refusal_says_that_nothing_was_applied_and_when_to_return() {
    let mut server = BulkheadLayer::server(1).queue(0).layer(upstream([hang()]));
    let _holder = server.call(get());
    let refusal = server.call(get()).await.unwrap();
    assert_eq!(header(&refusal, "seawall-effect"), Some("not-applied"));

    let refusal = server.call(rpc("/a.B/C")).await.unwrap();
    for (name, value) in [
        ("content-type", "application/grpc"),
        ("seawall-effect", "not-applied"),
        ("grpc-message", "The service is overloaded."),
        ("grpc-retry-pushback-ms", "1000"),
    ] {
        assert_eq!(header(&refusal, name), Some(value));
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_forbids_retries_that_were_spent_unless_its_handler_says_otherwise() {
    let grpc = after_spent_retries(rpc("/a.B/C"), reply(200).header("grpc-status", "14")).await;
    assert_eq!(header(&grpc, "grpc-retry-pushback-ms"), Some("-1"));
    for (request, answer, expected) in [
        (rpc("/a.B/C"), reply(503), Some("false")),
        (get(), reply(503).header("x-should-retry", "true"), Some("true")),
        (get(), reply(429), Some("false")),
        (get(), reply(408), None),
    ] {
        assert_eq!(header(&after_spent_retries(request, answer).await, "x-should-retry"), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_that_a_handler_passes_on_forbids_retries_and_claims_no_effect() {
    let spent = client(&wall(|_| {}), &upstream([unsent()])).send(post()).await.unwrap_err();
    let response = Response::<Body>::from(spent.clone());
    assert_eq!(header(&response, "x-should-retry"), Some("false"));
    assert_eq!(header(&response, "seawall-effect"), Some("unknown"));

    let status = tonic::Status::from(spent);
    assert_eq!(status.metadata().get("grpc-retry-pushback-ms").unwrap(), "-1");
    assert!(status.source().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_404_that_a_handler_passes_on_is_rendered_as_any_other_error() {
    let missing = Error::for_status(404.try_into().unwrap(), &<_>::default(), &<_>::default());
    let handler =
        service_fn(|_| async { std::io::Result::Ok(Response::<Body>::from(missing.clone())) });
    let response = Seawall::default().server().layer(handler).send(rpc("/a.B/C")).await.unwrap();
    assert_eq!(header(&response, "grpc-status"), Some("14"));
}

#[tokio::test(start_paused = true)]
async fn an_error_for_a_status_keeps_what_the_layers_knew() {
    let wall = wall(|all| all.retry.statuses = [423].into());
    let response = client(&wall, &upstream([reply(423)])).send(get()).await.unwrap();
    let error = Error::for_status(response.status(), response.headers(), response.extensions());
    assert_eq!((error.attempts(), error.stop()), (3, Some(Stop::Attempts)));
    assert!(error.verdict().transient && error.verdict().spent);
    assert_eq!(error.verdict().health, seawall::Health::Neutral);
}

#[tokio::test(start_paused = true)]
async fn a_grpc_clients_error_carries_a_status_unless_tonic_knows_better() {
    let status_of = async |failure| {
        let service = DeadlineLayer::http(ms(50)).layer(upstream([failure]));
        let error = service.send(rpc("/a.B/C")).await.unwrap_err();
        let status = error.source()?.downcast_ref::<tonic::Status>()?;
        Some((status.code(), status.source().is_some()))
    };
    assert_eq!(status_of(hang()).await, Some((tonic::Code::DeadlineExceeded, false)));
    assert_eq!(status_of(reset()).await, Some((tonic::Code::Unavailable, true)));
    assert_eq!(status_of(fail(|| "odd".into())).await, None);
}

#[tokio::test(start_paused = true)]
async fn a_server_may_ask_for_a_retry_or_forbid_one_on_any_status() {
    let listed = fail_fast(|all| all.retry.statuses = [423, 505].into());
    for (answer, calls) in [
        (reply(400).header("x-should-retry", "true"), 3),
        (reply(423).header("x-should-retry", "false"), 1),
        (reply(505), 3),
    ] {
        let upstream = upstream([answer]);
        client(&listed, &upstream).send(get()).await.unwrap();
        assert_eq!(upstream.calls(), calls);
    }

    let upstream = upstream([reset(), reply(409).header("x-should-retry", "false"), reply(200)]);
    let keyed = post().with(Options::new().idempotency_key("k"));
    assert_eq!(client(&fail_fast(|_| {}), &upstream).send(keyed).await.unwrap().status(), 409);
}

#[test]
fn overloaded_is_throttling_and_a_grpc_timeout_is_expiry() {
    assert!(seawall::http::verdict(529.try_into().unwrap(), &<_>::default()).throttled);
    let late = get().and("grpc-status", "4");
    assert!(seawall::http::verdict(http::StatusCode::OK, late.headers()).expired);
}

#[tokio::test(start_paused = true)]
async fn a_classifiers_own_hint_wins_over_the_servers() {
    let own = |_, _: &_, usual: Verdict| usual.with_hint(ms(2000));
    let upstream = upstream([reply(503).header("retry-after", "30"), reply(200)]);
    let service = RetryLayer::new(seawall::http::Http::new().classify(own)).layer(upstream.clone());
    service.send(get()).await.unwrap();
    assert!((2000..=2400).contains(&upstream.now()));
}

#[tokio::test(start_paused = true)]
async fn only_a_path_of_two_identifiers_names_a_grpc_method() {
    for path in ["/a.B/", "//C", "/a.B/C-D", "/a-B/C"] {
        let layer = CircuitLayer::http();
        layer
            .layer(upstream([reply(200)]))
            .send(rpc(&format!("http://a.test{path}")))
            .await
            .unwrap();
        assert_eq!(layer.dependency().status()[0].operation, None, "{path}");
    }
}

#[tokio::test(start_paused = true)]
async fn grpc_services_that_name_one_origin_share_its_circuit() {
    let (layer, upstream) = (CircuitLayer::http(), upstream([reply(200)]));
    for service in &[layer.layer(upstream.clone()), layer.layer(upstream)] {
        service.send(rpc("http://a.test/a.B/C")).await.unwrap();
    }
    assert_eq!(layer.dependency().status().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_requests_own_key_is_kept_and_a_blank_one_never_sent() {
    let (wall, upstream) = (wall(|all| all.idempotency_keys = true), upstream([reply(200)]));
    let client = client(&wall, &upstream);
    client.send(post().and("idempotency-key", "mine")).await.unwrap();
    client.send(post().and("idempotency-key", "")).await.unwrap();
    let lengths =
        upstream.seen().into_iter().map(|seen| seen.head.headers["idempotency-key"].len());
    assert_eq!(lengths.collect::<Vec<_>>(), [4, 34]);
    for key in ["  ", "a\tb"] {
        let result = client.send(post().with(Options::new().idempotency_key(key))).await;
        assert_eq!(kind(result), Some(ErrorKind::Misconfigured));
    }
}

#[tokio::test(start_paused = true)]
async fn a_fixed_deadline_is_not_sent_as_renewable_or_indexed() {
    let upstream = upstream([reply(200)]);
    let request = get().and("seawall-deadline", "renewable");
    DeadlineLayer::http(ms(100)).layer(upstream.clone()).send(request).await.unwrap();
    let seen = &upstream.seen()[0];
    assert_eq!(seen.header("seawall-deadline"), None);
    assert!(seen.head.headers["grpc-timeout"].is_sensitive());
}

#[tokio::test(start_paused = true)]
async fn an_http_upload_is_told_its_renewable_deadline() {
    let upstream = upstream([reply(200)]);
    client(&wall(|_| {}), &upstream).send(post().carrying(chunks(["a", "b"]))).await.unwrap();
    assert_eq!(upstream.seen()[0].header("seawall-deadline"), Some("renewable"));
}

#[tokio::test(start_paused = true)]
async fn a_grpc_server_times_out_just_before_tonics_own_timer_would() {
    let hung = upstream([hang()]);
    let server = Seawall::default().server().layer(hung.clone());
    server.send(rpc("/a.B/C").and("grpc-timeout", "100m")).await.unwrap();
    assert_eq!(hung.now(), 98);
}

#[tokio::test(start_paused = true)]
async fn a_grpc_timeout_that_is_being_forwarded_is_kept() {
    let hung = upstream([hang()]);
    let request = rpc("/a.B/C").and("grpc-timeout", "70m");
    client(&wall(|_| {}), &hung).send(request).await.unwrap_err();
    assert_eq!(hung.now(), 70);
}

#[tokio::test(start_paused = true)]
async fn a_failure_in_the_trailers_of_a_buffered_grpc_response_is_retried() {
    let late = upstream([reply(200).body(|| frames([trailers("grpc-status", "14")]))]);
    let request = rpc("/a.B/C").with(Options::new().read_only());
    client(&fail_fast(|all| all.buffer_response = Some(99)), &late).send(request).await.unwrap();
    assert_eq!(late.calls(), 3);
}

/// One gRPC message of one byte.
const MESSAGE: &str = "\0\0\0\0\x01m";

/// hyper's error for a connection that closed after a request's head had been written.
async fn closed_early() -> hyper::Error {
    let (near, mut far) = tokio::io::duplex(4096);
    let handshake = hyper::client::conn::http1::handshake(hyper_util::rt::TokioIo::new(near));
    let (mut sender, connection) = handshake.await.unwrap();
    tokio::spawn(connection);
    tokio::spawn(async move { tokio::io::AsyncReadExt::read_u8(&mut far).await });
    sender.send_request(get()).await.unwrap_err()
}

#[tokio::test(start_paused = true)]
async fn only_a_unary_grpc_call_whose_message_was_never_read_is_sent_again() {
    let with_trailers = frames([Ok(http_body::Frame::data(MESSAGE.into())), trailers("a", "b")]);
    for (request, is_resent) in [
        (rpc("/a.B/C").carrying(chunks([MESSAGE])), true),
        (rpc("/a.B/C").carrying(chunks([MESSAGE.repeat(2)])), false),
        (rpc("/a.B/C").carrying(chunks([&MESSAGE[..2], &MESSAGE[2..]])), false),
        (rpc("/a.B/C").carrying(with_trailers), false),
        (post().carrying(MESSAGE), false),
    ] {
        let (is_first, healthy) = (Mutex::new(true), upstream([reply(200)]));
        let inner = service_fn(|request| async {
            if std::mem::take(&mut *is_first.lock()) {
                return Err(closed_early().await.into());
            }
            healthy.send(request).await
        });
        let result = RetryLayer::http().layer(inner).send(request).await;
        assert_eq!((result.is_ok(), healthy.calls()), (is_resent, is_resent.into()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_states_its_length_unless_it_is_grpc() {
    for (request, length) in [(post(), Some(6)), (rpc("/a.B/C"), None)] {
        let inner = service_fn(|request: Request<Body>| async move {
            assert_eq!(http_body::Body::size_hint(request.body()).exact(), length);
            std::io::Result::Ok(Response::new(Body::empty()))
        });
        RetryLayer::http().layer(inner).send(request.carrying(MESSAGE)).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_to_connect_proves_nothing_once_a_connection_has_read_the_body() {
    use hyper_util::rt::{TokioExecutor, TokioIo};
    let refused = std::io::ErrorKind::ConnectionRefused;
    let connector = service_fn(move |_| {
        std::future::ready(Err::<TokioIo<tokio::net::TcpStream>, _>(std::io::Error::from(refused)))
    });
    let next_hop =
        hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build(connector);
    for (is_read, effect) in [(false, Effect::NotApplied), (true, Effect::Unknown)] {
        let inner = service_fn(|request: Request<Body>| async {
            if is_read {
                tokio::spawn(request.into_body().collect()).await.unwrap().unwrap();
            }
            next_hop.request(get()).await
        });
        let error = RetryLayer::http().layer(inner).send(post().carrying("x")).await.unwrap_err();
        assert_eq!(error.effect(), effect);
    }
}
