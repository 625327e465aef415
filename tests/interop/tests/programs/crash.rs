//! Two processes on one store, killed at random, with PostgreSQL restarted under them.
//!
//! `SEAWALL_CRASH_WRITES` sets the size.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use axum::Router;
use futures_util::{StreamExt, stream};
use rand::{RngExt, SeedableRng, random_bool, random_range};
use seawall_durable::ledger::{KeyState, LedgerStore};
use seawall_durable::outbox::{Letter, OutboxStore};
use seawall_durable::{Message, Outbox, Page, SqlStore};
use seawall_interop::{Gateway, plain, size};
use seawall_tests::loopback::serve;
use seawall_tests::prelude::*;
use tokio::process::Command;

pub type Effects = Arc<Mutex<HashMap<String, u32>>>;

/// A server that counts each body that it is sent.
pub async fn counting() -> (String, Effects) {
    let effects = Effects::default();
    let counts = effects.clone();
    let apply = move |key: String| async move {
        *counts.lock().entry(key.clone()).or_default() += 1;
        wait(random_range(0..20)).await;
        key
    };
    (serve(Router::new().fallback(apply)).await, effects)
}

/// Calls `kill` for one of two processes now and then, and restarts PostgreSQL at every fifth.
async fn chaos(store: &str, is_done: &AtomicBool, mut kill: impl AsyncFnMut(usize)) -> (u32, u32) {
    let (mut random, mut kills, mut restarts) = (rand::rngs::SmallRng::seed_from_u64(7), 0, 0);
    while !is_done.load(SeqCst) {
        wait(random.random_range(50..500)).await;
        kill(random.random_range(0..2)).await;
        kills += 1;
        if kills % 5 == 2 && store.starts_with("postgres") {
            let restart = std::env::var("SEAWALL_TEST_POSTGRES_RESTART").unwrap();
            assert!(Command::new("sh").args(["-c", &restart]).status().await.unwrap().success());
            restarts += 1;
        }
    }
    (kills, restarts)
}

async fn ledger_survives(store: &str) {
    let (writes, (upstream, effects), client) =
        (size("SEAWALL_CRASH_WRITES", 400), counting().await, plain());
    let start =
        async || Gateway::start(&upstream, &["--store", store, "--scope-header", "x-user"]).await;
    let mut gateways = [start().await, start().await];
    let (urls, is_done) = (
        Mutex::new(gateways.each_ref().map(|gateway| gateway.url.clone())),
        AtomicBool::new(false),
    );
    let send = async |key: &str, patience, deadline: &str| {
        let url = urls.lock()[random_range(0..2)].clone();
        let request = client
            .post(url)
            .header("x-user", "ann")
            .header("grpc-timeout", deadline)
            .header("idempotency-key", key)
            .body(key.to_owned())
            .timeout(ms(patience));
        let response = request.send().await.ok()?;
        Some((response.status().as_u16(), response.text().await.ok()?))
    };
    // Three at once, some of which leave before their reply, for as long as that may help. Their
    // short deadline keeps them from waiting long for a key whose process has been killed.
    let write = async |key: String| {
        for _ in 0..100 {
            let answers = join_all([(); 3].map(|()| {
                send(&key, if random_bool(0.3) { random_range(1..10) } else { 9000 }, "300m")
            }))
            .await;
            let statuses: Vec<_> = answers.iter().flatten().map(|(status, _)| *status).collect();
            if statuses.contains(&200) || statuses == [409; 3] {
                return statuses.contains(&200).then_some(key);
            }
            wait(30).await;
        }
        None
    };
    let work = stream::iter(0..writes)
        .map(|key| write(key.to_string()))
        .buffer_unordered(16)
        .collect::<Vec<_>>()
        .inspect(|_| is_done.store(true, SeqCst));
    let (acknowledged, (kills, restarts)) = tokio::join!(
        work,
        chaos(store, &is_done, async |victim| {
            gateways[victim].process.kill().await.unwrap();
            gateways[victim] = start().await;
            urls.lock()[victim] = gateways[victim].url.clone();
        })
    );

    let acknowledged: Vec<_> = acknowledged.into_iter().flatten().collect();
    for key in &acknowledged {
        assert_eq!(send(key, 9000, "9S").await, Some((200, key.clone())));
    }
    let everything = Page { limit: u32::MAX, ..Page::default() };
    let records = SqlStore::open(store).await.unwrap().records(everything).await.unwrap();
    // A key that is still running belongs to a process that was killed, and is about to lapse.
    let lapsed = |state| if state == KeyState::Running { KeyState::Unknown } else { state };
    let states: HashMap<_, _> =
        records.into_iter().map(|record| (record.key, lapsed(record.state))).collect();
    let (effects, unknown) =
        (effects.lock(), states.values().filter(|&&state| state == KeyState::Unknown).count());
    println!(
        "{writes} writes, {kills} kills, {restarts} restarts: {} applied, {} acknowledged, {unknown} unknown",
        effects.len(),
        acknowledged.len()
    );
    assert!(effects.iter().all(|(key, &count)| count == 1
        && matches!(states[key], KeyState::Completed | KeyState::Unknown)));
    assert!(
        acknowledged.iter().all(|key| effects.contains_key(key)) && acknowledged.len() > writes / 2
    );
}

