//! Proxies, name servers, redirects and closing connections, as reqwest meets them.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};

use axum::response::{IntoResponse, Redirect};
use axum::{Router, routing};
use http::{HeaderMap, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo};
use seawall_reqwest::{Client, error_for_status, response_error};
use seawall_tests::loopback::{hyper_client, listen, serve};
use seawall_tests::prelude::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

fn quick() -> Seawall {
    wall(|all| (all.retry.backoff, all.retry.attempts) = (Backoff::fixed(ms(1)), 3))
}

fn over_http2(change: impl FnOnce(reqwest::ClientBuilder) -> reqwest::ClientBuilder) -> Client {
    let builder = Client::builder(quick().dependency("a"));
    builder.reqwest(|reqwest| change(reqwest.http2_prior_knowledge())).build().unwrap()
}

#[tokio::test]
async fn a_tunnel_that_fails_sent_nothing_and_is_the_callers_fault_only_if_it_wants_a_password() {
    for (answer, attempts) in
        [("HTTP/1.1 503 Busy\r\n\r\n", 3), ("", 3), ("HTTP/1.1 407 Who\r\n\r\n", 1)]
    {
        let (listener, address) = listen().await;
        tokio::spawn(async move {
            while let Ok((mut socket, _)) = listener.accept().await {
                assert!(socket.read(&mut [0; 4096]).await.unwrap() > 0);
                socket.write_all(answer.as_bytes()).await.unwrap();
            }
        });
        let proxy = reqwest::Proxy::https(format!("http://{address}")).unwrap();
        let client = Client::builder(quick().dependency("a")).reqwest(|own| own.proxy(proxy));
        let error = client.build().unwrap().post("https://localhost/").send().await.unwrap_err();
        assert_eq!((error.attempts(), error.effect()), (attempts, Effect::NotApplied), "{answer}");
        assert_eq!(error.verdict().degradable, attempts > 1);
    }
}

#[tokio::test]
async fn a_name_that_takes_five_seconds_to_resolve_is_reached() {
    struct Slow;
    impl reqwest::dns::Resolve for Slow {
        fn resolve(&self, _: reqwest::dns::Name) -> reqwest::dns::Resolving {
            let found = [SocketAddr::from(([127, 0, 0, 1], 0))].into_iter();
            Box::pin(wait(5000).map(|()| Ok(Box::new(found) as reqwest::dns::Addrs)))
        }
    }
    let url = serve(Router::new().route("/", routing::get("hi"))).await;
    let client =
        Client::builder(quick().dependency("a")).reqwest(|own| own.no_proxy().dns_resolver(Slow));
    let response = client.build().unwrap().get(url.replace("127.0.0.1", "slow.test")).send().await;
    assert_eq!(Report::of(response.unwrap().extensions()).attempts, 1);
}

#[tokio::test]
async fn an_error_status_keeps_its_own_verdict_as_an_error() {
    let status =
        |path: axum::extract::Path<u16>| async move { StatusCode::from_u16(path.0).unwrap() };
    let url = serve(Router::new().route("/{status}", routing::get(status))).await;
    let (wall, client) = (quick(), Client::new(quick().dependency("a")).unwrap());
    let check: [fn(reqwest::Response) -> _; 2] =
        [error_for_status, |response| response.error_for_status().map_err(response_error)];
    for (check, status) in check.into_iter().cycle().zip([400, 401, 404].repeat(8)) {
        let operation = wall.dependency("outer").operation("get").read_only();
        let fetch =
            || async { check(client.get(format!("{url}/{status}")).send().await?).map(drop) };
        let error =
            operation.fallback(Rung::value("dearer", ()).into()).run(fetch).await.unwrap_err();
        assert_eq!((error.kind(), error.attempts()), (ErrorKind::HttpStatus(status), 1));
    }
    assert_eq!(wall.dependency("outer").status()[0].circuit, CircuitState::Closed);

    let error =
        client.get(format!("{url}/503")).send().await.and_then(error_for_status).unwrap_err();
    assert_eq!((error.kind(), error.attempts()), (ErrorKind::HttpStatus(503), 3));
    assert!(error.verdict().spent && error.stop() == Some(Stop::Attempts));
}

