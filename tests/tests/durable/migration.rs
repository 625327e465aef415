//! Stores of format 1 open whole.

use seawall_durable::ledger::{KeyState, LedgerStore};
use seawall_durable::outbox::LetterState;
use seawall_durable::{Dialect, Ledger, Outbox, Page, SqlStore, StoreError};
use seawall_tests::prelude::*;
use sha2::{Digest, Sha256};

use crate::Fresh;
use crate::ledger::{keyed, once};
use crate::messages::recording;

crate::on_each_store!(
    every_key_of_format_1_is_answered_as_it_was,
    every_letter_of_format_1_goes_where_it_would_have,
    looking_changes_nothing,
    a_migration_that_breaks_off_leaves_format_1_whole,
);

const NEXT_CENTURY: i64 = 5_000_000_000_000;

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The digest of format 1, written out here so that a change to the crate's own is noticed.
fn digest(parts: &[&str]) -> String {
    let add = |hash: Sha256, part: &&str| {
        hash.chain_update((part.len() as u64).to_be_bytes()).chain_update(part)
    };
    hex(&parts.iter().fold(Sha256::new(), add).finalize()[..20])
}

async fn drop_tables(fresh: &Fresh) {
    for table in ["schema", "ledger", "outbox", "queues"] {
        fresh.sql(&format!("DROP TABLE seawall_{table}")).await;
    }
}

