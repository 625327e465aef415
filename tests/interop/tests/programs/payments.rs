//! A payment service that resumes its keys and commits them with its own rows and its webhooks.
//! Two replicas, whose clocks are 45 s fast and 45 s slow, are killed at random.
//!
//! `SEAWALL_CRASH_WRITES` sets the size.

use std::collections::HashSet;
use std::process::Stdio;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use axum::{Extension, Router, routing};
use futures_util::{StreamExt, stream};
use rand::random_range;
use seawall_durable::ledger::{KeyState, Settlement};
use seawall_durable::{IdempotencyLayer, Ledger, Message, Millis, Outbox, Page, Receipt, SqlStore};
use seawall_interop::{plain, size};
use seawall_tests::loopback::serve;
use seawall_tests::prelude::*;
use sqlx::{AssertSqlSafe, Connection, Executor};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::cluster::{Pair, Pooler};
use crate::crash::counting;

const SKEWS: [i64; 2] = [45, -45];

async fn replica<DB: seawall_durable::Database>(
    store: SqlStore,
    pool: sqlx::Pool<DB>,
    world: String,
) where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    let ledger = Ledger::new(store.clone())
        .configure(|ledger| (ledger.lease, ledger.wait) = (ms(1500), ms(500)));
    let webhooks = Outbox::new(store, "webhooks").configure(|outbox| {
        (outbox.timeout, outbox.poll, outbox.backoff) = (ms(1000), ms(50), Backoff::fixed(ms(50)));
    });
    let (client, webhooks) = (plain(), webhooks.unwrap());
    let tell = move |what: String| {
        let sending = client.post(&world).body(what).send();
        async { sending.await?.error_for_status().map(drop) }
    };
    let (charge, outbox) = (tell.clone(), webhooks.clone());
    let pay = move |Extension(receipt): Extension<Receipt>, order: String| {
        let paying = async move {
            let order: u32 = order.parse()?;
            charge(format!("charge {order} {}", receipt.key_for("charge"))).await?;
            let mut transaction = pool.begin().await?;
            transaction
                .execute(AssertSqlSafe(format!("INSERT INTO payments VALUES ({order})")))
                .await?;
            outbox
                .enqueue_in(&mut transaction, &Message::new(order.to_string(), ()).idempotent())
                .await?;
            let response =
                receipt.complete_in(&mut transaction, Response::new(order.to_string())).await?;
            transaction.commit().await?;
            Ok::<_, BoxError>(response)
        };
        tokio::time::timeout(ms(3000), paying)
            .map(|paid| paid.ok().and_then(Result::ok).ok_or(http::StatusCode::SERVICE_UNAVAILABLE))
    };
    let once = IdempotencyLayer::new(ledger.unwrap(), |_| Some("shop".into())).resumable();
    let app = Router::new()
        .route("/pay", routing::post(pay))
        .route("/hang", routing::post(|| wait(600_000)));
    eprintln!("{} {}", serve(app.layer(once)).await, Millis::now().0);
    let notify = service_fn(move |message: Message<()>| tell(format!("webhook {}", message.key)));
    webhooks.deliver_messages(notify, wait(600_000)).await;
}

#[tokio::test]
#[ignore = "the process that the payments' crash tests start"]
async fn process() {
    let (Ok(url), Ok(world)) = (std::env::var("REPLICA_STORE"), std::env::var("REPLICA_WORLD"))
    else {
        return;
    };
    let store = SqlStore::open(&url).await.unwrap();
    if url.starts_with("sqlite") {
        let pool =
            sqlx::sqlite::SqlitePoolOptions::new().max_connections(1).connect(&url).await.unwrap();
        replica(SqlStore::from_pool(pool.clone()).await.unwrap(), pool, world).await;
    } else {
        let options =
            url.parse::<sqlx::postgres::PgConnectOptions>().unwrap().extra_float_digits(None);
        // Its own connections are used once, so that recovering from a failover is up to the store alone.
        let pool = sqlx::postgres::PgPoolOptions::new().max_lifetime(ms(1)).max_connections(4);
        replica(store, pool.connect_lazy_with(options), world).await;
    }
}