async fn outbox_survives(store: &str) {
    let (writes, (upstream, effects)) = (size("SEAWALL_CRASH_WRITES", 400), counting().await);
    let start = || {
        let mut worker = Command::new(std::env::current_exe().unwrap());
        worker
            .args(["--ignored", "--exact", "crash::worker"])
            .env("WORKER_STORE", store)
            .env("WORKER_TARGET", &upstream);
        worker.stdout(std::process::Stdio::null()).kill_on_drop(true).spawn().unwrap()
    };
    let (sql, is_done) = (SqlStore::open(store).await.unwrap(), AtomicBool::new(false));
    let (outbox, mut workers) = (Outbox::new(sql.clone(), "q"), [start(), start()]);
    let work = async {
        let mut stored = Vec::new();
        for key in 0..writes {
            // One that is refused is not sent again, as it may have been stored and delivered.
            match outbox.enqueue(&Message::new(key.to_string(), ())).await {
                Ok(_) => stored.push(key.to_string()),
                Err(_) => wait(100).await,
            }
            wait(2).await;
        }
        is_done.store(true, SeqCst);
        stored
    };
    let (stored, (kills, restarts)) = tokio::join!(
        work,
        chaos(store, &is_done, async |victim| {
            workers[victim].kill().await.unwrap();
            workers[victim] = start();
        })
    );

    let letters = async || sql.letters(Page { limit: u32::MAX, ..Page::default() }).await.unwrap();
    let settle = async {
        while !letters().await.iter().all(Letter::is_parked) {
            wait(100).await;
        }
    };
    tokio::time::timeout(ms(120_000), settle).await.unwrap();
    let parked: HashSet<_> = letters().await.into_iter().map(|letter| letter.key).collect();
    let effects = effects.lock();
    println!(
        "{} stored, {kills} kills, {restarts} restarts: {} applied, {} in review",
        stored.len(),
        effects.len(),
        parked.len()
    );
    assert!(effects.values().all(|&count| count == 1) && effects.len() > writes / 2);
    assert!(stored.iter().all(|key| effects.contains_key(key) || parked.contains(key)));
}

#[tokio::test]
#[ignore = "the worker process that the outbox's crash tests start"]
async fn worker() {
    let (Ok(store), Ok(target)) = (std::env::var("WORKER_STORE"), std::env::var("WORKER_TARGET"))
    else {
        return;
    };
    let outbox = Outbox::new(SqlStore::open(&store).await.unwrap(), "q")
        .configure(|outbox| (outbox.timeout, outbox.poll) = (ms(2000), ms(10)));
    let client = plain();
    outbox
        .unwrap()
        .deliver_messages(
            service_fn(move |message: Message<()>| {
                let sending = client.post(&target).body(message.key).send();
                async { sending.await?.error_for_status().map(drop) }
            }),
            wait(600_000),
        )
        .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "kills processes for some seconds; run .ci/interop"]
async fn on_sqlite() {
    let folder = tempfile::tempdir().unwrap();
    let store = format!("sqlite://{}/store.db", folder.path().display());
    ledger_survives(&store).await;
    outbox_survives(&store).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL; run .ci/interop"]
async fn on_postgres() {
    let store = seawall_tests::postgres::fresh_url().await;
    ledger_survives(&store).await;
    outbox_survives(&store).await;
}
