//! Real throughput over loopback, with Seawall and without, in alternating rounds.

use std::fmt::Debug;
use std::time::{Duration, Instant};

use axum::Router;
use axum::routing::get;
use bytes::Bytes;
use futures_util::future::{LocalBoxFuture, join_all};
use futures_util::{FutureExt, stream};
use http::Request;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use seawall::{Body, Policy, Seawall};
use seawall_benches::race::{is_wanted, median, table};
use seawall_benches::workloads::read_body;
use seawall_examples::inventory::{Inventory, InventoryClient, InventoryServer, Item, Stock};
use seawall_examples::{hyper_client, proxy, serve};
use tonic::transport::Channel;
use tower::{Layer, ServiceExt};

const CALLERS: usize = 32;
const GIB: usize = 1 << 30;

/// Does a round's work, and says how much that was.
type Round = Box<dyn Fn() -> LocalBoxFuture<'static, f64>>;

fn calls<F: Future<Output = ()> + Send + 'static>(
    call: impl Fn() -> F + Clone + Send + 'static,
) -> Round {
    Box::new(move || {
        let caller = |call: Box<dyn Fn() -> F + Send>| async move {
            for _ in 0..100 {
                call().await;
            }
        };
        let callers: Vec<_> =
            (0..CALLERS).map(|_| tokio::spawn(caller(Box::new(call.clone())))).collect();
        async {
            join_all(callers).await.into_iter().map(|done| done.map(|()| 100.0).unwrap()).sum()
        }
        .boxed_local()
    })
}

fn gets<S, B>(client: S, url: &str) -> Round
where
    S: tower::Service<
            Request<Body>,
            Response = http::Response<B>,
            Error: Debug + Send,
            Future: Send,
        > + Clone
        + Send
        + 'static,
    B: http_body::Body<Data: Send, Error: Debug + Send> + Send + Unpin + 'static,
{
    let uri: http::Uri = url.parse().unwrap();
    calls(move || {
        client.clone().oneshot(Request::get(&uri).body(Body::empty()).unwrap()).then(read_body)
    })
}

struct Shelf;

#[tonic::async_trait]
impl Inventory for Shelf {
    async fn count(
        &self,
        _: tonic::Request<Item>,
    ) -> Result<tonic::Response<Stock>, tonic::Status> {
        Ok(tonic::Response::new(Stock { count: 3 }))
    }
}

macro_rules! counts {
    ($channel:expr) => {{
        let client = InventoryClient::new($channel);
        calls(move || {
            let mut client = client.clone();
            async move { drop(client.count(Item::default()).await.unwrap()) }
        })
    }};
}

fn gibibyte() -> Body {
    static CHUNK: [u8; 1 << 16] = [7; 1 << 16];
    let chunks = (0..GIB / CHUNK.len())
        .map(|_| Ok::<_, std::io::Error>(Frame::data(Bytes::from_static(&CHUNK))));
    Body::new(StreamBody::new(stream::iter(chunks)))
}

async fn length(mut body: impl http_body::Body<Data = Bytes, Error: Debug> + Unpin) -> usize {
    let mut length = 0;
    while let Some(frame) = body.frame().await {
        length += frame.unwrap().data_ref().map_or(0, Bytes::len);
    }
    length
}

fn transfer(url: &str, is_upload: bool) -> Round {
    let (client, url) = (hyper_client(), format!("{url}/big"));
    Box::new(move || {
        let request = if is_upload {
            Request::put(&url).body(gibibyte())
        } else {
            Request::get(&url).body(Body::empty())
        };
        let response = client.request(request.unwrap());
        async move {
            let response = response.await.unwrap();
            assert!(response.status().is_success());
            assert_eq!(length(response.into_body()).await, if is_upload { 0 } else { GIB });
            1024.0
        }
        .boxed_local()
    })
}

/// The process's peak memory in MiB, where the system tells it.
fn peak_memory() -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    Some(
        status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:"))?
            .trim_end_matches("kB")
            .trim()
            .parse::<f64>()
            .ok()?
            / 1024.0,
    )
}