/// Starts a replica whose clock is `skew` seconds fast, and returns its URL.
async fn start(store: &str, world: &str, skew: i64) -> (Child, String) {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--ignored", "--exact", "--nocapture", "payments::process"]);
    command.env("REPLICA_STORE", store).env("REPLICA_WORLD", world);
    command.env("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1");
    command.env("FAKETIME", format!("{skew:+}")).env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    let mut process =
        command.stdout(Stdio::null()).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut lines = BufReader::new(process.stderr.take().unwrap()).lines();
    let line = lines.next_line().await.unwrap().unwrap();
    let (url, clock) = line.split_once(' ').unwrap();
    let ahead = (clock.parse::<i64>().expect(&line) - Millis::now().0) / 1000;
    assert!((ahead - skew).abs() < 20, "its clock is {ahead} s fast");
    (process, url.to_owned())
}

/// Runs SQL of the test's own, and returns how many rows it gave.
async fn sql(url: &str, sql: &'static str) -> usize {
    if url.starts_with("sqlite") {
        sqlx::SqliteConnection::connect(url).await.unwrap().fetch_all(sql).await.unwrap().len()
    } else {
        sqlx::PgConnection::connect(url).await.unwrap().fetch_all(sql).await.unwrap().len()
    }
}

/// The replicas use `store`, and the test's own SQL uses `direct`. `halfway` runs when no replica
/// is being killed, and none is until payments succeed again.
async fn every_payment_happens_once(store: &str, direct: &str, halfway: impl FnOnce()) {
    let (orders, (world, effects), client) =
        (size("SEAWALL_CRASH_WRITES", 400) / 2, counting().await, plain());
    SqlStore::open(store).await.unwrap().close().await;
    sql(direct, "CREATE TABLE payments (id INTEGER)").await;
    let mut replicas = join_all(SKEWS.map(|skew| start(store, &world, skew))).await;
    let urls = Mutex::new(replicas.iter().map(|(_, url)| url.clone()).collect::<Vec<_>>());
    let (paid, is_done) = (Mutex::new(0), AtomicBool::new(false));
    let send = async |order: usize| {
        let url = format!("{}/pay", urls.lock()[random_range(0..2)]);
        let request = client.post(url).header("idempotency-key", order).body(order.to_string());
        request.send().await.ok()?.error_for_status().ok()?.text().await.ok()
    };
    let pay = async |order| {
        while !join_all([send(order), send(order)]).await.contains(&Some(order.to_string())) {
            wait(50).await;
        }
        *paid.lock() += 1;
    };
    let work = stream::iter(0..orders)
        .for_each_concurrent(8, pay)
        .inspect(|()| is_done.store(true, SeqCst));
    let chaos = async {
        let (mut halfway, mut kills, mut recovery) = (Some(halfway), 0, Duration::ZERO);
        while !is_done.load(SeqCst) {
            wait(random_range(200..700)).await;
            if let Some(halfway) = halfway.take_if(|_| *paid.lock() > orders / 4) {
                halfway();
                let (began, before) = (Instant::now(), *paid.lock());
                // The eight that were under way may have committed before.
                while *paid.lock() <= before + 8 && !is_done.load(SeqCst) {
                    wait(10).await;
                }
                recovery = began.elapsed();
            }
            let victim = random_range(0..2);
            replicas[victim].0.kill().await.unwrap();
            replicas[victim] = start(store, &world, SKEWS[victim]).await;
            urls.lock()[victim] = replicas[victim].1.clone();
            kills += 1;
        }
        assert!(halfway.is_none());
        (kills, recovery)
    };
    let limit = ms(90_000 + 100 * orders as u64);
    let ((), (kills, recovery)) =
        tokio::time::timeout(limit, async { tokio::join!(work, chaos) }).await.unwrap();
    assert!(recovery < ms(30_000), "{recovery:?}");

    let own = SqlStore::open(store).await.unwrap();
    let webhooks = Outbox::new(own.clone(), "webhooks");
    let drained = async {
        while !webhooks.count().await.unwrap().is_empty() {
            wait(100).await;
        }
    };
    tokio::time::timeout(ms(60_000), drained).await.unwrap();
    let keys = Ledger::new(own).count(Page::default()).await.unwrap();
    assert!(
        keys.len() == 1 && (keys[0].state, keys[0].count) == (KeyState::Completed, orders as u64),
        "{keys:?}"
    );
    assert_eq!(sql(direct, "SELECT id FROM payments").await, orders);
    assert_eq!(sql(direct, "SELECT DISTINCT id FROM payments").await, orders);

    // The provider charges once for each key that it is given, so each order must have had one key.
    let effects = effects.lock();
    let heard = |kind| effects.iter().filter(move |(what, _)| what.starts_with(kind));
    let charged: HashSet<_> = heard("charge").map(|(what, _)| what.split(' ').nth(1)).collect();
    assert_eq!([heard("charge").count(), charged.len(), heard("webhook").count()], [orders; 3]);
    let resumed = heard("charge").filter(|(_, times)| **times > 1).count();
    println!(
        "{orders} payments, {kills} kills, {resumed} resumed, paying again after {recovery:.1?}"
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "kills processes for some seconds; run .ci/interop"]
async fn on_sqlite() {
    let folder = tempfile::tempdir().unwrap();
    let store = format!("sqlite://{}/store.db", folder.path().display());
    every_payment_happens_once(&store, &store, || {}).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL; run .ci/interop"]
async fn across_a_failover() {
    let pair = Pair::start().await;
    every_payment_happens_once(&pair.url, &pair.url, || pair.fail_over()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and PgBouncer; run .ci/interop"]
async fn through_pgbouncer() {
    let pooler = Pooler::start().await;
    every_payment_happens_once(&pooler.url, &pooler.direct_url, || {}).await;

    // Above, a payment that fails is tried again. Here nothing may fail even once.
    let store = SqlStore::open(&pooler.url).await.unwrap();
    let (ledger, outbox) = (Ledger::new(store.clone()), Outbox::new(store, "other"));
    let write = async |key: u32| {
        outbox.enqueue(&Message::new(key.to_string(), ())).await.unwrap();
        let once =
            ledger.once("other", &(key / 2).to_string(), b"", async |_| Ok::<_, ()>(())).await;
        once.unwrap().is_replayed
    };
    assert_eq!(
        join_all((0..100).map(write)).await.into_iter().filter(|&replayed| replayed).count(),
        50
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL; run .ci/interop"]
async fn the_databases_clock_decides() {
    let store = seawall_tests::postgres::fresh_url().await;
    let (operator, client) = (Ledger::new(SqlStore::open(&store).await.unwrap()), plain());
    let mut replicas = join_all(SKEWS.map(|skew| start(&store, "", skew))).await;
    for holder in [1, 0] {
        let (key, id) = (holder.to_string(), Ledger::id("shop", &holder.to_string()));
        let hang = |replica: &(Child, String)| {
            client.post(format!("{}/hang", replica.1)).header("idempotency-key", &key).send()
        };
        let becomes = async |state| {
            let reached = async {
                while operator.record(&id).await.unwrap().is_none_or(|record| record.state != state)
                {
                    wait(10).await;
                }
            };
            tokio::time::timeout(ms(20_000), reached).await.unwrap();
        };
        // By the other clocks, the lease of the slow replica ended before it began.
        tokio::spawn(hang(&replicas[holder]));
        becomes(KeyState::Running).await;
        assert!(!operator.resolve(&id, &Settlement::NotApplied).await.unwrap());
        if holder == 1 {
            assert_eq!(hang(&replicas[0]).await.unwrap().status(), 409);
        }
        // And the lease of the fast one would last for most of a minute after its death.
        replicas[holder].0.kill().await.unwrap();
        becomes(KeyState::Unknown).await;
    }
}
