//! nginx in front of a server that counts what it applies.

use std::collections::HashSet;

use axum::Router;
use seawall_interop::daemon::{Daemon, reserved_port};
use seawall_reqwest::Client;
use seawall_tests::loopback::serve;
use seawall_tests::prelude::*;

struct Nginx {
    config: String,
    _port: tokio::net::TcpSocket,
    address: std::net::SocketAddr,
    applied: Arc<Mutex<Vec<String>>>,
}

impl Nginx {
    async fn new() -> Self {
        let ((_port, address), applied) = (reserved_port(), Arc::<Mutex<Vec<String>>>::default());
        let record = applied.clone();
        let backend = serve(Router::new().fallback(move |id: String| async move {
            record.lock().push(id);
            wait(5).await;
        }))
        .await;
        let config = format!(
            "limit_req_zone $server_port zone=quota:1m rate=2r/s; limit_req_status 429;
               server {{ listen {address};
                 location /limited {{ limit_req zone=quota; add_header Retry-After 1 always; proxy_pass {backend}; }}
                 location / {{ proxy_pass {backend}; }} }}"
        );
        Self { config, _port, address, applied }
    }

    async fn start(&self) -> Daemon {
        let process = Daemon::nginx("master_process off;", &self.config);
        for _ in 0..500 {
            if tokio::net::TcpStream::connect(self.address).await.is_ok() {
                return process;
            }
            wait(10).await;
        }
        panic!("nginx did not start");
    }
}

#[tokio::test]
#[ignore = "needs nginx; run .ci/interop"]
async fn its_rate_limit_is_waited_out() {
    let nginx = Nginx::new().await;
    let (_process, client) =
        (nginx.start().await, Client::new(Seawall::default().dependency("nginx")).unwrap());
    let began = std::time::Instant::now();
    let responses = join_all(
        ["a", "b"]
            .map(|id| client.post(format!("http://{}/limited", nginx.address)).body(id).send()),
    )
    .await;
    let attempts: u32 = responses
        .into_iter()
        .map(|response| {
            Report::of(response.unwrap().error_for_status().unwrap().extensions()).attempts
        })
        .sum();
    assert!(attempts == 3 && began.elapsed() >= ms(1000) && nginx.applied.lock().len() == 2);
}

#[tokio::test]
#[ignore = "needs nginx; run .ci/interop"]
async fn killing_it_under_load_applies_no_post_twice() {
    let (nginx, wall) = (Nginx::new().await, Seawall::default());
    let (mut process, events, client) =
        (nginx.start().await, Events::of(&wall), Client::new(wall.dependency("nginx")).unwrap());
    let mut calls = Vec::new();
    for id in 0..1500 {
        calls.push(tokio::spawn(
            client.post(format!("http://{}/", nginx.address)).body(id.to_string()).send(),
        ));
        wait(1).await;
        match id % 300 {
            100 => process.signal("KILL"),
            108 => process = nginx.start().await,
            _ => {}
        }
    }
    let results = join_all(calls).await;
    let applied = nginx.applied.lock();
    let distinct: HashSet<_> = applied.iter().cloned().collect();
    assert!(
        distinct.len() == applied.len() && applied.len() > 500 && !events.named("Retry").is_empty()
    );
    for (id, result) in results.into_iter().enumerate() {
        match result.unwrap() {
            Ok(response) => assert!(response.status() == 200 && distinct.contains(&id.to_string())),
            Err(error) => {
                assert!(error.effect() == Effect::Unknown || !distinct.contains(&id.to_string()))
            }
        }
    }
}
