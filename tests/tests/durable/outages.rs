//! A store that is down, slow or set up in an unusual way.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use seawall_durable::ledger::KeyState;
use seawall_durable::{Failure, Ledger, Message, Outbox, SqlStore, StoreError};
use seawall_tests::prelude::*;
use sqlx::sqlite::SqlitePoolOptions;
use tokio::sync::Notify;

use crate::ledger::{keyed, serve, status};
use crate::messages::recording;
use crate::{Fresh, until};

/// A store that is down for as long as the test holds the pool's only connection. Waiting for that
/// does no I/O, so time can be paused meanwhile.
async fn interruptible(fresh: &Fresh) -> (sqlx::SqlitePool, SqlStore) {
    let pool = SqlitePoolOptions::new().max_connections(1).connect(&fresh.url).await.unwrap();
    (pool.clone(), SqlStore::from_pool(pool).await.unwrap())
}

/// Takes the store away, lets a waiting handler finish, and gives the store back an hour later.
async fn an_hour_long_outage(pool: &sqlx::SqlitePool, started: &AtomicU32, finish: &Notify) {
    until(async || started.load(SeqCst) == 1).await;
    let only_connection = pool.acquire().await.unwrap();
    tokio::time::pause();
    finish.notify_one();
    wait(3_600_000).await;
    tokio::time::resume();
    drop(only_connection);
}

#[tokio::test]
async fn a_result_is_recorded_whenever_the_store_returns() {
    let fresh = Fresh::sqlite().await;
    let (pool, store) = interruptible(&fresh).await;
    let (ledger, signals) = (Ledger::new(store), Arc::new((AtomicU32::new(0), Notify::new())));
    let run = || {
        let signals = signals.clone();
        ledger.once("s", "k", b"", async move |_| {
            signals.0.fetch_add(1, SeqCst);
            signals.1.notified().await;
            Ok::<_, ()>(7)
        })
    };
    let began = tokio::time::Instant::now();
    let answered = run().map(|answer| (answer.unwrap().value, began.elapsed() < ms(60_000)));
    let (answer, ()) = tokio::join!(answered, an_hour_long_outage(&pool, &signals.0, &signals.1));
    assert_eq!(answer, (7, true));
    ledger.idle().await;
    assert!(run().await.unwrap().is_replayed);
}

#[tokio::test]
async fn a_delivery_is_recorded_whenever_the_store_returns() {
    let fresh = Fresh::sqlite().await;
    let (pool, store) = interruptible(&fresh).await;
    let (outbox, signals) = (Outbox::new(store, "q"), Arc::new((AtomicU32::new(0), Notify::new())));
    outbox.enqueue(&Message::new("k", ())).await.unwrap();
    let shared = signals.clone();
    let handler = service_fn(move |_: Message<()>| {
        let signals = shared.clone();
        signals.0.fetch_add(1, SeqCst);
        async move { signals.1.notified().map(Ok::<_, Failure>).await }
    });
    let outage = async {
        an_hour_long_outage(&pool, &signals.0, &signals.1).await;
        until(async || fresh.letters().await.is_empty()).await;
    };
    outbox.deliver_messages(handler, outage).await;
    assert_eq!(signals.0.load(SeqCst), 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run .ci/interop"]
async fn a_key_whose_commit_stalls_ends_free() {
    let (fresh, handler) = (Fresh::postgres().await, upstream([reply(201)]));
    fresh
        .sql(
            "CREATE FUNCTION stall() RETURNS trigger AS 'BEGIN PERFORM pg_sleep(11); RETURN NULL; END' LANGUAGE plpgsql;
             CREATE CONSTRAINT TRIGGER stall AFTER INSERT ON seawall_ledger INITIALLY DEFERRED
             FOR EACH ROW WHEN (NEW.state = 'running') EXECUTE FUNCTION stall()",
        )
        .await;
    let (ledger, service) = serve(&fresh, &handler, |_| {});
    assert_eq!((status(&service, keyed("k")).await, handler.calls()), (503, 0));
    ledger.idle().await;
    assert_eq!(
        ledger.record(&Ledger::id("ann", "k")).await.unwrap().unwrap().state,
        KeyState::NotApplied
    );
    assert_eq!(status(&service, keyed("k")).await, 201);
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run .ci/interop"]
async fn a_database_that_defaults_to_a_stricter_isolation_works() {
    for level in ["repeatable%5C%20read", "serializable"] {
        let fresh = Fresh::postgres().await;
        let url = format!("{}%20-c%20default_transaction_isolation%3D{level}", fresh.url);
        let stores = join_all((0..4).map(|_| SqlStore::open(&url).map(Result::unwrap))).await;
        let (handler, handled) = recording::<()>();
        let runs = Arc::new(AtomicU32::new(0));
        let write = async |index: usize| {
            let (store, key, runs) = (&stores[index % 4], (index / 4).to_string(), runs.clone());
            Outbox::new(store.clone(), "q").enqueue(&Message::new(&key, ())).await.unwrap();
            let run = async move |_| Ok::<_, ()>(runs.fetch_add(1, SeqCst));
            Ledger::new(store.clone()).once("s", &key, b"", run).await.unwrap();
        };
        join_all((0..120).map(write)).await;
        let work = async |store: &SqlStore| {
            Outbox::new(store.clone(), "q")
                .deliver_messages(handler.clone(), fresh.settled().map(drop))
                .await;
        };
        join_all(stores.iter().map(work)).await;
        assert_eq!((runs.load(SeqCst), handled.lock().len()), (30, 30));
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run .ci/interop"]
async fn a_role_that_may_not_create_tables_uses_the_printed_migration() {
    let fresh = Fresh::postgres().await;
    let (server, role) = fresh.url.rsplit_once("%3D").unwrap();
    let restricted = format!("{server}%3D{role}&user={role}");
    fresh
        .sql(&format!(
            "DROP SCHEMA {role} CASCADE; CREATE SCHEMA {role}; CREATE ROLE {role} LOGIN;
             GRANT USAGE ON SCHEMA {role} TO {role};
             ALTER DEFAULT PRIVILEGES IN SCHEMA {role} GRANT SELECT, INSERT, UPDATE, DELETE ON TABLES TO {role}"
        ))
        .await;
    let refused = SqlStore::open(&restricted).await.unwrap_err();
    assert!(matches!(refused, StoreError::NotMigrated { found: 0 }), "{refused}");
    assert!(refused.to_string().contains("seawall store migrate"));

    fresh.sql(&seawall_durable::Dialect::Postgres.migration_script(0)).await;
    let store = SqlStore::open(&restricted).await.unwrap();
    Ledger::new(store.clone()).once("s", "k", b"", async |_| Ok::<_, ()>(())).await.unwrap();
    let outbox = Outbox::new(store, "q");
    outbox.enqueue(&Message::new("k", ())).await.unwrap();
    outbox
        .deliver_messages(recording::<()>().0, fresh.settled().map(|left| assert!(left.is_empty())))
        .await;
}
