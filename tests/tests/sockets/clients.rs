//! hyper and reqwest: what was sent, and what may be sent again.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use axum::response::Redirect;
use axum::{Json, Router, routing};
use seawall_reqwest::{Client, Transport, response_error};
use seawall_tests::loopback::{dead_port, hyper_client, listen, serve};
use seawall_tests::prelude::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

fn quick() -> Seawall {
    fail_fast(|all| all.retry.backoff = Backoff::fixed(ms(1)))
}

/// Reads each request's head, writes `answer`, and closes. Counts the requests.
async fn rude(answer: &'static str) -> (String, Arc<AtomicU32>) {
    let ((listener, address), requests) = (listen().await, Arc::<AtomicU32>::default());
    let counter = requests.clone();
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            assert!(socket.read(&mut [0; 4096]).await.unwrap() > 0);
            counter.fetch_add(1, SeqCst);
            socket.write_all(answer.as_bytes()).await.unwrap();
        }
    });
    (format!("http://{address}"), requests)
}

/// The errors that hyper and reqwest give for the same request.
async fn errors(wall: fn() -> Seawall, method: &str, url: &str) -> [Error; 2] {
    let by_hyper =
        wall().dependency("a").http().layer(hyper_client()).send(request(method, url)).await;
    let by_reqwest = Client::new(wall().dependency("a"))
        .unwrap()
        .request(method.parse().unwrap(), url)
        .send()
        .await;
    [by_hyper.unwrap_err(), by_reqwest.unwrap_err()]
}

#[tokio::test]
async fn a_refused_connection_is_retried_even_for_a_write() {
    let (_port, url) = dead_port();
    for error in errors(quick, "POST", &url).await {
        assert_eq!((error.attempts(), error.effect()), (3, Effect::NotApplied));
    }
}

#[tokio::test]
async fn a_close_after_the_request_was_read_is_retried_for_a_read_only() {
    for (method, attempts) in [("POST", 1), ("GET", 3)] {
        let (url, requests) = rude("").await;
        for error in errors(quick, method, &url).await {
            assert_eq!((error.attempts(), error.effect()), (attempts, Effect::Unknown));
        }
        assert_eq!(requests.load(SeqCst), 2 * attempts);
    }
}

#[tokio::test]
async fn a_close_in_the_body_is_an_error_and_is_retried_if_the_body_is_read_whole() {
    let (url, _) = rude("HTTP/1.1 200 OK\r\ncontent-length: 10\r\n\r\nhalf").await;
    for error in errors(|| fail_fast(|all| all.buffer_response = Some(100)), "GET", &url).await {
        assert!(error.attempts() == 3 && error.verdict().transient);
    }
    let response = Client::new(quick().dependency("a")).unwrap().get(&url).send().await.unwrap();
    assert!(response_error(response.text().await.unwrap_err()).verdict().transient);
}

#[tokio::test]
async fn a_refused_stream_is_retried_for_a_write_and_by_seawall_alone() {
    let ((listener, address), streams) = (listen().await, Arc::<AtomicU32>::default());
    let counter = streams.clone();
    tokio::spawn(async move {
        let mut connection =
            h2::server::handshake(listener.accept().await.unwrap().0).await.unwrap();
        while let Some(Ok((_, mut respond))) = connection.accept().await {
            counter.fetch_add(1, SeqCst);
            respond.send_reset(h2::Reason::REFUSED_STREAM);
        }
    });
    let client = Client::builder(quick().dependency("a"))
        .reqwest(|reqwest| reqwest.http2_prior_knowledge())
        .build()
        .unwrap();
    let error = client.post(format!("http://{address}")).send().await.unwrap_err();
    assert_eq!((error.effect(), streams.load(SeqCst)), (Effect::NotApplied, 4));
    // The first refusal is routine, and costs no attempt.
    assert_eq!(error.attempts(), 3);
}

