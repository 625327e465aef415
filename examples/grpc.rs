//! A tonic client and server. The first call is answered UNAVAILABLE, and is retried.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use seawall::{BoxError, Policy, Seawall};
use seawall_examples::inventory::{Inventory, InventoryClient, InventoryServer, Item, Stock};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server};
use tonic::{Request, Response, Status};

#[derive(Default)]
struct Warehouse {
    is_warm: AtomicBool,
}

#[tonic::async_trait]
impl Inventory for Warehouse {
    async fn count(&self, request: Request<Item>) -> Result<Response<Stock>, Status> {
        if !self.is_warm.swap(true, Ordering::Relaxed) {
            return Err(Status::unavailable("warming up"));
        }
        if request.get_ref().name == "piano" {
            tokio::time::sleep(Duration::from_secs(60)).await;
        }
        Ok(Response::new(Stock { count: 3 }))
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    // gRPC does not say which methods are safe to repeat, so the policy does.
    let wall =
        Seawall::new(Policy::new().operation("inventory", "shop.Inventory/Count", |count| {
            count.read_only = true;
            count.deadline.total = Duration::from_millis(500).into();
        }))?;

    let incoming = TcpIncoming::bind("127.0.0.1:0".parse()?)?;
    let channel =
        Channel::from_shared(format!("http://{}", incoming.local_addr()?))?.connect_lazy();
    let server = Server::builder()
        .layer(wall.server())
        .add_service(seawall_tonic::health(wall.probes(), ["shop.Inventory"]))
        .add_service(InventoryServer::new(Warehouse::default()));
    tokio::spawn(server.serve_with_incoming(incoming));

    let mut inventory =
        InventoryClient::new(seawall_tonic::client(wall.dependency("inventory"), channel));
    for name in ["chair", "piano"] {
        match inventory.count(Item { name: name.into() }).await {
            Ok(stock) => println!(
                "{name}: {} after {} attempts",
                stock.get_ref().count,
                seawall::Report::of(stock.extensions()).attempts
            ),
            Err(status) => println!("{name}: {:?}", status.code()),
        }
    }
    Ok(())
}
