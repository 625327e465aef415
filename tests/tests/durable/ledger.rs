//! `IdempotencyLayer`, and the ledger in front of a message handler.

use axum::{Router, routing};
use seawall_durable::ledger::{
    Idempotency, KeyState, LedgerSettings, OnceError, Refusal, Settlement,
};
use seawall_durable::{IdempotencyLayer, Ledger, Receipt};
use seawall_tests::echo::{EchoClient, EchoServer, Mirror, text as message};
use seawall_tests::prelude::*;

use crate::{Fresh, eventually};

crate::on_each_store!(
    a_repeat_gets_the_recorded_response,
    a_key_belongs_to_one_caller_and_one_request,
    bad_keyed_requests_are_refused_unrun,
    a_handler_finishes_and_is_recorded_after_its_caller_has_left,
    only_the_handler_can_say_that_it_was_not_applied,
    limits_refuse_and_never_let_a_key_run_twice,
    with_the_store_down_only_keyed_writes_are_refused,
    a_unary_grpc_call_runs_once,
    a_message_is_handled_once,
    a_nested_route_is_told_apart_by_its_whole_path,
    a_fingerprint_can_be_extended_or_replaced,
    a_form_with_a_new_boundary_is_the_same_request,
    a_refusal_leaves_the_key_free,
    a_refusal_after_a_lost_attempt_does_not,
    a_failure_that_may_pass_is_never_a_result,
    a_refusal_says_only_what_is_known_of_the_key,
    a_repeat_of_a_running_key_waits_for_its_result,
    a_handler_holds_the_shutdown_after_its_caller_has_left,
);

pub fn once(ledger: &Ledger) -> IdempotencyLayer {
    IdempotencyLayer::new(ledger.clone(), |request| {
        Some(request.headers.get("user")?.to_str().ok()?.to_owned())
    })
}

pub fn serve(
    fresh: &Fresh,
    handler: &Upstream,
    change: fn(&mut LedgerSettings),
) -> (Ledger, Idempotency<Upstream>) {
    let ledger = Ledger::new(fresh.store.clone()).configure(change).unwrap();
    (ledger.clone(), once(&ledger).layer(handler.clone()))
}

pub fn keyed(key: &str) -> Request<Body> {
    post().and("user", "ann").and("idempotency-key", key)
}

pub async fn status(service: &Idempotency<Upstream>, request: Request<Body>) -> u16 {
    service.send(request).await.unwrap().status().as_u16()
}