#[tokio::main]
async fn main() {
    let wall = Seawall::default();
    let download = || async { axum::body::Body::new(gibibyte()) };
    let upload = |body: axum::body::Body| async { assert_eq!(length(body).await, GIB) };
    let app =
        Router::new().route("/", get("{\"stock\":3}")).route("/big", get(download).put(upload));
    let (plain, guarded) = (
        serve(app.clone().with_state(())).await,
        serve(app.layer(wall.server()).with_state(())).await,
    );
    let grpc = tonic::service::Routes::new(InventoryServer::new(Shelf)).into_axum_router();
    let channel = async |app: Router| {
        Channel::from_shared(serve(app.with_state(())).await).unwrap().connect().await.unwrap()
    };
    let (plain_grpc, guarded_grpc) =
        (channel(grpc.clone()).await, channel(grpc.layer(wall.server())).await);

    let stack = |name| wall.dependency(name).http();
    let bare_proxy = serve(proxy::router(plain.parse().unwrap(), hyper_client())).await;
    let gateway = serve(
        proxy::router(plain.parse().unwrap(), stack("upstream").layer(hyper_client()))
            .layer(wall.server()),
    )
    .await;
    let (reqwest, ours) =
        (reqwest::Client::new(), seawall_reqwest::Client::new(wall.dependency("reqwest")).unwrap());
    let (url, same_url) = (plain.clone(), plain.clone());
    let quiet = Seawall::new(Policy::new().defaults(|all| all.deadline.propagate = false))
        .unwrap()
        .dependency("quiet")
        .http();
    let rows = [
        ("gateway upload, MiB/s", 9, transfer(&bare_proxy, true), transfer(&gateway, true)),
        ("gateway download, MiB/s", 9, transfer(&bare_proxy, false), transfer(&gateway, false)),
        (
            "hyper client, calls/s",
            61,
            gets(hyper_client(), &plain),
            gets(stack("hyper").layer(hyper_client()), &plain),
        ),
        (
            "reqwest, calls/s",
            61,
            calls(move || {
                reqwest
                    .get(&url)
                    .send()
                    .then(|response| response.unwrap().bytes())
                    .map(|body| drop(body.unwrap()))
            }),
            calls(move || {
                ours.get(&same_url)
                    .send()
                    .then(|response| response.unwrap().bytes())
                    .map(|body| drop(body.unwrap()))
            }),
        ),
        ("axum server, calls/s", 61, gets(hyper_client(), &plain), gets(hyper_client(), &guarded)),
        (
            "tonic client, calls/s",
            61,
            counts!(plain_grpc.clone()),
            counts!(stack("tonic").layer(plain_grpc.clone())),
        ),
        (
            "hyper client, no deadline header",
            61,
            gets(hyper_client(), &plain),
            gets(quiet.layer(hyper_client()), &plain),
        ),
        (
            "tonic client, no deadline header",
            61,
            counts!(plain_grpc.clone()),
            counts!(quiet.layer(plain_grpc.clone())),
        ),
        ("tonic server, calls/s", 61, counts!(plain_grpc), counts!(guarded_grpc)),
    ];

    let mut table =
        table(["Through", "Without", "With Seawall", "Share", "Peak memory added, MiB"]);
    for (name, rounds, without, with) in rows.into_iter().filter(|row| is_wanted(row.0)) {
        let (mut rates, before) = ([Vec::new(), Vec::new()], peak_memory());
        for round in 0..2 * rounds {
            // Each goes first as often as the other.
            let side = (round + round / 2) % 2;
            let began = Instant::now();
            let amount = [&without, &with][side]().await;
            rates[side].push(amount / began.elapsed().max(Duration::from_nanos(1)).as_secs_f64());
        }
        let share =
            median(rates[1].iter().zip(&rates[0]).map(|(with, without)| with / without).collect());
        let added = peak_memory()
            .zip(before)
            .map_or("-".to_owned(), |(after, before)| format!("{:.1}", after - before));
        let [without, with] = rates.map(|rates| format!("{:.0}", median(rates)));
        table.add_row([name.to_owned(), without, with, format!("{:.1}%", share * 100.0), added]);
    }
    println!("{table}");
}
