//! axum servers: limits, extractors, upgrades, probes and shutdown.

use axum::extract::WebSocketUpgrade;
use axum::{Router, routing};
use futures_util::{SinkExt, StreamExt};
use seawall_tests::loopback::{hyper_client, listen, serve};
use seawall_tests::prelude::*;
use tokio::io::AsyncWriteExt;

async fn fetch(url: String) -> (u16, String) {
    let response = hyper_client().get(url.parse().unwrap()).await.unwrap();
    (response.status().as_u16(), text(response).await)
}

#[tokio::test]
async fn one_limit_covers_every_route_and_connection() {
    let handler = upstream([reply(200).after(20)]);
    let handle = routing::get({
        let handler = handler.clone();
        move || handler.send(get()).map(drop)
    });
    let url = serve(
        Router::new()
            .route("/0", handle.clone())
            .route("/1", handle)
            .layer(BulkheadLayer::server(2)),
    )
    .await;
    join_all((0..20).map(|index| fetch(format!("{url}/{}", index % 2)))).await;
    assert_eq!((handler.calls(), handler.peak()), (20, 2));
}

#[tokio::test]
async fn a_handler_sees_its_deadline_and_can_return_seawalls_errors() {
    let wall = Seawall::default();
    wall.dependency("db").quarantine();
    let query = wall.dependency("db").operation("get");
    let app = Router::new()
        .route(
            "/left/{id}",
            routing::get(|deadline: seawall_axum::Deadline| async move {
                deadline.remaining().unwrap().as_secs_f32().ceil().to_string()
            }),
        )
        .route("/query", routing::get(|| query.run(|| async { std::io::Result::Ok("row") })))
        .merge(seawall_axum::health(wall.probes()))
        .merge(seawall_axum::status(&wall));
    let url = serve(app.layer(wall.server())).await;

    assert_eq!(fetch(format!("{url}/left/7")).await, (200, "30".into()));
    assert_eq!(fetch(format!("{url}/query")).await.0, 503);
    assert_eq!(fetch(format!("{url}/livez")).await.0, 200);
    let (status, readiness) = fetch(format!("{url}/readyz")).await;
    assert!(status == 200 && readiness.starts_with(r#"{"status":"degraded""#));
    let snapshot = fetch(format!("{url}/status")).await.1;
    assert!(
        snapshot.contains(r#""circuit":"quarantined""#)
            && snapshot.contains(r#""operation":"/left/{id}""#),
        "{snapshot}"
    );
    assert_eq!(
        hyper_client().request(request("POST", &format!("{url}/status"))).await.unwrap().status(),
        405
    );
}

#[tokio::test]
async fn a_websocket_outlives_the_deadline_and_holds_no_slot() {
    let echo = |upgrade: WebSocketUpgrade| async {
        upgrade.on_upgrade(|socket| {
            let (sink, stream) = socket.split();
            stream.forward(sink).map(drop)
        })
    };
    let wall = Seawall::new(Policy::new().server(|server| {
        (server.deadline.total, server.bulkhead.limit) = (ms(200).into(), Some(1.into()))
    }))
    .unwrap();
    let url = serve(Router::new().route("/", routing::get(echo)).layer(wall.server())).await;
    let (mut socket, _) =
        tokio_tungstenite::connect_async(url.replace("http", "ws")).await.unwrap();
    wait(400).await;
    socket.send("still here".into()).await.unwrap();
    assert_eq!(socket.next().await.unwrap().unwrap(), "still here".into());
    assert_eq!(wall.snapshot().server.keys[0].in_flight, 0);
}

#[tokio::test]
async fn shutdown_finishes_what_it_can_and_counts_the_rest() {
    let (wall, (listener, address)) = (Seawall::default(), listen().await);
    let shutdown = wall.shutdown(ms(1500)).notice(ms(50));
    let bytes = |axum::extract::Path(count)| async move {
        axum::body::Body::from_stream(trickle(50).into_data_stream().take(count))
    };
    let app = Router::new().route("/{count}", routing::get(bytes)).layer(wall.server());
    let server = tokio::spawn(
        axum::serve(listener, app).with_graceful_shutdown(shutdown.closing()).into_future(),
    );
    let start = |count| hyper_client().get(format!("http://{address}/{count}").parse().unwrap());
    let (short, _endless) = (start(6).await.unwrap(), start(1_000_000).await.unwrap());

    let _websocket = shutdown.hold();
    shutdown.begin();
    assert!(!wall.probes().readiness().await.is_ready());
    let (drained, short) = tokio::join!(shutdown.drain(server.map(Result::unwrap)), text(short));
    assert_eq!((drained.unwrap().cut_off, &*short), (2, "......"));
}

#[tokio::test]
async fn shutdown_ends_a_tonic_server_as_soon_as_it_is_idle() {
    let (wall, (listener, _)) = (Seawall::default(), listen().await);
    let shutdown = wall.shutdown(ms(3_600_000)).notice(Duration::ZERO);
    let server = tonic::transport::Server::builder()
        .layer(wall.server())
        .add_service(seawall_tonic::health(wall.probes(), [""]));
    shutdown.begin();
    let server = server.serve_with_incoming_shutdown(
        tonic::transport::server::TcpIncoming::from(listener),
        shutdown.closing(),
    );
    assert_eq!(shutdown.drain(server).await.unwrap().cut_off, 0);
}

/// Serves `app` until `shutdown` has drained, and then gives the number of calls cut off.
async fn serve_until(
    shutdown: &seawall::ops::Shutdown,
    app: Router,
) -> (std::net::SocketAddr, tokio::task::JoinHandle<usize>) {
    let ((listener, address), shutdown) = (listen().await, shutdown.clone());
    let server = axum::serve(listener, app).with_graceful_shutdown(shutdown.closing());
    (address, tokio::spawn(async move { shutdown.drain(server).await.unwrap().cut_off }))
}

#[tokio::test]
async fn shutdown_ends_with_the_real_calls_although_a_request_head_is_half_sent() {
    let (wall, handler) = (Seawall::default(), upstream([reply(200).after(1500)]));
    let shutdown = wall.shutdown(ms(3_600_000)).notice(Duration::ZERO);
    let called = handler.clone();
    let app = Router::new().fallback(move || called.send(get()).map(|_| "done"));
    let (address, drained) = serve_until(&shutdown, app.layer(wall.server())).await;
    let mut half_sent = tokio::net::TcpStream::connect(address).await.unwrap();
    half_sent.write_all(b"GET / HTTP/1.1\r\nHost: a").await.unwrap();
    let real = tokio::spawn(fetch(format!("http://{address}/")));
    while handler.calls() == 0 {
        wait(5).await;
    }

    shutdown.begin();
    assert_eq!(tokio::time::timeout(ms(10_000), drained).await.unwrap().unwrap(), 0);
    assert_eq!((handler.in_flight(), real.await.unwrap()), (0, (200, "done".into())));
}

#[tokio::test]
async fn shutdown_waits_for_a_response_that_its_reader_has_not_yet_taken() {
    // This is more than the sockets can hold, so most of it waits in the server's buffer.
    const SIZE: usize = 64 << 20;
    let wall = Seawall::default();
    let shutdown = wall.shutdown(ms(3_600_000)).notice(Duration::ZERO);
    let app = Router::new().fallback(async || vec![b'.'; SIZE]).layer(wall.server());
    let (address, drained) = serve_until(&shutdown, app).await;
    let response = hyper_client().get(format!("http://{address}/").parse().unwrap()).await.unwrap();

    shutdown.begin();
    wait(1500).await;
    assert!(!drained.is_finished());
    assert_eq!((text(response).await.len(), drained.await.unwrap()), (SIZE, 0));
}

#[tokio::test(start_paused = true)]
async fn the_notice_is_part_of_the_grace_period() {
    // A notice that would leave no time for calls to finish is shortened.
    for (notice, closes_at) in [(10_000, 10_000), (40_000, 12_500)] {
        let (wall, handler) = (Seawall::default(), upstream([hang()]));
        let shutdown = wall.shutdown(ms(25_000)).notice(ms(notice));
        let _call = wall.server().layer(handler.clone()).call(get());
        shutdown.begin();
        shutdown.closing().await;
        assert_eq!(handler.now(), closes_at);
        let drained = shutdown.drain(std::future::pending::<std::io::Result<()>>()).await;
        assert_eq!((drained.unwrap().cut_off, handler.now()), (1, 25_000));
    }
}

#[tokio::test(start_paused = true)]
async fn shutdown_waits_for_a_server_whose_calls_it_cannot_count() {
    let (shutdown, clock) = (Seawall::default().shutdown(ms(25_000)), upstream([hang()]));
    shutdown.begin();
    shutdown.drain(wait(20_000).map(std::io::Result::Ok)).await.unwrap();
    assert_eq!(clock.now(), 20_000);
}
