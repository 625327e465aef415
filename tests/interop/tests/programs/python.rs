//! Python's `grpcio` and `openai`.

use axum::{Router, routing};
use seawall_interop::python;
use seawall_tests::echo::{EchoClient, text as message};
use seawall_tests::loopback::serve;
use seawall_tests::prelude::*;
use tokio::io::{AsyncBufReadExt, BufReader};

async fn words(arguments: &[&str]) -> Vec<String> {
    let output = python(arguments).spawn().unwrap().wait_with_output().await.unwrap();
    String::from_utf8(output.stdout).unwrap().split_whitespace().map(str::to_owned).collect()
}

#[tokio::test]
#[ignore = "needs Python's grpcio; run .ci/interop"]
async fn a_grpcio_server_sees_a_shrinking_deadline_and_is_retried() {
    let mut server = python(&["grpc_server"]).spawn().unwrap();
    let mut lines = BufReader::new(server.stdout.take().unwrap()).lines();
    let mut number = async || lines.next_line().await.unwrap().unwrap().parse::<f64>().unwrap();
    let channel =
        tonic::transport::Channel::from_shared(format!("http://127.0.0.1:{}", number().await))
            .unwrap()
            .connect_lazy();
    let mut request = tonic::Request::new(message("hi"));
    request.extensions_mut().insert(Options::new().idempotent().timeout(ms(5000)));
    let reply = EchoClient::new(seawall_tonic::client(wall(|_| {}).dependency("python"), channel))
        .unary(request)
        .await;
    assert_eq!(reply.unwrap().into_inner(), message("hi"));
    let budgets = [number().await, number().await, number().await];
    assert!(
        budgets[0] < 5.02 && budgets.is_sorted_by(|before, after| before - after > 0.08),
        "{budgets:?}"
    );
}

#[tokio::test]
#[ignore = "needs Python's grpcio; run .ci/interop"]
async fn a_grpcio_clients_deadline_reaches_the_second_hop_and_it_reads_our_refusals() {
    let (second_hop, circuit) = (upstream([reply(200)]), CircuitLayer::server());
    let next = client(&wall(|_| {}), &second_hop);
    let relay = move || {
        next.oneshot(get()).map(|_| tonic::Status::not_found("").into_http::<axum::body::Body>())
    };
    let full = BulkheadLayer::server(1).configure(|all| all.bulkhead.queue = 0).unwrap();
    let _holding = full.layer(upstream([hang()])).call(get());
    circuit.dependency().quarantine();
    let app = Router::new()
        .route("/t.S/Relay", routing::post(relay))
        .route("/t.S/Full", routing::post("").layer(full))
        .route("/t.S/Open", routing::post("").layer(circuit))
        .route("/t.S/Late", routing::post(|| wait(60_000)).layer(DeadlineLayer::server(ms(50))));
    let address = serve(app.layer(Seawall::default().server())).await.replace("http://", "");
    let codes =
        words(&["grpc_client", &address, "/t.S/Relay", "/t.S/Full", "/t.S/Open", "/t.S/Late"])
            .await;
    assert_eq!(codes, ["NOT_FOUND", "RESOURCE_EXHAUSTED", "UNAVAILABLE", "DEADLINE_EXCEEDED"]);
    assert!((1000..3020).contains(&second_hop.seen()[0].budget().unwrap()));
}

#[tokio::test]
#[ignore = "needs Python's openai; run .ci/interop"]
async fn openai_waits_out_our_retry_after_and_stops_at_our_mark() {
    let circuit = CircuitLayer::server().configure(|all| {
        (all.circuit.consecutive_failures, all.circuit.open_for) = (Some(1), Some(ms(3000)))
    });
    let handler = upstream([reply(500), reply(200)]);
    let models = routing::get(move || {
        handler.oneshot(get()).map(|response| (response.unwrap().status(), "{}"))
    });
    let dead = upstream([reset()]);
    let next = client(&wall(|_| {}), &dead);
    let spent = routing::get(move || next.oneshot(get()).map(|result| result.map(drop)));
    let app = Router::new()
        .route("/flaky/models", models.layer(circuit.unwrap()))
        .route("/spent/models", spent);
    let url = serve(app.layer(Seawall::default().server())).await;

    // Its own backoff would use up both retries within two seconds.
    let told = words(&["openai_client", &format!("{url}/flaky")]).await;
    assert!(told[0] == "200" && told[1].parse::<f64>().unwrap() >= 3.0, "{told:?}");
    assert_eq!(
        (&*words(&["openai_client", &format!("{url}/spent")]).await[0], dead.calls()),
        ("502", 3)
    );
}