#[tokio::test]
async fn a_write_that_was_redirected_is_not_repeated_whatever_the_next_hop_says() {
    let (_port, dead) = dead_port();
    let writes = Arc::<AtomicU32>::default();
    let redirect = |to: String| {
        let writes = writes.clone();
        routing::post(move || async move {
            writes.fetch_add(1, SeqCst);
            Redirect::to(&to)
        })
    };
    let busy = routing::get(http::StatusCode::TOO_MANY_REQUESTS);
    let url = serve(
        Router::new()
            .route("/dead", redirect(dead))
            .route("/limited", redirect("/busy".into()))
            .route("/busy", busy),
    )
    .await;
    let client = Client::new(quick().dependency("a")).unwrap();
    assert_eq!(
        client.post(format!("{url}/dead")).send().await.unwrap_err().effect(),
        Effect::Unknown
    );
    assert_eq!(client.post(format!("{url}/limited")).send().await.unwrap().status(), 429);
    assert_eq!(writes.load(SeqCst), 2);
}

#[tokio::test]
async fn reqwest_keeps_its_builder_and_runs_layers_on_each_attempt() {
    let echo = |headers: http::HeaderMap, Json(order): Json<u32>| async move {
        let status = if headers["attempt"] == "1" { 503 } else { 200 };
        (
            http::StatusCode::from_u16(status).unwrap(),
            Json((order, headers["idempotency-key"].to_str().unwrap().to_owned())),
        )
    };
    let (url, attempts) =
        (serve(Router::new().route("/", routing::post(echo))).await, Arc::<AtomicU32>::default());
    let number = tower::util::MapRequestLayer::new(move |request: Request<Body>| {
        request.and("attempt", &(attempts.fetch_add(1, SeqCst) + 1).to_string())
    });
    let client = Client::builder(quick().dependency("a")).layer(number).build().unwrap();
    let call = async move {
        client
            .post(url)
            .query(&[("a", 1)])
            .operation("charge")
            .idempotency_key("k")
            .json(&7)
            .send()
            .await
    };
    let response = tokio::spawn(call).await.unwrap().unwrap();
    assert_eq!(
        (Report::of(response.extensions()).attempts, response.url().query()),
        (2, Some("a=1"))
    );
    assert_eq!(response.json::<(u32, String)>().await.unwrap(), (7, "k".into()));
}

#[tokio::test]
async fn five_layers_stack_by_hand_over_reqwest() {
    let url = serve(Router::new().route("/", routing::get("hi"))).await;
    let ladder = Ladder::from(Rung::value("none", Response::new(String::new())));
    let layers = (
        FallbackLayer::http(ladder),
        DeadlineLayer::http(ms(9000)),
        RetryLayer::http(),
        CircuitLayer::http(),
        BulkheadLayer::http(4),
    );
    let client = layers.layer(Transport::new().unwrap());
    assert_eq!(
        tokio::spawn(
            async move { text(client.oneshot(request("GET", &url)).await.unwrap()).await }
        )
        .await
        .unwrap(),
        "hi"
    );
}

#[tokio::test]
async fn reqwest_reports_a_bad_request_and_a_late_body_clearly() {
    let client = Client::new(quick().dependency("a")).unwrap();
    assert_eq!(kind(client.get("not a url").send().await), Some(ErrorKind::Misconfigured));
    let url = serve(
        Router::new().route("/", routing::get(|| async { axum::body::Body::new(trickle(20)) })),
    )
    .await;
    let error = client.get(url).timeout(ms(1000)).send().await.unwrap().text().await.unwrap_err();
    assert!(
        error.is_timeout() && response_error(error).kind() == ErrorKind::Timeout(TimeLimit::Total)
    );
}

#[tokio::test]
async fn reqwest_keeps_a_stale_copy_only_if_it_can_see_the_whole_request() {
    let url = serve(Router::new().route("/", routing::get("copy"))).await;
    for has_default_headers in [false, true] {
        let dependency = wall(|all| all.fallback.stale_for = Some(ms(60_000))).dependency("a");
        let builder = Client::builder(dependency.clone());
        let token =
            http::HeaderMap::from_iter([(http::header::AUTHORIZATION, "ann".parse().unwrap())]);
        let client = if has_default_headers {
            builder.reqwest(|reqwest| reqwest.default_headers(token))
        } else {
            builder
        }
        .build()
        .unwrap();
        client.get(&url).send().await.unwrap().text().await.unwrap();
        dependency.quarantine();
        assert_eq!(client.get(&url).send().await.is_ok(), !has_default_headers);
    }
}
