//! Logs, spans and metrics.

use std::io;

use metrics_exporter_prometheus::PrometheusBuilder;
use seawall_tests::prelude::*;
use tracing::Instrument;
use tracing_subscriber::fmt::format::FmtSpan;

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn log_of(spans: FmtSpan, work: impl Future<Output = ()>) -> String {
    // With a second subscriber alive, tracing asks each thread's own, not whichever came first.
    let _other = tracing::Dispatch::new(tracing_subscriber::registry());
    let log = Log::default();
    let writer = log.clone();
    let subscriber = tracing_subscriber::fmt()
        .with_ansi(false)
        .without_time()
        .with_span_events(spans)
        .with_writer(move || writer.clone());
    tracing::subscriber::with_default(subscriber.finish(), || in_paused_time(work));
    String::from_utf8(log.0.lock().clone()).unwrap()
}

#[test]
fn each_attempt_has_a_span_under_the_callers_and_each_retry_one_line() {
    let log = log_of(FmtSpan::CLOSE, async {
        let request = request("GET", "http://a.test/hunter2?hunter2")
            .and("authorization", "hunter2")
            .with(Options::new().partition("hunter2"));
        let call =
            client(&wall(|_| {}), &upstream([reply(503), reset(), reply(200)])).send(request);
        call.instrument(tracing::info_span!("caller")).await.unwrap();
    });
    let attempts: Vec<_> = log.lines().filter(|line| line.contains("caller:attempt{")).collect();
    assert_eq!((attempts.len(), log.matches("retrying").count()), (3, 2), "{log}");
    for field in [
        "http.request.method=\"GET\"",
        "server.address=\"a.test\"",
        "server.port=80",
        "http.response.status_code=503",
        "error.type=",
    ] {
        assert!(attempts[0].contains(field), "{field} in {log}");
    }
    assert!(
        attempts[2].contains("http.request.resend_count=2") && !attempts[2].contains("error.type")
    );
    assert!(!log.contains("hunter2") && !log.contains(" ERROR ") && !log.contains("WARN"));
}

#[test]
fn an_outage_at_ten_thousand_calls_a_second_does_not_flood_the_log() {
    let log = log_of(FmtSpan::NONE, async {
        let client = client(&wall(|_| {}), &upstream([reply(503)]));
        for _ in 0..300 {
            (0..100).for_each(|_| {
                drop(tokio::spawn(client.send(get().with(Options::new().operation("a\nb")))))
            });
            wait(10).await;
        }
    });
    assert!(
        log.lines().count() < 60
            && log.contains("circuit opened")
            && log.lines().all(|line| line.contains("seawall")),
        "{log}"
    );
}

fn metrics_after(work: impl AsyncFnOnce(&Seawall)) -> String {
    let recorder = PrometheusBuilder::new().set_buckets(&[0.1, 1.0]).unwrap().build_recorder();
    metrics::with_local_recorder(&recorder, || {
        in_paused_time(async {
            let wall = wall(|all| {
                (all.bulkhead.limit, all.bulkhead.queue, all.deadline.total) =
                    (Some(1.into()), 1, ms(500).into())
            });
            tokio::spawn(wall.record_metrics());
            work(&wall).await;
            wait(1000).await;
        });
    });
    recorder.handle().render()
}

#[test]
fn every_metric_that_the_alerts_the_dashboard_and_the_manual_name_is_emitted() {
    let metrics = metrics_after(async |wall| {
        let stack = wall
            .dependency("a")
            .http()
            .fallback(Rung::value("empty", Response::new(String::new())).into());
        let client = stack.layer(upstream([reply(200), hang(), reply(503)]));
        client.send(get()).await.unwrap();
        join_all((0..3).map(|_| client.send(get()))).await;
        for _ in 0..10 {
            client.send(get()).await.unwrap();
        }
        let policy = Policy::new().defaults(|all| {
            (all.observe_only, all.max_keys, all.hedge.enabled, all.hedge.delay) =
                (true, 1, true, Some(ms(1)))
        });
        wall.set_policy(policy).unwrap();
        client.send(get()).await.unwrap();
        stack
            .layer(upstream([reply(200).after(5)]))
            .send(request("GET", "http://b.test/"))
            .await
            .unwrap();
        wall.shutdown(ms(1)).drain(async { io::Result::Ok(()) }).await.unwrap();
    });
    assert!(
        metrics.contains(r#"seawall_calls_total{dependency="a",operation="",outcome="success"} 2"#),
        "{metrics}"
    );
    assert!(
        metrics.contains(r#"seawall_circuits{dependency="a",operation="",state="open"} 1"#),
        "{metrics}"
    );

    let shipped = [
        include_str!("../../../ops/alerts.yml"),
        include_str!("../../../ops/dashboard.json"),
        include_str!("../../../docs/telemetry.md"),
    ];
    serde_json::from_str::<serde_json::Value>(shipped[1]).unwrap();
    for text in shipped {
        let names: Vec<_> = text
            .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .filter(|word| word.starts_with("seawall_"))
            .collect();
        assert!(names.len() > 5);
        for name in names {
            assert!(metrics.contains(&format!("\n{name}")), "{name} is not in\n{metrics}");
        }
    }
}

#[test]
fn labels_are_bounded() {
    let metrics = metrics_after(async |wall| {
        let client = client(wall, &upstream([reply(200)]));
        for index in 0..700 {
            client
                .send(get().with(Options::new().operation(index.to_string()).partition("tenant-7")))
                .await
                .unwrap();
        }
    });
    assert_eq!(metrics.matches("\nseawall_calls_total").count(), 501);
    assert!(
        metrics.contains(r#"operation="other",outcome="success"} 200"#)
            && !metrics.contains("tenant-7")
    );
}