/// Replaces the store's tables with those of format 1, holding a key and a letter in every state.
async fn write_format_1(fresh: &Fresh) {
    drop_tables(fresh).await;
    let mut sql = include_str!("format1.sql")
        .replace("{bytes}", if fresh.is_sqlite() { "BLOB" } else { "BYTEA" });
    let blob = |bytes: &[u8]| {
        if fresh.is_sqlite() {
            format!("x'{}'", hex(bytes))
        } else {
            format!("'\\x{}'", hex(bytes))
        }
    };

    // Status 201, the header `location: /7`, the body `made`, and no trailers.
    let response = blob(b"\xc9\x01\x01\x08location\x02/7\x04made\x00");
    let request = digest(&["POST", "/x", "120"]);
    let keys = [
        ("completed", "completed", &*request, &*response, 0),
        ("no-result", "completed", &request, "NULL", 0),
        ("not-applied", "not-applied", &request, "NULL", 0),
        ("unknown", "unknown", &request, "NULL", 0),
        ("lapsed", "running", &request, "NULL", 0),
        ("running", "running", &request, "NULL", NEXT_CENTURY),
        ("expired", "expired", "", "NULL", 0),
        ("message", "completed", &digest(&["order 7"]), &blob(b"7"), 0),
    ];
    for (key, state, fingerprint, result, lease) in keys {
        let id = digest(&["ann", key]);
        sql += &format!(
            "INSERT INTO seawall_ledger VALUES ('{id}', '{key}', '', '{fingerprint}', '{state}', 1, 0, {lease}, {NEXT_CENTURY}, {result});"
        );
    }

    let letters = [
        ("pending", "pending", true, "0"),
        ("pending-once", "pending", false, "0"),
        ("delivering", "delivering", true, "0"),
        ("delivering-once", "delivering", false, "0"),
        ("dead", "dead", true, "NULL"),
        ("review", "review", false, "NULL"),
    ];
    for (key, state, is_repeatable, due) in letters {
        let message = format!(r#"{{"key":"{key}","body":null,"is_idempotent":{is_repeatable}}}"#);
        // A POST with one header and the body `120`, for the operation `notify`, that is keyed.
        let request =
            b"\x04POST\x0fhttp://a.test/x\x01\x0fidempotency-key\x01k\x03120\x01\x06notify\x01";
        for (queue, payload) in [("messages", message.as_bytes()), ("requests", request)] {
            sql += &format!(
                "INSERT INTO seawall_outbox VALUES ('{queue}-{key}', '{queue}', '{key}', '{state}', {is_repeatable}, 0, '', 1, 0, {due}, {});",
                blob(payload)
            );
        }
    }
    fresh.sql(&sql).await;
}

async fn every_key_of_format_1_is_answered_as_it_was(fresh: &Fresh) {
    write_format_1(fresh).await;
    let mut stores = join_all((0..4).map(|_| SqlStore::open(&fresh.url).map(Result::unwrap))).await;
    let ledger = Ledger::new(stores.remove(0)).configure(|ledger| ledger.wait = ms(0)).unwrap();
    let handler = upstream([reply(200)]);
    let service = once(&ledger)
        .resumable()
        .fingerprint_header("account".parse().unwrap())
        .layer(handler.clone());

    let replayed = service.send(keyed("completed").carrying("120")).await.unwrap();
    assert!(replayed.status() == 201 && replayed.headers()["location"] == "/7");
    assert_eq!(text(replayed).await, "made");
    assert_eq!(service.send(keyed("completed").carrying("121")).await.unwrap().status(), 422);
    let answers = [
        ("no-result", 410),
        ("not-applied", 200),
        ("unknown", 409),
        ("lapsed", 409),
        ("running", 409),
        ("expired", 410),
    ];
    for (key, status) in answers {
        let response = service.send(keyed(key).carrying("120")).await.unwrap();
        let may_retry = response.headers().contains_key("retry-after");
        assert_eq!((response.status().as_u16(), may_retry), (status, key == "running"), "{key}");
    }
    assert_eq!(handler.calls(), 1);
    assert_eq!(
        ledger.once("ann", "message", b"order 7", async |_| Ok::<_, ()>(0)).await.unwrap().value,
        7
    );
}

async fn every_letter_of_format_1_goes_where_it_would_have(fresh: &Fresh) {
    write_format_1(fresh).await;
    let dialect = Dialect::of_url(&fresh.url).unwrap();
    fresh.sql(&dialect.migration_script(1)).await;
    let store = SqlStore::open_existing(&fresh.url).await.unwrap();
    let outbox = |queue| {
        let outbox = Outbox::new(store.clone(), queue);
        outbox
            .configure(|outbox| (outbox.backoff, outbox.poll) = (Backoff::fixed(ms(1)), ms(5)))
            .unwrap()
    };
    // The letters are decades old, and still get their whole time from the migration on.
    let (dependency, (handler, handled)) = (upstream([unsent(), reply(200)]), recording::<()>());
    let (messages, requests) = (outbox("messages"), outbox("requests"));
    tokio::join!(
        messages.deliver_messages(handler, fresh.settled().map(drop)),
        requests.deliver_requests(dependency.clone(), fresh.settled().map(drop)),
    );
    handled.lock().sort();
    assert_eq!(*handled.lock(), ["delivering", "pending", "pending-once"]);
    assert_eq!(dependency.calls(), 4);
    assert!(
        dependency
            .seen()
            .iter()
            .all(|seen| seen.body == "120" && seen.header("idempotency-key") == Some("k"))
    );
    let left = fresh.letters().await;
    let parked = [
        ("dead", LetterState::Dead),
        ("delivering-once", LetterState::Review),
        ("review", LetterState::Review),
    ];
    assert_eq!(
        left.iter().map(|letter| (&*letter.key, letter.state)).collect::<Vec<_>>(),
        [parked, parked].concat()
    );
}

async fn looking_changes_nothing(fresh: &Fresh) {
    write_format_1(fresh).await;
    let opened = SqlStore::open_existing(&fresh.url).await;
    assert!(matches!(opened, Err(StoreError::NotMigrated { found: 1 })));
    assert_eq!(fresh.sql("SELECT * FROM seawall_schema WHERE version = 1").await, 1);

    drop_tables(fresh).await;
    for _ in 0..2 {
        let opened = SqlStore::open_existing(&fresh.url).await;
        assert!(matches!(opened, Err(StoreError::NotMigrated { found: 0 })));
    }
}

async fn a_migration_that_breaks_off_leaves_format_1_whole(fresh: &Fresh) {
    write_format_1(fresh).await;
    // The migration's last new column is in its way, so it fails with most of its work done.
    fresh.sql("ALTER TABLE seawall_outbox ADD COLUMN requeued_at BIGINT").await;
    assert!(SqlStore::open(&fresh.url).await.is_err());
    fresh.sql("ALTER TABLE seawall_outbox DROP COLUMN requeued_at").await;

    let store = SqlStore::open(&fresh.url).await.unwrap();
    let unknown = Page { state: Some(KeyState::Unknown), ..Page::default() };
    assert_eq!(store.records(Page::default()).await.unwrap().len(), 8);
    assert_eq!((store.records(unknown).await.unwrap().len(), fresh.letters().await.len()), (2, 12));
}
