//! A payment service that is killed in the middle of a charge, and recovers with no operator.
//!
//! The service charges a provider, and then writes its own row, enqueues a webhook and completes
//! the key in one transaction. This program plays the provider and the shop, and runs the service
//! in a process of its own, so that it can kill it.

use std::collections::{HashMap, HashSet};
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::State;
use axum::routing::post;
use axum::{Extension, Router};
use http::{HeaderMap, Request, Response, StatusCode};
use seawall::{Body, BoxError, Options, Seawall};
use seawall_durable::{IdempotencyLayer, Ledger, Outbox, Receipt, SqlStore};
use seawall_examples::serve;
use seawall_reqwest::Client;
use sqlx::SqlitePool;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::Notify;

#[derive(Clone)]
struct Payments {
    database: SqlitePool,
    webhooks: Outbox,
    provider: Client,
    /// Where the provider and the shop are.
    world: String,
}

impl Payments {
    /// It is safe to run again from the start: the provider knows its key, and all else commits
    /// together with the request's own.
    async fn charge(&self, receipt: &Receipt, amount: String) -> Result<Response<Body>, BoxError> {
        let request = self.provider.post(format!("{}/provider/charges", self.world));
        let answer =
            request.idempotency_key(receipt.key_for("charge")).body(amount.clone()).send().await?;
        let charge = answer.error_for_status()?.text().await?;
        receipt.note(format!("the provider calls it {charge}")).await;

        let mut transaction = self.database.begin().await?;
        let insert =
            sqlx::query("INSERT INTO payments VALUES ($1, $2)").bind(&charge).bind(&amount);
        insert.execute(&mut *transaction).await?;
        let webhook = Request::post(format!("{}/shop/webhooks", self.world))
            .extension(Options::new().idempotency_key(&charge))
            .body(format!("{charge} is paid"))?;
        self.webhooks.enqueue_request_in(&mut transaction, webhook).await?;
        let response = Response::builder().status(StatusCode::CREATED).body(charge)?;
        let response = receipt.complete_in(&mut transaction, response).await?;
        transaction.commit().await?;
        Ok(response)
    }
}

/// The payment service. It prints its URL, and runs until its standard input is closed.
async fn service(database: &str, world: String) -> Result<(), BoxError> {
    let database = SqlitePool::connect(database).await?;
    sqlx::query("CREATE TABLE IF NOT EXISTS payments (charge TEXT, amount TEXT)")
        .execute(&database)
        .await?;
    let (store, wall) = (SqlStore::from_pool(database.clone()).await?, Seawall::default());

    // A short lease keeps the example quick. A dead process's keys are taken over when it lapses.
    let ledger =
        Ledger::new(store.clone()).configure(|ledger| ledger.lease = Duration::from_secs(1))?;
    // A real service takes the account from its authentication layer.
    let once = IdempotencyLayer::new(ledger, |request| {
        Some(request.headers.get("x-account")?.to_str().ok()?.to_owned())
    });
    let (webhooks, provider) =
        (Outbox::new(store, "webhooks"), Client::new(wall.dependency("provider"))?);
    let charge = async |State(payments): State<Payments>, Extension(receipt), amount| {
        payments.charge(&receipt, amount).await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)
    };
    let app = Router::new().route("/charges", post(charge)).layer(once.required().resumable());
    let payments = Payments { database, webhooks: webhooks.clone(), provider, world };
    println!("{}", serve(app.with_state(payments)).await);

    let closed = async { drop(tokio::io::stdin().read_u8().await) };
    webhooks.deliver_requests(Client::new(wall.dependency("shop"))?, closed).await;
    Ok(())
}

/// The provider and the shop, which both honour idempotency keys.
#[derive(Default)]
struct World {
    charges: Mutex<HashMap<String, String>>,
    webhooks: Mutex<HashSet<String>>,
    has_charged: Notify,
    has_webhook: Notify,
}

fn key_of(headers: &HeaderMap) -> String {
    headers["idempotency-key"].to_str().expect("a printable key").to_owned()
}

/// It never answers a key's first request, so the service is killed before it hears of the charge.
async fn provide(State(world): State<Arc<World>>, headers: HeaderMap) -> String {
    let earlier = {
        let mut charges = world.charges.lock().expect("no holder has panicked");
        let (earlier, next) = (charges.get(&key_of(&headers)).cloned(), charges.len() + 1);
        charges.entry(key_of(&headers)).or_insert(format!("ch_{next}"));
        earlier
    };
    world.has_charged.notify_one();
    match earlier {
        Some(charge) => charge,
        None => std::future::pending().await,
    }
}

async fn receive_webhook(State(world): State<Arc<World>>, headers: HeaderMap, body: String) {
    println!("the shop hears: {body}");
    world.webhooks.lock().expect("no holder has panicked").insert(key_of(&headers));
    world.has_webhook.notify_one();
}

async fn start_service(database: &str, world: &str) -> Result<(Child, String), BoxError> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args([database, world]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut process = command.kill_on_drop(true).spawn()?;
    let mut lines = BufReader::new(process.stdout.take().ok_or("no output")?).lines();
    Ok((process, lines.next_line().await?.ok_or("the service did not start")?))
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    if let [_, database, world] = &std::env::args().collect::<Vec<_>>()[..] {
        return service(database, world.clone()).await;
    }
    let (folder, world) = (tempfile::tempdir()?, Arc::<World>::default());
    let database = format!("sqlite://{}/payments.db?mode=rwc", folder.path().display());
    let routes = Router::new()
        .route("/provider/charges", post(provide))
        .route("/shop/webhooks", post(receive_webhook));
    let world_url = serve(routes.with_state(world.clone())).await;
    let shop = Client::new(Seawall::default().dependency("payments"))?;
    let pay = |url: &str| {
        let request = shop.post(format!("{url}/charges")).header("x-account", "shop");
        request.idempotency_key("order-7").body("120").send()
    };

    let (mut process, url) = start_service(&database, &world_url).await?;
    let kill = async {
        world.has_charged.notified().await;
        process.kill().await
    };
    let (first, killed) = tokio::join!(pay(&url), kill);
    killed?;
    println!("killed after the provider charged: {}", first.err().ok_or("it answered")?);

    let (_process, url) = start_service(&database, &world_url).await?;
    for what in ["next try", "one more"] {
        let response = pay(&url).await?;
        let (status, is_replayed) =
            (response.status(), response.headers().contains_key("idempotent-replayed"));
        println!("{what}: {status} {}, replayed: {is_replayed}", response.text().await?);
    }
    world.has_webhook.notified().await;

    let count = sqlx::query_scalar("SELECT count(*) FROM payments");
    let rows: i64 = count.fetch_one(&SqlitePool::connect(&database).await?).await?;
    let charges = world.charges.lock().expect("no holder has panicked").len();
    let webhooks = world.webhooks.lock().expect("no holder has panicked").len();
    println!("times charged: {charges}, rows: {rows}, webhooks: {webhooks}");
    Ok(())
}
