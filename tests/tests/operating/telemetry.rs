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
        let down = wall.dependency("down").http().layer(upstream([reply(503)]));
        for _ in 0..10 {
            let _ = down.send(get()).await;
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
            // The tests of the ledger and the outbox check theirs.
            .filter(|name| {
                !name.starts_with("seawall_ledger_") && !name.starts_with("seawall_outbox_")
            })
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

fn grpc_call(path: &str) -> Request<Body> {
    request("POST", &format!("http://a.test{path}")).and("content-type", "application/grpc")
}

#[test]
fn invented_grpc_methods_keep_no_key_or_label_in_a_server_or_a_proxy() {
    let metrics = metrics_after(async |wall| {
        wall.set_policy(Policy::new()).unwrap();
        let upstream = Upstream::by(|seen| match seen.head.uri.path().split('/').nth(1) {
            Some("shop.Real") => reply(200).header("grpc-status", "0"),
            Some("invented.Unimplemented") => reply(200).header("grpc-status", "12").after(10),
            _ => reply(404).after(10),
        });
        let proxy = wall.server().layer(client(wall, &upstream));
        for batch in 0..600 {
            let service = ["Unimplemented", "NotFound"][batch % 2];
            let call = |index| grpc_call(&format!("/invented.{service}/M{batch}x{index}"));
            join_all((0..20).map(|index| proxy.send(call(index)))).await;
        }
        proxy.send(grpc_call("/shop.Real/Get")).await.unwrap();

        let snapshot = wall.snapshot();
        for side in [&snapshot.server, &snapshot.dependencies[0]] {
            let names: Vec<_> = side.keys.iter().map(|key| key.operation.as_deref()).collect();
            assert_eq!(names, [None, Some("shop.Real/Get")]);
        }
    });
    assert!(!metrics.contains("invented"));
    for side in ["server", "a"] {
        for (operation, calls) in [("", 12_000), ("shop.Real/Get", 1)] {
            let labels =
                format!(r#"dependency="{side}",operation="{operation}",outcome="success""#);
            assert!(metrics.contains(&format!("calls_total{{{labels}}} {calls}\n")), "{metrics}");
        }
    }
}

#[test]
fn a_method_that_is_turned_away_before_it_is_looked_up_gets_no_label() {
    let metrics = metrics_after(async |wall| {
        let full = Policy::new()
            .server(|all| (all.bulkhead.limit, all.bulkhead.queue) = (Some(1.into()), 0));
        wall.set_policy(full).unwrap();
        let handler = upstream([reply(200).header("grpc-status", "0")]);
        let server = wall.server().layer(handler.clone());
        server.send(grpc_call("/shop.Real/Get")).await.unwrap();

        // One of each pair is shed, and the other is refused by authentication.
        handler.switch_to([reply(200).header("grpc-status", "16").after(10)]);
        for index in 0..100 {
            join_all(
                ["A", "B"]
                    .map(|name| server.send(grpc_call(&format!("/invented.{name}/M{index}")))),
            )
            .await;
        }
        // A method that has once been answered stays known.
        handler.switch_to([reply(200).header("grpc-status", "12")]);
        server.send(grpc_call("/shop.Real/Get")).await.unwrap();
        assert_eq!(wall.snapshot().server.keys.len(), 2);
    });
    assert!(!metrics.contains("invented") && metrics.contains(r#"Get",outcome="success"} 2"#));
}
