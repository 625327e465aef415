//! The gateway example, as a process.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use axum::extract::WebSocketUpgrade;
use axum::{Router, routing};
use futures_util::{SinkExt, StreamExt, stream};
use seawall_interop::{Gateway, plain, signal};
use seawall_tests::echo::{EchoClient, EchoServer, Mirror, text as message};
use seawall_tests::loopback::serve;
use seawall_tests::prelude::*;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

async fn backend(upstream: &Upstream) -> String {
    let upstream = upstream.clone();
    let relay = move |request: axum::extract::Request| async move {
        upstream.oneshot(request.map(Body::new)).await.unwrap().map(axum::body::Body::new)
    };
    serve(Router::new().fallback(relay)).await
}

fn policy(text: &str) -> (tempfile::NamedTempFile, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let path = file.path().display().to_string();
    (file, path)
}

#[tokio::test]
async fn requests_and_responses_pass_unchanged() {
    let upstream = upstream([reply(302)
        .header("location", "/elsewhere")
        .header("set-cookie", "a=1")
        .header("set-cookie", "b=2")
        .body(|| "moved".into())]);
    let gateway = Gateway::start(&backend(&upstream).await, &[]).await;
    let response = plain()
        .patch(format!("{}//a%2Fb?x=%20", gateway.url))
        .header("x-mine", "1")
        .body("edit")
        .send()
        .await
        .unwrap();
    assert!(
        response.status() == 302
            && response.content_length() == Some(5)
            && response.headers().get_all("set-cookie").iter().eq(["a=1", "b=2"])
    );
    let seen = upstream.seen().remove(0);
    assert!(seen.head.method == "PATCH" && seen.head.uri == "//a%2Fb?x=%20" && seen.body == "edit");
    assert_eq!([seen.header("x-mine"), seen.header("content-length")], [Some("1"), Some("4")]);
}

#[tokio::test]
async fn websockets_and_grpc_pass_through() {
    let echo = |upgrade: WebSocketUpgrade| async {
        upgrade.on_upgrade(|mut socket| async move {
            let first = socket.recv().await.unwrap().unwrap();
            socket.send(first).await.unwrap();
        })
    };
    let app = tonic::service::Routes::new(EchoServer::new(Mirror))
        .into_axum_router()
        .route("/", routing::get(echo));
    let gateway = Gateway::start(&serve(app).await, &[]).await;
    let (mut socket, _) =
        tokio_tungstenite::connect_async(gateway.url.replace("http", "ws")).await.unwrap();
    socket.send("hi".into()).await.unwrap();
    assert_eq!(socket.next().await.unwrap().unwrap(), "hi".into());
    assert_eq!(
        EchoClient::connect(gateway.url.clone())
            .await
            .unwrap()
            .unary(message("hi"))
            .await
            .unwrap()
            .into_inner(),
        message("hi")
    );
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_gibibyte_each_way_adds_under_sixteen_mebibytes() {
    static CHUNK: [u8; 1 << 16] = [7; 1 << 16];
    let gibibyte = || stream::repeat_with(|| std::io::Result::Ok(&CHUNK[..])).take(1 << 14);
    let count = |body: axum::body::Body| {
        body.into_data_stream().fold(0, |length, data| async move { length + data.unwrap().len() })
    };
    let app = Router::new().route(
        "/",
        routing::get(move || async move { axum::body::Body::from_stream(gibibyte()) })
            .put(move |body| count(body).map(|length| length.to_string())),
    );
    let (_file, path) =
        policy("server.deadline.total = '5m'\ndependencies.upstream.deadline.total = '5m'");
    let (gateway, client) =
        (Gateway::start(&serve(app).await, &["--policy", &path]).await, reqwest::Client::new());
    let before = gateway.memory("VmRSS");

    let uploaded = client
        .put(&gateway.url)
        .body(reqwest::Body::wrap_stream(gibibyte()))
        .send()
        .await
        .unwrap()
        .text()
        .await
        .unwrap();
    let downloaded = count(axum::body::Body::from_stream(
        client.get(&gateway.url).send().await.unwrap().bytes_stream(),
    ))
    .await;
    let added = gateway.memory("VmHWM") - before;
    println!("peak memory added: {added} KiB");
    assert!(uploaded.parse() == Ok(1 << 30) && downloaded == 1 << 30 && added < 16 << 10);
}

/// Calls `url` from eight tasks until `stop` is set. Counts the answers, and the callers whose
/// connection failed.
fn load(url: String, stop: Arc<AtomicBool>) -> impl Future<Output = (usize, usize)> {
    let caller = move |_| {
        let (url, stop, client) = (url.clone(), stop.clone(), plain());
        tokio::spawn(async move {
            let mut answered = 0;
            while !stop.load(SeqCst) {
                let Ok(response) = client.post(&url).send().await else { return (answered, 1) };
                assert_eq!(
                    (response.status().as_u16(), &*response.text().await.unwrap()),
                    (200, "ok")
                );
                answered += 1;
            }
            (answered, 0)
        })
    };
    let callers = join_all((0..8).map(caller).collect::<Vec<_>>());
    callers.map(|callers| {
        callers
            .into_iter()
            .map(Result::unwrap)
            .fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1))
    })
}

