//! What a call costs as each input grows, and on the paths that are not the happy one.

use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{HeaderName, HeaderValue};
use http_body_util::Full;
use seawall::settings::{Backoff, Limit, Rate};
use seawall::{Custom, Options, Policy, Reconciled, Rung, Seawall, Settings};
use seawall_benches::race::{Mode, contender, runtime, table, times};
use seawall_benches::work::{HttpRequest, Leaf, Work, http_request};
use seawall_benches::workloads::read_body;
use tower::{Layer, Service, ServiceExt, service_fn};

const LEAF: Leaf = Leaf { pends: true };

fn wall(change: fn(&mut Settings)) -> Seawall {
    Seawall::new(Policy::new().defaults(change)).unwrap()
}

fn main() {
    let runtime = runtime();
    let mut table = table(["Case", "ns a call, over the bare service"]);
    macro_rules! row {
        ($name:expr, $service:expr, $request:expr) => {{
            let request = $request;
            let mut pair = [
                contender(&runtime, Mode::InTurn, LEAF, request.clone(), read_body),
                contender(&runtime, Mode::InTurn, $service, request, read_body),
            ];
            let times = times(&mut pair, Mode::InTurn);
            table.add_row([$name.to_string(), format!("{:.0}", times[1] - times[0])]);
        }};
    }
    let client = |wall: Seawall| wall.dependency("leaf").http().layer(LEAF);
    let changed = |change: Box<dyn Fn(&mut HttpRequest) + Send + Sync>| {
        let change = std::sync::Arc::new(change);
        move |index| {
            let mut request = http_request(index);
            change(&mut request);
            request
        }
    };

    for keys in [1, 10_000] {
        let next = std::sync::atomic::AtomicU32::new(0);
        let name =
            move || (next.fetch_add(1, std::sync::atomic::Ordering::Relaxed) % keys).to_string();
        let request = changed(Box::new(move |request| {
            drop(request.extensions_mut().insert(Options::new().operation(name())))
        }));
        row!(format!("{keys} keys in turn"), client(wall(|_| {})), request);
    }
    for routes in [1, 20_000] {
        let policy = (0..routes).fold(Policy::new(), |policy, index| {
            let route = if index == 0 {
                "GET /items/{id}".to_owned()
            } else {
                format!("GET /other/{index}/{{id}}")
            };
            policy.operation("leaf", index.to_string(), move |operation| {
                operation.route = Some(route.clone())
            })
        });
        row!(
            format!("{routes} routes in the policy"),
            client(Seawall::new(policy).unwrap()),
            http_request
        );
    }
    for count in [0, 100] {
        let header = |index| {
            (
                HeaderName::try_from(format!("x-header-{index}")).unwrap(),
                HeaderValue::from_static("some value"),
            )
        };
        let headers: http::HeaderMap = (0..count).map(header).collect();
        row!(
            format!("{count} headers"),
            client(wall(|_| {})),
            changed(Box::new(move |request| *request.headers_mut() = headers.clone()))
        );
    }
    for size in [0, 64 << 20] {
        let body = Bytes::from(vec![7; size]);
        row!(
            format!("a body of {size} bytes"),
            client(wall(|_| {})),
            changed(Box::new(move |request| *request.body_mut() = Full::new(body.clone())))
        );
    }
    row!("the server stack", Seawall::default().server().layer(LEAF), http_request);
    row!("hedging on", client(wall(|all| all.hedge.enabled = true)), http_request);
    row!(
        "pacing on",
        client(wall(
            |all| (all.pace.rate, all.pace.burst) = (Some(Rate::per_second(u32::MAX)), 1000)
        )),
        http_request
    );
    let scoped = changed(Box::new(|request| {
        drop(request.extensions_mut().insert(Options::new().scope("me")))
    }));
    row!(
        "keeping a stale copy",
        client(wall(|all| all.fallback.stale_for = Some(Duration::from_secs(60)))),
        scoped.clone()
    );
    let metered = wall(|_| {});
    metrics_exporter_prometheus::PrometheusBuilder::new().install_recorder().unwrap();
    runtime.spawn(metered.record_metrics());
    row!("metrics on", client(metered), http_request);

    let failing = ServiceExt::<HttpRequest>::map_response(
        LEAF,
        |mut response: <HttpRequest as Work>::Response| {
            *response.status_mut() = http::StatusCode::SERVICE_UNAVAILABLE;
            response
        },
    );
    let never_open = |all: &mut Settings| {
        (all.circuit.consecutive_failures, all.retry.attempts) = (Some(1_000_000), 1);
        all.fallback.stale_for = Some(Duration::from_secs(600));
    };
    let stack = || wall(never_open).dependency("leaf").http();
    row!("a failure", stack().layer(failing.clone()), http_request);
    let at_once = wall(|all| {
        (all.circuit.consecutive_failures, all.retry.backoff) =
            (Some(1_000_000), Backoff::fixed(Duration::ZERO));
        all.retry.budget = Limit::Unlimited;
    });
    row!(
        "three failed attempts",
        at_once.dependency("leaf").http().layer(failing.clone()),
        http_request
    );
    let rungs = [
        ("a value", Rung::value("value", HttpRequest::answer())),
        ("a function", Rung::function("function", |_, _| async { Ok(HttpRequest::answer()) })),
        ("a service", Rung::service("service", LEAF)),
    ];
    for (name, rung) in rungs {
        row!(
            format!("a failure, then {name}"),
            stack().fallback(rung.into()).layer(failing.clone()),
            http_request
        );
    }
    let reconcile =
        Rung::reconcile("ask", |_, _| async { Ok(Reconciled::Completed(HttpRequest::answer())) });
    let write = changed(Box::new(|request| *request.method_mut() = http::Method::POST));
    row!(
        "a failure, then a reconciler",
        stack().fallback(reconcile.into()).layer(failing.clone()),
        write
    );
    let stale = stack();
    runtime.block_on(async { read_body(stale.layer(LEAF).oneshot(scoped(0)).await).await });
    row!("a failure, then a stale copy", stale.layer(failing), scoped);

    for waiting in [10, 10_000, 100_000] {
        let least = (0..5).map(|_| runtime.block_on(drain(waiting))).min().unwrap();
        table.add_row([
            format!("{waiting} calls waiting, with their tasks"),
            (least / waiting).as_nanos().to_string(),
        ]);
    }
    println!("{table}");
}

/// Queues all the calls behind one slot, and then lets them through.
async fn drain(waiting: u32) -> Duration {
    let wall = wall(|all| all.bulkhead.limit = Some(1.into()));
    let mut client = wall
        .dependency("leaf")
        .stack(Custom::new())
        .layer(service_fn(|_: u32| async { std::io::Result::Ok(()) }));
    let began = Instant::now();
    let calls: Vec<_> = (0..=waiting).map(|index| client.call(index)).collect();
    for call in calls.into_iter().rev().map(tokio::spawn).collect::<Vec<_>>() {
        call.await.unwrap().unwrap();
    }
    began.elapsed()
}