#[tokio::test]
async fn a_redirected_answer_does_not_replace_the_stale_copy() {
    let is_down = Arc::<AtomicBool>::default();
    let switch = is_down.clone();
    let page = move || async move {
        match is_down.load(SeqCst) {
            true => (StatusCode::FOUND, [("location", "/sorry"), ("cache-control", "no-store")])
                .into_response(),
            false => "good".into_response(),
        }
    };
    let app = Router::new().route("/", routing::get(page)).route("/sorry", routing::get("sorry"));
    let (url, dependency) =
        (serve(app).await, wall(|all| all.fallback.stale_for = Some(ms(60_000))).dependency("a"));
    let client = Client::new(dependency.clone()).unwrap();
    let fetch = async || client.get(&url).send().await.unwrap().text().await.unwrap();
    assert_eq!(fetch().await, "good");
    switch.store(true, SeqCst);
    assert_eq!(fetch().await, "sorry");
    dependency.quarantine();
    assert_eq!(fetch().await, "good");
}

/// An HTTP/2 server whose every connection answers one request, reads the next to its end, and then
/// says with a `GOAWAY` that it has processed only the first. Counts the requests that it answers.
async fn one_request_for_each_connection() -> (String, Arc<AtomicU32>) {
    const DATA: u8 = 0;
    const HEADERS: u8 = 1;
    const SETTINGS: [u8; 9] = [0, 0, 0, 4, 0, 0, 0, 0, 0];
    const OK_ON_STREAM_1: [u8; 10] = [0, 0, 1, HEADERS, 5, 0, 0, 0, 1, 0x88];
    const GO_AWAY_AFTER_STREAM_1: [u8; 17] = [0, 0, 8, 7, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0];

    let ((listener, address), answered) = (listen().await, Arc::<AtomicU32>::default());
    let counter = answered.clone();
    let converse = async move |mut socket: tokio::net::TcpStream| -> std::io::Result<()> {
        socket.read_exact(&mut [0; 24]).await?;
        socket.write_all(&SETTINGS).await?;
        loop {
            let mut head = [0; 9];
            socket.read_exact(&mut head).await?;
            let length = u16::from_be_bytes([head[1], head[2]]);
            socket.read_exact(&mut vec![0; length.into()]).await?;
            let ends_request = matches!(head[3], DATA | HEADERS) && head[4] & 1 == 1;
            if ends_request && head[8] == 1 {
                counter.fetch_add(1, SeqCst);
                socket.write_all(&OK_ON_STREAM_1).await?;
            } else if ends_request {
                socket.write_all(&GO_AWAY_AFTER_STREAM_1).await?;
            }
        }
    };
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let converse = converse.clone();
            tokio::spawn(async move { converse(socket).await });
        }
    });
    (format!("http://{address}"), answered)
}

#[tokio::test]
async fn a_request_beyond_a_goaway_goes_again_at_no_cost_even_if_it_is_a_write() {
    let (url, answered) = one_request_for_each_connection().await;
    let client = over_http2(|reqwest| reqwest);
    for _ in 0..20 {
        for request in [client.get(&url), client.post(&url), client.post(&url).body("charge")] {
            let response = request.attempts(1).send().await.unwrap();
            assert_eq!(Report::of(response.extensions()).attempts, 1);
        }
    }
    assert_eq!(answered.load(SeqCst), 60);
}

#[tokio::test]
async fn a_goaway_proves_nothing_of_a_write_if_a_middleware_may_have_sent_a_second_request() {
    let (url, answered) = one_request_for_each_connection().await;
    let mut hyper =
        hyper_util::client::legacy::Client::builder(hyper_util::rt::TokioExecutor::new());
    let hyper = hyper.http2_only(true).build_http::<Body>();
    let next = url.clone();
    let following = service_fn(move |write| {
        let (hyper, read) = (hyper.clone(), request("GET", &next));
        async move {
            hyper.request(write).await?;
            hyper.request(read).await
        }
    });
    let client = quick().dependency("a").http().layer(following);
    let error = client.send(request("POST", &url).carrying("charge")).await.unwrap_err();
    assert_eq!((error.effect(), answered.load(SeqCst)), (Effect::Unknown, 1));
}

