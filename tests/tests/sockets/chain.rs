//! Three hops in a row: HTTP, gRPC and HTTP again.

use axum::Router;
use seawall_tests::loopback::{hyper_client, serve};
use seawall_tests::prelude::*;
use tonic::transport::Channel;

/// The budget that each hop received, and how many handlers are at work.
#[derive(Default)]
struct Hops {
    budgets: Mutex<Vec<Duration>>,
    working: Arc<()>,
}

impl Hops {
    fn enter(&self) -> Arc<()> {
        self.budgets.lock().push(seawall::deadline::remaining().unwrap());
        self.working.clone()
    }
}

/// Returns a client of the first hop, and its URL.
async fn chain(leaf: Upstream, hops: Arc<Hops>) -> (seawall_reqwest::Client, String) {
    let (last, middle, first) = (hops.clone(), hops.clone(), hops);
    let hop = |router: Router| serve(router.layer(Seawall::default().server()));

    let url = hop(Router::new().fallback(move || async move {
        let _working = last.enter();
        leaf.oneshot(get()).await.unwrap().status()
    }))
    .await;
    let next = seawall_reqwest::Client::new(wall(|_| {}).dependency("leaf")).unwrap();
    let url = hop(Router::new().fallback(move || async move {
        let _working = middle.enter();
        let is_ok = next.get(url).send().await?.status().is_success();
        Ok::<_, Error>(
            tonic::Status::new(if is_ok { tonic::Code::Ok } else { tonic::Code::Unavailable }, "")
                .into_http::<axum::body::Body>(),
        )
    }))
    .await;
    let next = seawall_tonic::client(
        wall(|_| {}).dependency("middle"),
        Channel::from_shared(url).unwrap().connect_lazy(),
    );
    let url = hop(Router::new().fallback(move || async move {
        let _working = first.enter();
        let rpc = request("POST", "/test.Hop/Call")
            .and("content-type", "application/grpc")
            .with(Options::new().read_only());
        let is_ok =
            next.oneshot(rpc.map(tonic::body::Body::new)).await?.headers()["grpc-status"] == "0";
        Ok::<_, Error>(if is_ok {
            http::StatusCode::OK
        } else {
            http::StatusCode::SERVICE_UNAVAILABLE
        })
    }))
    .await;
    (seawall_reqwest::Client::new(wall(|_| {}).dependency("first")).unwrap(), url)
}

#[tokio::test]
async fn a_dead_leaf_is_called_three_times_and_not_twenty_seven() {
    let leaf = upstream([reply(503)]);
    let (client, url) = chain(leaf.clone(), Arc::default()).await;
    assert_eq!((client.get(url).send().await.unwrap().status().as_u16(), leaf.calls()), (503, 3));
}

#[tokio::test]
async fn work_stops_at_every_hop_once_the_first_callers_deadline_has_passed() {
    let (leaf, hops) = (upstream([hang()]), Arc::<Hops>::default());
    let (_, url) = chain(leaf.clone(), hops.clone()).await;
    // This caller stays connected, so only the deadline can stop the work.
    let response =
        hyper_client().request(request("GET", &url).and("grpc-timeout", "1500m")).await.unwrap();
    assert_eq!(response.status(), 504);
    wait(300).await;
    assert_eq!((Arc::strong_count(&hops.working), leaf.calls(), leaf.in_flight()), (1, 1, 0));
    let budgets = hops.budgets.lock();
    assert!(
        budgets.len() == 3
            && budgets[0] <= ms(1500)
            && budgets.is_sorted_by(|before, after| before > after)
    );
}
