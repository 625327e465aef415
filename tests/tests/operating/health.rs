//! Readiness, and the requests that ask for it.

use axum::{Router, routing};
use futures_util::future::BoxFuture;
use seawall::ops::Standing::{self, Degraded, NotReady, Ready};
use seawall_tests::prelude::*;

/// Calls each operation for some seconds, probing as an orchestrator would.
async fn after(
    seconds: u32,
    operations: &[&'static str],
    wall: &Seawall,
    upstream: &Upstream,
) -> Standing {
    let mut status = Ready;
    for _ in 0..seconds * 20 {
        for &name in operations {
            let _ = client(wall, upstream)
                .send(get().and("name", name).with(Options::new().operation(name)))
                .await;
        }
        wait(50).await;
        status = wall.probes().readiness().await.status;
    }
    status
}

fn half_dead() -> Upstream {
    Upstream::by(|seen| reply(if seen.header("name") == Some("dead") { 500 } else { 200 }))
}

#[tokio::test(start_paused = true)]
async fn only_a_critical_dependency_that_is_wholly_down_for_ten_seconds_fails_readiness() {
    let (critical, upstream) = (fail_fast(|all| all.critical = true), half_dead());
    assert_eq!(after(1, &["alive"], &critical, &upstream).await, Ready);
    assert_eq!(after(20, &["alive", "dead"], &critical, &upstream).await, Degraded);
    assert_eq!(after(11, &["dead"], &critical, &upstream).await, NotReady);

    assert_eq!(
        after(10, &["dead"], &fail_fast(|all| all.critical = true), &upstream).await,
        Degraded
    );
    assert_eq!(after(20, &["dead"], &fail_fast(|_| {}), &upstream).await, Degraded);
}

#[tokio::test(start_paused = true)]
async fn a_replica_with_no_traffic_becomes_ready_again() {
    let (wall, upstream) = (wall(|all| all.critical = true), half_dead());
    assert_eq!(after(12, &["dead"], &wall, &upstream).await, NotReady);
    assert_eq!(after(11, &[], &wall, &upstream).await, Degraded);
}

fn open_for_a_minute() -> Seawall {
    wall(|all| (all.critical, all.circuit.open_for) = (true, Some(ms(60_000))))
}

#[tokio::test(start_paused = true)]
async fn a_critical_dependency_is_not_ready_for_as_long_as_it_would_refuse_every_call() {
    let (wall, upstream) = (open_for_a_minute(), half_dead());
    assert_eq!(after(9, &["dead"], &wall, &upstream).await, Degraded);
    assert_eq!(after(3, &["dead"], &wall, &upstream).await, NotReady);
    assert_eq!(after(45, &[], &wall, &upstream).await, NotReady);
    // The circuit is now due to probe, which takes traffic.
    assert_eq!(after(5, &[], &wall, &upstream).await, Degraded);
}

#[tokio::test(start_paused = true)]
async fn one_open_circuit_does_not_keep_an_idle_replica_out_of_service() {
    let (wall, upstream) = (open_for_a_minute(), half_dead());
    after(1, &["alive"], &wall, &upstream).await;
    assert_eq!(after(25, &["dead"], &wall, &upstream).await, NotReady);
    assert_eq!(after(11, &[], &wall, &upstream).await, Degraded);
}

fn check_of(upstream: &Upstream) -> impl Fn() -> BoxFuture<'static, Result<(), BoxError>> + use<> {
    let upstream = upstream.clone();
    move || upstream.send(get()).map(|result| result.map(drop)).boxed()
}