async fn a_repeat_gets_the_recorded_response(fresh: &Fresh) {
    let handler = upstream([
        reply(201).header("location", "/7").header("set-cookie", "s=hunter2").text("made"),
        reply(402),
    ]);
    let (ledger, service) = serve(fresh, &handler, |_| {});
    let first = service.send(keyed(r#"a"b"#)).await.unwrap();
    assert!(
        first.headers().contains_key("set-cookie")
            && !first.headers().contains_key("idempotent-replayed")
    );
    let again = service.send(keyed(r#""a\"b""#)).await.unwrap();
    assert!(
        again.status() == 201
            && again.headers()["location"] == "/7"
            && again.headers()["idempotent-replayed"] == "true"
    );
    assert_eq!([text(first).await, text(again).await], ["made"; 2]);
    let stored =
        ledger.record(&Ledger::id("ann", r#"a"b"#)).await.unwrap().unwrap().result.unwrap();
    assert!(!String::from_utf8_lossy(&stored).contains("hunter2"));

    assert_eq!(
        ([status(&service, keyed("2")).await, status(&service, keyed("2")).await], handler.calls()),
        ([402; 2], 2)
    );
}

async fn a_key_belongs_to_one_caller_and_one_request(fresh: &Fresh) {
    let handler = upstream([reply(200)]);
    let (_, service) = serve(fresh, &handler, |_| {});
    assert_eq!(status(&service, keyed("k")).await, 200);
    let other = |method, url| request(method, url).and("user", "ann").and("idempotency-key", "k");
    for changed in [
        keyed("k").carrying("more"),
        other("PUT", URL),
        other("POST", "http://a.test/y"),
        other("POST", "http://a.test/x?q"),
    ] {
        assert_eq!(status(&service, changed).await, 422);
    }
    status(&service, post().and("user", "bob").and("idempotency-key", "k")).await;
    assert_eq!(handler.calls(), 2);
}

async fn bad_keyed_requests_are_refused_unrun(fresh: &Fresh) {
    let handler = upstream([reply(200)]);
    let (ledger, service) = serve(fresh, &handler, |_| {});
    let keys = ["", "\"\"", "\"open", "caf\u{e9}", &"k".repeat(256)].map(keyed);
    for request in keys.into_iter().chain([
        keyed("a").and("idempotency-key", "b"),
        post().and("idempotency-key", "k"),
        keyed("k").carrying(broken()),
    ]) {
        assert_eq!(status(&service, request).await, 400);
    }
    let strict = (once(&ledger), once(&ledger).required()).layer(handler.clone());
    assert_eq!((strict.send(post()).await.unwrap().status().as_u16(), handler.calls()), (400, 0));
    assert_eq!(strict.send(keyed(&"k".repeat(255))).await.unwrap().status(), 200);
}

async fn a_handler_finishes_and_is_recorded_after_its_caller_has_left(fresh: &Fresh) {
    let handler = upstream([reply(201).after(2000)]);
    let (ledger, service) =
        serve(fresh, &handler, |ledger| (ledger.lease, ledger.wait) = (ms(900), ms(0)));
    let impatient = Seawall::default()
        .server()
        .layer(service.clone())
        .send(keyed("k").and("grpc-timeout", "100m"));
    assert_eq!(impatient.await.unwrap().status(), 504);
    wait(1000).await;
    let running = service.send(keyed("k")).await.unwrap();
    assert!(running.status() == 409 && running.headers().contains_key("retry-after"));
    ledger.idle().await;
    assert_eq!((status(&service, keyed("k")).await, handler.calls()), (201, 1));
}

async fn only_the_handler_can_say_that_it_was_not_applied(fresh: &Fresh) {
    for (key, failure) in [
        ("error", reset()),
        ("panic", fail(|| panic!("halfway"))),
        ("504", reply(504)),
        ("body", reply(200).body(broken)),
    ] {
        let handler = upstream([failure, reply(200)]);
        let (ledger, service) = serve(fresh, &handler, |_| {});
        let _ = service.send(keyed(key)).await;
        let refused = service.send(keyed(key)).await.unwrap();
        assert!(
            refused.status() == 409
                && refused.headers()["x-should-retry"] == "false"
                && handler.calls() == 1,
            "{key}"
        );
        assert!(ledger.resolve(&Ledger::id("ann", key), &Settlement::NotApplied).await.unwrap());
        assert_eq!(status(&service, keyed(key)).await, 200);
    }
    let declining = Upstream::by(|seen| {
        seen.head.extensions.get::<Receipt>().unwrap().not_applied();
        reply(503)
    });
    let (_, service) = serve(fresh, &declining, |_| {});
    assert_eq!(
        (
            [status(&service, keyed("k")).await, status(&service, keyed("k")).await],
            declining.calls()
        ),
        ([503; 2], 2)
    );
}

async fn limits_refuse_and_never_let_a_key_run_twice(fresh: &Fresh) {
    let handler = upstream([reply(200).after(500).text("longer than ten bytes")]);
    let (ledger, service) = serve(fresh, &handler, |ledger| {
        (ledger.max_running, ledger.max_request, ledger.max_result) = (1, 10, 10)
    });
    assert_eq!(status(&service, keyed("big").carrying(chunks(["0123456789", "x"]))).await, 413);
    let (first, second) = tokio::join!(service.send(keyed("a")), status(&service, keyed("b")));
    assert_eq!((&*text(first.unwrap()).await, second), ("longer than ten bytes", 503));
    ledger.idle().await;
    assert_eq!((status(&service, keyed("a")).await, handler.calls()), (410, 1));

    let (ledger, service) = serve(fresh, &handler, |ledger| ledger.retention = ms(1));
    status(&service, keyed("old")).await;
    wait(5).await;
    ledger.sweep().await.unwrap();
    assert_eq!((status(&service, keyed("old")).await, handler.calls()), (410, 2));
}

async fn with_the_store_down_only_keyed_writes_are_refused(fresh: &Fresh) {
    let handler = upstream([reply(200)]);
    let (_, service) = serve(fresh, &handler, |_| {});
    fresh.store.close().await;
    assert_eq!((status(&service, keyed("k")).await, handler.calls()), (503, 0));
    assert_eq!(
        [status(&service, post()).await, status(&service, get().and("idempotency-key", "k")).await],
        [200; 2]
    );
}

async fn a_unary_grpc_call_runs_once(fresh: &Fresh) {
    let (listener, address) = seawall_tests::loopback::listen().await;
    let mut server = tonic::transport::Server::builder()
        .layer((Seawall::default().server(), once(&Ledger::new(fresh.store.clone()))));
    tokio::spawn(
        server
            .add_service(EchoServer::new(Mirror))
            .serve_with_incoming(tonic::transport::server::TcpIncoming::from(listener)),
    );
    let client = EchoClient::connect(format!("http://{address}")).await.unwrap();
    let call = async |words| {
        let metadata = tonic::metadata::MetadataMap::from_headers(keyed("k").headers().clone());
        client
            .clone()
            .unary(tonic::Request::from_parts(metadata, http::Extensions::new(), message(words)))
            .await
    };
    for is_replayed in [false, true] {
        let reply = call("hi").await.unwrap();
        assert_eq!(
            (reply.metadata().contains_key("idempotent-replayed"), reply.into_inner()),
            (is_replayed, message("hi"))
        );
    }
    assert_eq!(call("other").await.unwrap_err().code(), tonic::Code::InvalidArgument);
}

async fn a_message_is_handled_once(fresh: &Fresh) {
    let ledger = Ledger::new(fresh.store.clone());
    let handle = async |key, body: &[u8], result: Result<u32, &'static str>| {
        ledger
            .once("orders", key, body, move |_| async move { result })
            .await
            .map(|once| (once.value, once.is_replayed))
    };
    assert_eq!(
        [handle("a", b"x", Ok(1)).await, handle("a", b"x", Ok(2)).await],
        [Ok((1, false)), Ok((1, true))]
    );
    assert_eq!(handle("a", b"y", Ok(3)).await, Err(OnceError::Refused(Refusal::Mismatch)));
    assert_eq!(
        [handle("b", b"x", Err("no")).await, handle("b", b"x", Ok(4)).await],
        [Err(OnceError::Handler("no")), Err(Refusal::Unknown.into())]
    );

    assert!(handle("c", b"x", Ok(5)).now_or_never().is_none());
    eventually(async || {
        ledger
            .record(&Ledger::id("orders", "c"))
            .await
            .unwrap()
            .filter(|record| record.state == KeyState::Completed)
    })
    .await;
}

async fn a_nested_route_is_told_apart_by_its_whole_path(fresh: &Fresh) {
    let ledger = Ledger::new(fresh.store.clone());
    let wallet = Router::new().route("/debit", routing::post(async || "done")).layer(once(&ledger));
    let app = Router::new().nest("/wallets/{id}", wallet);
    let debit = async |wallet: u32| {
        let mut request = keyed("k");
        *request.uri_mut() = format!("/wallets/{wallet}/debit").parse().unwrap();
        app.clone().oneshot(request).await.unwrap().status().as_u16()
    };
    assert_eq!([debit(1).await, debit(2).await, debit(1).await], [200, 422, 200]);
    let record = ledger.record(&Ledger::id("ann", "k")).await.unwrap().unwrap();
    assert_eq!(record.label, "POST /wallets/1/debit");
}

async fn a_fingerprint_can_be_extended_or_replaced(fresh: &Fresh) {
    let (ledger, handler) = (Ledger::new(fresh.store.clone()), upstream([reply(200)]));
    let by_account = once(&ledger).fingerprint_header("account".parse().unwrap());
    let service = by_account.clone().layer(handler.clone());
    for (account, expected) in [("1", 200), ("2", 422), ("1", 200)] {
        assert_eq!(status(&service, keyed("a").and("account", account)).await, expected);
    }
    assert_eq!(status(&service, keyed("a")).await, 422);

    let service = once(&ledger).fingerprint(|_, body| body[..3].to_vec()).layer(handler.clone());
    for (body, expected) in [("120 at noon", 200), ("120 at one", 200), ("121 at one", 422)] {
        assert_eq!(status(&service, keyed("b").carrying(body)).await, expected);
    }

    // An inner layer's fingerprint could have no effect, so it is not silently accepted.
    let nested = (once(&ledger), by_account).layer(handler.clone());
    assert_eq!(nested.send(keyed("c")).await.unwrap().status(), 500);
    assert_eq!(handler.calls(), 2);
}

async fn a_form_with_a_new_boundary_is_the_same_request(fresh: &Fresh) {
    let handler = upstream([reply(201)]);
    let (_, service) = serve(fresh, &handler, |_| {});
    let form = |boundary: &str, value: &str| {
        let part = "content-disposition: form-data; name=\"amount\"";
        keyed("k")
            .and("content-type", &format!("Multipart/form-data; boundary=\"{boundary}\""))
            .carrying(format!("--{boundary}\r\n{part}\r\n\r\n{value}\r\n--{boundary}--\r\n"))
    };
    for (request, expected) in
        [(form("a", "1"), 201), (form("Bb", "1"), 201), (form("c", "2"), 422)]
    {
        assert_eq!(status(&service, request).await, expected);
    }
    assert_eq!(handler.calls(), 1);
}

fn grpc(code: &'static str) -> Reply {
    reply(200).header("content-type", "application/grpc").header("grpc-status", code)
}

async fn a_refusal_leaves_the_key_free(fresh: &Fresh) {
    let shed = reply(503)
        .header("content-type", "application/problem+json")
        .text(r#"{"effect":"not-applied"}"#);
    let refusals =
        [401, 403, 421, 425, 429].map(reply).into_iter().chain([shed, grpc("7"), grpc("16")]);
    for (key, refusal) in refusals.enumerate() {
        let handler = upstream([refusal, reply(201)]);
        let (_, service) = serve(fresh, &handler, |_| {});
        status(&service, keyed(&key.to_string())).await;
        assert_eq!(
            status(&service, keyed(&key.to_string()).carrying("mended")).await,
            201,
            "{key}"
        );
    }

    for content_type in ["text/plain", "application/grpc"] {
        let (wall, handler) = (wall(|_| {}), upstream([reply(201)]));
        let circuit = CircuitLayer::server().using(wall.dependency("inner"));
        let service = (once(&Ledger::new(fresh.store.clone())), circuit).layer(handler.clone());
        let send = || service.send(keyed(content_type).and("content-type", content_type));
        wall.dependency("inner").quarantine();
        assert_ne!(send().await.unwrap().status(), 201);
        wall.dependency("inner").reset();
        assert_eq!((send().await.unwrap().status().as_u16(), handler.calls()), (201, 1));
    }
}

async fn a_refusal_after_a_lost_attempt_does_not(fresh: &Fresh) {
    let ledger = Ledger::new(fresh.store.clone());
    for refusal in [401, 429] {
        let provider = upstream([reset(), reply(refusal)]);
        let wall = wall(|all| (all.idempotency_keys, all.retry.attempts) = (true, 2));
        let proxy = once(&ledger).layer(client(&wall, &provider));
        let _ = proxy.send(keyed(&refusal.to_string())).await;
        assert_eq!(proxy.send(keyed(&refusal.to_string())).await.unwrap().status(), 409);
        assert_eq!(provider.calls(), 2);
    }
}

async fn a_failure_that_may_pass_is_never_a_result(fresh: &Fresh) {
    let in_trailers = reply(200)
        .header("content-type", "application/grpc")
        .body(|| frames([trailers("grpc-status", "14")]));
    let failures = [
        (reply(500).text("no such column"), "500 Internal Server Error: no such column"),
        (reply(503), "503"),
        (reply(408), "408"),
        (grpc("13"), "gRPC status 13"),
        (in_trailers, "gRPC status 14"),
    ];
    for (failure, cause) in failures {
        let (ledger, service) = serve(fresh, &upstream([failure]), |_| {});
        status(&service, keyed(cause)).await;
        let record = ledger.record(&Ledger::id("ann", cause)).await.unwrap().unwrap();
        assert!(
            record.state == KeyState::Unknown && record.cause.contains(cause),
            "{}",
            record.cause
        );
    }

    let sure = Upstream::by(|seen| {
        seen.head.extensions.get::<Receipt>().unwrap().completed();
        reply(500)
    });
    let (_, service) = serve(fresh, &sure, |_| {});
    assert_eq!([status(&service, keyed("k")).await, status(&service, keyed("k")).await], [500; 2]);
    assert_eq!(sure.calls(), 1);
}

async fn a_refusal_says_only_what_is_known_of_the_key(fresh: &Fresh) {
    let handler = upstream([reply(201), reply(402), reply(504)]);
    let (ledger, service) = serve(fresh, &handler, |ledger| ledger.max_request = 10);
    for key in ["paid", "declined", "lost"] {
        status(&service, keyed(key)).await;
    }
    let caller = wall(|_| {}).dependency("a").http().layer(service);
    let refusal = async |request| {
        let response = caller.send(request).await.unwrap();
        let (status, reported) = (response.status().as_u16(), report(&response).effect);
        let problem: serde_json::Value = serde_json::from_str(&text(response).await).unwrap();
        assert_eq!(problem["effect"], reported.as_str());
        (status, reported)
    };
    assert_eq!(refusal(keyed("paid").carrying("other")).await, (422, Effect::Unknown));
    assert_eq!(refusal(keyed("paid").carrying("far too long")).await, (413, Effect::Unknown));
    assert_eq!(refusal(keyed("lost")).await, (409, Effect::Unknown));

    fresh.sql("UPDATE seawall_ledger SET retain_until = 0").await;
    ledger.sweep().await.unwrap();
    assert_eq!(refusal(keyed("paid")).await, (410, Effect::Applied));
    assert_eq!(refusal(keyed("declined")).await, (410, Effect::Unknown));
}

async fn a_repeat_of_a_running_key_waits_for_its_result(fresh: &Fresh) {
    let handler = upstream([reply(201).after(300), reply(429).after(300), reply(202)]);
    let (_, service) = serve(fresh, &handler, |ledger| ledger.wait = ms(30_000));
    let together = async |key, callers| {
        let mut statuses = join_all((0..callers).map(|_| status(&service, keyed(key)))).await;
        statuses.sort_unstable();
        statuses
    };
    assert_eq!((together("a", 5).await, handler.calls()), (vec![201; 5], 1));
    // When the first run applies nothing, one of those who wait takes its place.
    assert_eq!((together("b", 3).await, handler.calls()), (vec![202, 202, 429], 3));
}

async fn a_handler_holds_the_shutdown_after_its_caller_has_left(fresh: &Fresh) {
    let (wall, handler) = (Seawall::default(), upstream([reply(201).after(700)]));
    let shutdown = wall.shutdown(ms(5000)).notice(ms(0));
    let (ledger, service) = serve(fresh, &handler, |_| {});
    tokio::select! {
        _ = wall.server().layer(service).send(keyed("k")) => panic!("it answered at once"),
        () = crate::until(async || handler.calls() == 1) => {}
    }
    shutdown.begin();
    shutdown.drain(async { std::io::Result::Ok(()) }).await.unwrap();
    let record = ledger.record(&Ledger::id("ann", "k")).await.unwrap().unwrap();
    assert_eq!(record.state, KeyState::Completed);
}