#[tokio::test]
async fn the_policy_changes_under_load_through_a_bad_file_and_back() {
    let text = |total| {
        format!(
            "[dependencies.upstream]\ndeadline.total = '{total}'\noperations.bad = {{ route = 'GET /bad', circuit = {{ consecutive_failures = 1, open_for = '1h' }} }}"
        )
    };
    let upstream = Upstream::by(|seen| {
        if seen.head.uri == "/bad" { reply(500) } else { reply(200).after(10).text("ok") }
    });
    let (file, path) = policy(&text("9s"));
    let gateway = Gateway::start(&backend(&upstream).await, &["--policy", &path]).await;
    let bad = async || {
        plain().get(format!("{}/bad", gateway.url)).send().await.unwrap().status().as_u16()
    };
    assert_eq!(bad().await, 500);

    let stop = Arc::<AtomicBool>::default();
    let calls = load(gateway.url.clone(), stop.clone());
    for (text, seconds) in [(text("5s"), 4), (text("5"), 4), (text("9s"), 8)] {
        std::fs::write(&file, text).unwrap();
        wait(2000).await;
        assert_eq!(
            (
                upstream.seen().pop().unwrap().budget().unwrap().saturating_sub(1) / 1000,
                bad().await
            ),
            (seconds, 503)
        );
    }
    stop.store(true, SeqCst);
    assert_eq!(calls.await, (upstream.calls() - 1, 0));
    assert!(gateway.log.lock().contains("has no unit"));
}

#[tokio::test]
async fn sigterm_under_load_loses_no_accepted_request() {
    let upstream = upstream([reply(200).after(150).text("ok")]);
    let mut gateway = Gateway::start(&backend(&upstream).await, &[]).await;
    let calls = load(gateway.url.clone(), Arc::default());
    wait(500).await;
    signal(gateway.process.id().unwrap(), "TERM");
    wait(200).await;
    assert!(gateway.admin("/readyz").await.contains("shutting down"));
    assert_eq!(calls.await.0, upstream.calls());
    assert!(gateway.process.wait().await.unwrap().success() && upstream.calls() > 16);
}

#[tokio::test]
async fn a_second_ctrl_c_stops_it_at_once() {
    let upstream = upstream([hang()]);
    let mut gateway = Gateway::start(&backend(&upstream).await, &[]).await;
    let _call = tokio::spawn(plain().get(&gateway.url).send());
    while upstream.calls() == 0 {
        wait(5).await;
    }
    signal(gateway.process.id().unwrap(), "INT");
    wait(1000).await;
    assert!(gateway.admin("/readyz").await.contains("shutting down"));

    signal(gateway.process.id().unwrap(), "INT");
    tokio::time::timeout(ms(5000), gateway.process.wait()).await.unwrap().unwrap();
}

#[tokio::test]
async fn it_serves_stale_copies_and_runs_keyed_writes_once() {
    let (folder, (_file, path)) =
        (tempfile::tempdir().unwrap(), policy("dependencies.upstream.fallback.stale_for = '1m'"));
    let (upstream, store) = (
        upstream([reply(200).text("copy"), reply(500)]),
        format!("sqlite://{}/store.db", folder.path().display()),
    );
    let gateway = Gateway::start(
        &backend(&upstream).await,
        &["--policy", &path, "--store", &store, "--scope-header", "x-user"],
    )
    .await;
    for _ in 0..2 {
        assert_eq!(plain().get(&gateway.url).send().await.unwrap().text().await.unwrap(), "copy");
    }

    upstream.switch_to([reply(429).header("x-should-retry", "false"), reply(201)]);
    let write = async |user| {
        plain()
            .post(&gateway.url)
            .header("idempotency-key", "k")
            .header(user, "ann")
            .send()
            .await
            .unwrap()
            .status()
            .as_u16()
    };
    assert_eq!(
        [
            write("x-other").await,
            write("x-user").await,
            write("x-user").await,
            write("x-user").await
        ],
        [400, 429, 201, 201]
    );
    let writes = || upstream.seen().iter().filter(|seen| seen.head.method == "POST").count();
    assert_eq!(writes(), 2);

    upstream.switch_to([reply(201).after(300)]);
    let late =
        || plain().post(&gateway.url).header("idempotency-key", "late").header("x-user", "ann");
    assert_eq!(
        late()
            .header("connect-timeout-ms", "50")
            .header("grpc-timeout", "50m")
            .send()
            .await
            .unwrap()
            .status(),
        504
    );
    wait(1500).await;
    assert_eq!(
        (
            late().send().await.unwrap().status().as_u16(),
            upstream.seen().last().unwrap().header("connect-timeout-ms")
        ),
        (201, None)
    );
}

#[tokio::test]
#[ignore = "needs promtool; run .ci/interop"]
async fn promtool_accepts_the_metrics_and_the_rules() {
    let gateway = Gateway::start(&backend(&upstream([reply(200), reply(503)])).await, &[]).await;
    for _ in 0..12 {
        plain().get(&gateway.url).send().await.unwrap();
    }
    wait(1100).await;
    let metrics = gateway.admin("/metrics").await;
    assert!(metrics.contains("seawall_circuits") && metrics.contains("seawall_refusals_total"));
    let mut check = Command::new("promtool")
        .args(["check", "metrics"])
        .stdin(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    check.stdin.take().unwrap().write_all(metrics.as_bytes()).await.unwrap();
    assert!(check.wait().await.unwrap().success());
    let rules = concat!(env!("CARGO_MANIFEST_DIR"), "/../../ops/alerts.yml");
    assert!(
        Command::new("promtool").args(["check", "rules", rules]).status().await.unwrap().success()
    );
}

#[tokio::test]
async fn a_store_needs_a_scope_header() {
    let arguments = ["--upstream", "http://127.0.0.1:9", "--store", "sqlite::memory:"];
    let refused = seawall_interop::example("gateway").args(arguments).output().await.unwrap();
    let printed = String::from_utf8(refused.stderr).unwrap();
    assert!(refused.status.code() == Some(2) && printed.contains("--scope-header"), "{printed}");
}
