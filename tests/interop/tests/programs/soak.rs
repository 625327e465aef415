//! The gateway under mixed faults, cancellations, slow readers, reloads and ever-new keys.
//!
//! `SEAWALL_SOAK_SECONDS` sets its length.

#![cfg(target_os = "linux")]

use std::time::Instant;

use axum::Router;
use axum::response::IntoResponse;
use http::StatusCode;
use rand::random_range;
use seawall_interop::{Gateway, plain, size};
use seawall_tests::loopback::serve;
use seawall_tests::prelude::*;

async fn misbehave(request: axum::extract::Request) -> axum::response::Response {
    let body = |body| axum::body::Body::new(body).into_response();
    match random_range(0..100) {
        _ if request.uri() == "/healthy" => "ok".into_response(),
        0..8 => StatusCode::SERVICE_UNAVAILABLE.into_response(),
        8..10 => (StatusCode::TOO_MANY_REQUESTS, [("retry-after-ms", "5")]).into_response(),
        10..11 => wait(60_000).map(IntoResponse::into_response).await,
        11..14 => body(broken()),
        14..15 => body(trickle(20)),
        _ => body(chunks([vec![7; random_range(0..20_000)]])),
    }
}

fn policy(round: usize) -> String {
    format!(
        "server = {{ max_keys = 500, bulkhead.limit = {} }}
         [dependencies.upstream]
         max_keys = 500
         deadline = {{ total = '400ms', attempt = '200ms' }}
         retry.backoff.base = '2ms'
         bulkhead.limit = {}
         hedge.enabled = {}
         fallback = {{ stale_for = '1m', stale_bytes = '2 MiB' }}",
        24 + round % 20,
        round % 24 + 8,
        if round % 7 == 6 { "oops" } else { ["true", "false"][round % 2] },
    )
}

async fn one_call(client: &reqwest::Client, url: &str) -> Option<()> {
    let path = format!("{url}/new.Service/M{}", random_range(0..u64::MAX));
    let request = match random_range(0..10) {
        0 => client.post(path).header("content-type", "application/grpc"),
        1 => client.put(path).body(vec![7; 5000]),
        2..6 => client.get(path),
        _ => client.get(format!("{url}/{}", random_range(0..50))),
    };
    let mut response =
        request.timeout(ms(if random_range(0..20) == 0 { 2 } else { 2000 })).send().await.ok()?;
    let is_slow = random_range(0..30) == 0;
    while response.chunk().await.ok()?.is_some() {
        wait(if is_slow { 50 } else { 0 }).await;
    }
    Some(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes half a minute; run .ci/interop"]
async fn memory_and_descriptors_stay_flat_and_everything_is_given_back() {
    let (length, file) = (
        ms(1000 * size("SEAWALL_SOAK_SECONDS", 24) as u64),
        tempfile::NamedTempFile::new().unwrap(),
    );
    std::fs::write(&file, policy(0)).unwrap();
    let upstream = serve(Router::new().fallback(misbehave)).await;
    let gateway =
        Gateway::start(&upstream, &["--policy", &file.path().display().to_string()]).await;
    let began = Instant::now();
    let caller = |_| {
        let (client, url) = (plain(), gateway.url.clone());
        tokio::spawn(async move {
            let mut calls = 0;
            while began.elapsed() < length {
                one_call(&client, &url).await;
                calls += 1;
            }
            calls
        })
    };
    let (callers, mut samples) = (join_all((0..32).map(caller).collect::<Vec<_>>()), Vec::new());
    while began.elapsed() < length {
        wait(2000).await;
        std::fs::write(&file, policy(samples.len() + 1)).unwrap();
        samples.push((
            gateway.memory("VmRSS"),
            std::fs::read_dir(format!("/proc/{}/fd", gateway.process.id().unwrap()))
                .unwrap()
                .count(),
        ));
    }
    let calls: u64 = callers.await.into_iter().map(Result::unwrap).sum();

    let (halfway, end) = (samples[samples.len() / 2], samples[samples.len() - 1]);
    println!("{calls} calls; (KiB, descriptors) halfway {halfway:?}, at the end {end:?}");
    assert!(
        end.0 < halfway.0 + halfway.0 / 4
            && samples.iter().all(|(_, descriptors)| *descriptors < 200)
    );
    wait(1500).await;
    for _ in 0..3 {
        assert_eq!(
            plain().get(format!("{}/healthy", gateway.url)).send().await.unwrap().status(),
            200
        );
    }
    let status: serde_json::Value = serde_json::from_str(&gateway.admin("/status").await).unwrap();
    for keys in [&status["server"]["keys"], &status["dependencies"][0]["keys"]]
        .map(|keys| keys.as_array().unwrap())
    {
        assert!(
            keys.len() <= 501 && keys.iter().all(|key| key["in_flight"] == 0 && key["queued"] == 0)
        );
    }
    assert!(!gateway.log.lock().contains("panicked"));
}
