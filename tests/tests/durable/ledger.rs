//! `IdempotencyLayer`, and the ledger in front of a message handler.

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
);

fn once(ledger: &Ledger) -> IdempotencyLayer {
    IdempotencyLayer::new(ledger.clone(), |request| {
        Some(request.headers.get("user")?.to_str().ok()?.to_owned())
    })
}

fn serve(
    fresh: &Fresh,
    handler: &Upstream,
    change: fn(&mut LedgerSettings),
) -> (Ledger, Idempotency<Upstream>) {
    let ledger = Ledger::new(fresh.store.clone()).configure(change).unwrap();
    (ledger.clone(), once(&ledger).layer(handler.clone()))
}

fn keyed(key: &str) -> Request<Body> {
    post().and("user", "ann").and("idempotency-key", key)
}

async fn status(service: &Idempotency<Upstream>, request: Request<Body>) -> u16 {
    service.send(request).await.unwrap().status().as_u16()
}

async fn a_repeat_gets_the_recorded_response(fresh: &Fresh) {
    let handler = upstream([
        reply(201).header("location", "/7").header("set-cookie", "s=hunter2").text("made"),
        reply(500),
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
        ([500; 2], 2)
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
    let (ledger, service) = serve(fresh, &handler, |ledger| ledger.lease = ms(900));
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