#[tokio::test(start_paused = true)]
async fn checks_run_in_the_background_and_probes_answer_at_once() {
    let (slow, hung) = (upstream([reset().after(300)]), upstream([hang()]));
    let probes = Seawall::default()
        .probes()
        .check("cache", ms(1000), check_of(&slow))
        .critical_check("db", ms(1000), check_of(&hung));
    let findings = async || {
        let findings = probes.readiness().await.findings;
        findings.iter().map(|finding| (finding.status, finding.problem)).collect::<Vec<_>>()
    };
    let unfinished = "the check has not finished yet";
    assert_eq!(findings().await, [(Degraded, unfinished), (NotReady, unfinished)]);
    assert_eq!(slow.now(), 100);

    for _ in 0..30 {
        wait(1001).await;
        let began = slow.now();
        let expected = [(Degraded, "the check failed"), (NotReady, "the check timed out")];
        assert_eq!((findings().await, slow.now()), (expected.to_vec(), began));
    }

    // The result is fresh although nobody has asked for a while, and asking runs no check.
    hung.switch_to([reply(200)]);
    wait(10_000).await;
    let calls = hung.calls();
    for _ in 0..100 {
        assert_eq!(probes.readiness().await.status, Degraded);
    }
    drop(probes);
    wait(10_000).await;
    assert_eq!(hung.calls(), calls);
}

#[test]
fn a_check_may_be_added_before_there_is_a_runtime_and_may_panic() {
    let runs = Mutex::new(0);
    let probes = Seawall::default().probes().critical_check("db", ms(1000), move || {
        *runs.lock() += 1;
        assert!(*runs.lock() > 1, "the first run panics");
        async { std::io::Result::Ok(()) }
    });
    in_paused_time(async {
        assert_eq!(probes.readiness().await.status, NotReady);
        wait(1500).await;
        assert_eq!(probes.readiness().await.status, Ready);
    });
}

/// A server whose only slot is taken for as long as the second value is kept.
fn full_server() -> (Seawall, impl Sized) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let policy = "[server]
        bulkhead = { limit = 1, queue = 0 }
        operations.ping = { route = 'GET /internal/ping', health_check = true }
        operations.news = { route = 'GET /news/health', health_check = false }
        operations.ready = { route = 'GET /readyz', deadline.total = '1s' }";
    std::fs::write(&file, policy).unwrap();
    let wall = Seawall::from_file(file.path()).unwrap();
    let busy = wall.server().layer(upstream([hang()])).call(get());
    (wall, busy)
}

#[tokio::test(start_paused = true)]
async fn a_full_server_answers_health_checks_and_nothing_else() {
    let (wall, _busy) = full_server();
    let routed = Router::new()
        .route("/health", routing::get(""))
        .route("/api/v1/health", routing::get(""))
        .route("/users/{name}", routing::get(""))
        .nest("/internal", seawall_axum::health(wall.probes()))
        .fallback("")
        .layer(wall.server());
    let unrouted = wall.server().layer(upstream([reply(200)]));
    let cases = [
        ("GET /health", [200, 200]),
        ("HEAD /healthz", [200, 200]),
        ("GET /readyz", [200, 200]),
        ("GET /internal/livez", [200, 200]),
        ("GET /actuator/health/liveness", [200, 200]),
        ("GET /internal/ping", [200, 200]),
        // Only a router can tell that these are a fixed route and a user's name.
        ("GET /api/v1/health", [200, 503]),
        ("GET /users/healthz", [503, 200]),
        ("GET /patients/7/health", [503, 503]),
        ("GET /news/health", [503, 503]),
        ("POST /health", [503, 503]),
        ("GET /unhealthz", [503, 503]),
        ("GET /live", [503, 503]),
    ];
    for (line, expected) in cases {
        let (method, path) = line.split_once(' ').unwrap();
        let statuses = [
            routed.send(request(method, path)).await.unwrap().status(),
            unrouted.send(request(method, path)).await.unwrap().status(),
        ];
        assert_eq!(statuses, expected, "{line}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_servers_circuit_neither_counts_nor_refuses_health_checks() {
    let handler = upstream([reply(503)]);
    let server = CircuitLayer::server().layer(handler.clone());
    for (path, calls) in [("/readyz", 30), ("/work", 40), ("/livez", 70)] {
        for _ in 0..30 {
            server.send(request("GET", path)).await.unwrap();
        }
        assert_eq!(handler.calls(), calls, "{path}");
    }
}
