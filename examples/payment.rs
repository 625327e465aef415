//! A payment whose reply is lost. It is sent twice, and charged once.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use axum::Router;
use axum::routing::post;
use http::StatusCode;
use seawall::fault::{Fault, FaultLayer};
use seawall::{BoxError, Policy, Report, Seawall};
use seawall_durable::{IdempotencyLayer, Ledger, SqlStore};
use seawall_examples::serve;
use seawall_reqwest::Client;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let folder = tempfile::tempdir()?;
    let ledger = Ledger::new(
        SqlStore::open(&format!("sqlite://{}/bank.db", folder.path().display())).await?,
    );
    let charges = Arc::new(AtomicU32::new(0));
    let counter = charges.clone();
    let charge = move || async move {
        (StatusCode::CREATED, format!("charge {}", counter.fetch_add(1, Ordering::SeqCst) + 1))
    };
    // A real service takes the account from its authentication layer.
    let once = IdempotencyLayer::new(ledger, |request| {
        Some(request.headers.get("x-account")?.to_str().ok()?.to_owned())
    });
    let url = serve(Router::new().route("/charges", post(charge)).layer(once.required())).await;

    let wall = Seawall::new(Policy::new().dependency("bank", |bank| bank.idempotency_keys = true))?;
    let bank = Client::builder(wall.dependency("bank"))
        .layer(FaultLayer::script([Fault::LostReply]))
        .build()?;
    let response =
        bank.post(format!("{url}/charges")).header("x-account", "shop").body("120").send().await?;

    println!("attempts: {}", Report::of(response.extensions()).attempts);
    println!("replayed: {}", response.headers().contains_key("idempotent-replayed"));
    println!("{}: {}", response.status(), response.text().await?);
    println!("times charged: {}", charges.load(Ordering::SeqCst));
    Ok(())
}
