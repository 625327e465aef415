//! One deadline across three hops: axum, then tonic, then hyper. No handler passes it on by hand.

use std::convert::Infallible;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use seawall::{Body, BoxError, Seawall};
use seawall_examples::inventory::{Inventory, InventoryClient, InventoryServer, Item, Stock};
use seawall_examples::{Hyper, hyper_client, serve};
use tokio::net::TcpListener;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server};
use tonic::{Request, Response, Status};
use tower::{Layer, ServiceExt};

async fn work(hop: &str) {
    println!(
        "{hop:<6} received {} ms",
        seawall::deadline::remaining().unwrap_or_default().as_millis()
    );
    tokio::time::sleep(Duration::from_millis(100)).await;
}

async fn start_hyper() -> Result<String, BoxError> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    let service = Seawall::default().server().layer(tower::service_fn(|_| async {
        work("hyper").await;
        Ok::<_, Infallible>(http::Response::new(Body::empty()))
    }));
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let service = TowerToHyperService::new(service.clone());
            tokio::spawn(
                hyper::server::conn::http1::Builder::new()
                    .serve_connection(TokioIo::new(socket), service),
            );
        }
    });
    Ok(url)
}

struct Middle {
    shelves: seawall::Client<Hyper>,
    url: String,
}

#[tonic::async_trait]
impl Inventory for Middle {
    async fn count(&self, _: Request<Item>) -> Result<Response<Stock>, Status> {
        work("tonic").await;
        let request = http::Request::get(&self.url)
            .body(Body::empty())
            .map_err(|_| Status::internal("bad URL"))?;
        self.shelves.clone().oneshot(request).await?;
        Ok(Response::new(Stock { count: 3 }))
    }
}

fn start_tonic(url: String) -> Result<Channel, BoxError> {
    let (wall, incoming) = (Seawall::default(), TcpIncoming::bind("127.0.0.1:0".parse()?)?);
    let channel =
        Channel::from_shared(format!("http://{}", incoming.local_addr()?))?.connect_lazy();
    let middle = Middle { shelves: wall.dependency("shelves").http().layer(hyper_client()), url };
    tokio::spawn(
        Server::builder()
            .layer(wall.server())
            .add_service(InventoryServer::new(middle))
            .serve_with_incoming(incoming),
    );
    Ok(channel)
}

async fn start_axum(channel: Channel) -> String {
    let wall = Seawall::default();
    let mut inventory =
        InventoryClient::new(seawall_tonic::client(wall.dependency("inventory"), channel));
    let stock = move || async move {
        work("axum").await;
        inventory.count(Item::default()).await.map(drop).map_err(|_| http::StatusCode::BAD_GATEWAY)
    };
    serve(Router::new().route("/", get(stock)).layer(wall.server())).await
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let url = start_axum(start_tonic(start_hyper().await?)?).await;
    let shop = seawall_reqwest::Client::new(Seawall::default().dependency("shop"))?;
    println!("caller allows 1000 ms");
    println!("answer: {}", shop.get(url).timeout(Duration::from_secs(1)).send().await?.status());
    Ok(())
}
