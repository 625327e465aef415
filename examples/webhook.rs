//! A webhook that is stored before it is acknowledged, and handled by a worker until that succeeds.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::extract::State;
use axum::routing::post;
use axum::{Json, Router};
use http::StatusCode;
use seawall::{BoxError, Seawall};
use seawall_durable::{Message, Outbox, SqlStore};
use seawall_examples::serve;
use serde_json::{Value, json};
use tokio::sync::Notify;

async fn receive(State(outbox): State<Outbox>, Json(event): Json<Value>) -> StatusCode {
    let Some(id) = event["id"].as_str().map(str::to_owned) else { return StatusCode::BAD_REQUEST };
    // Marking an order paid twice does no harm. If storing fails, the sender must try again.
    outbox
        .enqueue(&Message::new(id, event).idempotent())
        .await
        .map_or(StatusCode::SERVICE_UNAVAILABLE, |_| StatusCode::ACCEPTED)
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let folder = tempfile::tempdir()?;
    let store = SqlStore::open(&format!("sqlite://{}/shop.db", folder.path().display())).await?;
    let outbox = Outbox::new(store, "webhooks")
        .configure(|outbox| outbox.backoff.base = Duration::from_millis(50))?;
    let url = serve(Router::new().route("/", post(receive)).with_state(outbox.clone())).await;

    let sender = seawall_reqwest::Client::new(Seawall::default().dependency("shop"))?;
    println!(
        "acknowledged: {}",
        sender.post(url).json(&json!({ "id": "evt_1", "paid": "order 7" })).send().await?.status()
    );

    let (is_up, done) = (Arc::new(AtomicBool::new(false)), Arc::new(Notify::new()));
    let finished = done.clone();
    let handler = tower::service_fn(move |event: Message<Value>| {
        let result =
            if is_up.swap(true, Ordering::SeqCst) { Ok(()) } else { Err("the database is down") };
        println!("handling {}: {result:?}", event.key);
        result.iter().for_each(|()| finished.notify_one());
        async move { result }
    });
    outbox.deliver_messages(handler, done.notified()).await;
    Ok(())
}