#[tokio::test]
async fn a_write_over_http2_follows_a_307_once_and_keeps_credentials_from_another_origin() {
    let describe = |headers: HeaderMap, body: String| async move {
        assert!(!headers.contains_key("referer"));
        format!("{body} {}", headers.contains_key("authorization"))
    };
    let elsewhere = serve(Router::new().route("/end", routing::post(describe))).await;
    let writes = Arc::<AtomicU32>::default();
    let redirect = |to: String| {
        let writes = writes.clone();
        routing::post(move || async move {
            writes.fetch_add(1, SeqCst);
            Redirect::temporary(&to)
        })
    };
    let app = Router::new()
        .route("/end", routing::post(describe))
        .route("/near", redirect("/end".into()))
        .route("/far", redirect(format!("{elsewhere}/end")));
    let url = serve(app).await;
    let token = || HeaderMap::from_iter([(http::header::AUTHORIZATION, "secret".parse().unwrap())]);
    for (path, defaults, expected) in [
        ("near", HeaderMap::new(), "order true"),
        ("far", HeaderMap::new(), "order false"),
        ("near", token(), "order true"),
        ("far", token(), "order false"),
    ] {
        let client = over_http2(|reqwest| reqwest.default_headers(defaults).referer(false));
        let send = async |path| {
            let request = client.post(format!("{url}/{path}")).headers(token()).body("order");
            request.send().await.unwrap().text().await.unwrap()
        };
        send("end").await;
        assert_eq!((&*send(path).await, writes.swap(0, SeqCst)), (expected, 1), "{path}");
        assert_eq!(send("far").await, "order false");
        writes.store(0, SeqCst);
    }
}

#[tokio::test]
async fn a_transport_refuses_what_it_would_ignore() {
    let builder = Client::builder(quick().dependency("a")).protocol(seawall::http::Http::new());
    assert_eq!(kind(builder.build_transport()), Some(ErrorKind::Misconfigured));
}

#[tokio::test]
async fn a_write_that_a_closed_connection_would_not_take_goes_again() {
    let (io, _peer) = tokio::io::duplex(4096);
    let handshake = hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(io));
    let (closed, _) = handshake.await.unwrap();
    let (closed, open) = (Arc::new(Mutex::new(Some(closed))), upstream([reply(200)]));
    let pool = service_fn(|request: Request<Body>| match closed.lock().take() {
        Some(mut closed) => {
            closed.send_request(request).map(|result| Ok(result?.map(Body::new))).boxed()
        }
        None => open.send(request).boxed(),
    });
    let response = quick().dependency("a").http().layer(pool).oneshot(post()).await.unwrap();
    assert_eq!((report(&response).attempts, open.calls()), (1, 1));
}

/// A server that drops its first `count` requests unanswered, `together` at a time.
async fn dropping(count: usize, together: usize) -> String {
    let (listener, address) = listen().await;
    tokio::spawn(async move {
        for _ in 0..count / together {
            let mut held = Vec::new();
            while held.len() < together {
                let (mut socket, _) = listener.accept().await.unwrap();
                assert!(socket.read(&mut [0; 4096]).await.unwrap() > 0);
                held.push(socket);
            }
        }
        axum::serve(listener, Router::new().fallback("")).await
    });
    format!("http://{address}")
}

#[tokio::test]
async fn requests_that_are_dropped_together_count_as_one_failure() {
    for (method, expected) in [("GET", None), ("POST", Some(Effect::Unknown))] {
        let (wall, url) = (quick(), dropping(32, 32).await);
        let (events, client) =
            (Events::of(&wall), wall.dependency("a").http().layer(hyper_client()));
        for result in join_all((0..32).map(|_| client.send(request(method, &url)))).await {
            assert_eq!(result.err().map(|error| error.effect()), expected);
        }
        assert_eq!(events.named("Circuit"), [""; 0]);
    }
}

#[tokio::test]
async fn requests_that_are_dropped_one_after_another_open_the_circuit() {
    let (wall, url) = (quick(), dropping(10, 1).await);
    let client = wall.dependency("a").http().layer(hyper_client());
    for _ in 0..10 {
        client.send(request("POST", &url)).await.unwrap_err();
    }
    assert_eq!(wall.dependency("a").status()[0].circuit, CircuitState::Open);
}
