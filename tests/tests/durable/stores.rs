//! What each store must guarantee.

use seawall_durable::ledger::{Claim, KeyState, LedgerStore, Record, Settlement};
use seawall_durable::outbox::{Lease, Letter, LetterState, OutboxStore};
use seawall_durable::{Millis, Page, SqlStore, StoreError};
use seawall_tests::prelude::*;
use sqlx::{Connection, Executor};

use crate::Fresh;

crate::on_each_store!(
    of_a_hundred_claims_one_wins,
    a_lapsed_lease_is_unknown_until_resolved_and_then_its_owner_is_ignored,
    expiry_leaves_a_tombstone_and_spares_the_unknown,
    no_two_workers_take_one_letter,
    an_abandoned_letter_is_retried_only_if_that_is_safe,
    a_queue_is_bounded_and_a_delivery_makes_room,
    a_letter_stored_again_is_revived_or_parked_and_never_unparked,
    a_newer_store_is_refused_untouched,
);

fn claim(id: &str, owner: i64, now: i64) -> Claim {
    let text = String::new;
    let record = Record {
        id: id.into(),
        key: "'; --".into(),
        label: text(),
        fingerprint: text(),
        state: KeyState::Running,
        created_at: Millis(now),
        result: None,
    };
    Claim { record, owner, lease_until: Millis(now + 5000), retain_until: Millis(now + 60_000) }
}

async fn state(store: &SqlStore, id: &str, now: i64) -> Option<KeyState> {
    store.record(id, Millis(now)).await.unwrap().map(|record| record.state)
}

async fn of_a_hundred_claims_one_wins(fresh: &Fresh) {
    let stores = [fresh.store.clone(), SqlStore::open(&fresh.url).await.unwrap()];
    let bids =
        join_all((0..100).map(async |owner| {
            stores[owner as usize % 2].claim(&claim("k", owner, 0)).await.unwrap()
        }))
        .await;
    assert_eq!(bids.into_iter().filter(|&won| won).count(), 1);
}

async fn a_lapsed_lease_is_unknown_until_resolved_and_then_its_owner_is_ignored(
    Fresh { store, .. }: &Fresh,
) {
    let resolve = async |now| {
        store.resolve("k", &Settlement::NotApplied, Millis(now), Millis(99_000)).await.unwrap()
    };
    assert!(store.claim(&claim("k", 1, 0)).await.unwrap());
    store.renew("k", 1, Millis(5500)).await.unwrap();
    assert!(!resolve(5200).await && !store.claim(&claim("k", 2, 6000)).await.unwrap());
    let unknown = Page { state: Some(KeyState::Unknown), key: Some("'; --"), ..Page::default() };
    assert_eq!(store.records(unknown, Millis(6000)).await.unwrap().len(), 1);

    assert!(resolve(6000).await && store.claim(&claim("k", 2, 6000)).await.unwrap());
    for late in [Settlement::NotApplied, Settlement::Completed(None)] {
        assert!(!store.settle("k", 1, &late).await.unwrap());
    }
    assert!(
        !store.claim(&claim("k", 3, 8000)).await.unwrap()
            && state(store, "k", 8000).await == Some(KeyState::Running)
    );
    assert!(store.settle("k", 2, &Settlement::Completed(Some(vec![0, 255]))).await.unwrap());
    assert_eq!(
        store.record("k", Millis(99_000)).await.unwrap().unwrap().result,
        Some(vec![0, 255])
    );
}

async fn expiry_leaves_a_tombstone_and_spares_the_unknown(Fresh { store, .. }: &Fresh) {
    for (id, settlement) in [
        ("done", Settlement::Completed(Some(vec![1]))),
        ("free", Settlement::NotApplied),
        ("lost", Settlement::Unknown),
    ] {
        assert!(
            store.claim(&claim(id, 1, 0)).await.unwrap()
                && store.settle(id, 1, &settlement).await.unwrap()
        );
    }
    let stages = [
        (60_000, Some(KeyState::Completed), Some(KeyState::NotApplied)),
        (60_001, Some(KeyState::Expired), None),
        (900_001, None, None),
    ];
    for (now, done, free) in stages {
        store.sweep(Millis(now), Millis(900_000)).await.unwrap();
        assert_eq!(
            [
                state(store, "done", now).await,
                state(store, "free", now).await,
                state(store, "lost", now).await
            ],
            [done, free, Some(KeyState::Unknown)]
        );
        assert_eq!(store.claim(&claim("done", 2, now)).await.unwrap(), done.is_none());
    }
}

fn letter(id: impl ToString, is_repeatable: bool) -> Letter {
    let (id, text) = (id.to_string(), String::new);
    Letter {
        id,
        queue: "q".into(),
        key: text(),
        state: LetterState::Pending,
        is_repeatable,
        deliveries: 0,
        cause: text(),
        created_at: Millis(0),
        payload: vec![0],
    }
}

async fn take(store: &SqlStore, owner: i64, now: i64) -> Vec<String> {
    let taken =
        store.take("q", Lease { owner, until: Millis(now + 1000) }, 7, Millis(now)).await.unwrap();
    taken.into_iter().map(|letter| letter.id).collect()
}

async fn no_two_workers_take_one_letter(fresh: &Fresh) {
    let stores = [fresh.store.clone(), SqlStore::open(&fresh.url).await.unwrap()];
    for id in 0..60 {
        assert!(stores[0].put(&letter(id, true), Millis(5), 100).await.unwrap().is_some());
    }
    assert!(take(&stores[0], 1, 4).await.is_empty());
    let mut taken =
        join_all((1..20).map(|owner| take(&stores[owner as usize % 2], owner, 5))).await.concat();
    assert_eq!(taken.len(), 60);
    taken.sort();
    taken.dedup();
    assert_eq!(taken.len(), 60);
}

async fn an_abandoned_letter_is_retried_only_if_that_is_safe(Fresh { store, .. }: &Fresh) {
    for (id, is_repeatable) in [("safe", true), ("unsafe", false)] {
        store.put(&letter(id, is_repeatable), Millis(0), 9).await.unwrap();
    }
    assert_eq!(take(store, 1, 0).await.len(), 2);
    assert!(
        !store.discard("safe").await.unwrap() && !store.requeue("safe", Millis(0)).await.unwrap()
    );
    assert_eq!(take(store, 2, 1000).await, ["safe"]);
    store.complete("safe", 1).await.unwrap();
    let letters = store.letters(Page::default()).await.unwrap();
    assert!(
        letters
            .iter()
            .map(|letter| (letter.state, letter.deliveries))
            .eq([(LetterState::Delivering, 2), (LetterState::Review, 1)])
    );
    assert!(
        store.requeue("unsafe", Millis(1001)).await.unwrap()
            && take(store, 3, 1001).await == ["unsafe"]
    );
}

async fn a_queue_is_bounded_and_a_delivery_makes_room(Fresh { store, .. }: &Fresh) {
    let put = async |id| store.put(&letter(id, true), Millis(0), 3).await.unwrap().is_some();
    assert_eq!(join_all((0..9).map(put)).await.into_iter().filter(|&stored| stored).count(), 3);
    let held = take(store, 1, 0).await;
    assert!(held.len() == 3 && put(held[0].parse().unwrap()).await && !put(10).await);
    store.complete(&held[0], 1).await.unwrap();
    assert!(put(10).await && !put(11).await && store.discard("10").await.unwrap() && put(11).await);
}

async fn a_letter_stored_again_is_revived_or_parked_and_never_unparked(
    Fresh { store, .. }: &Fresh,
) {
    let put = async |state| {
        store.put(&Letter { state, ..letter("k", false) }, Millis(0), 1).await.unwrap().unwrap()
    };
    put(LetterState::Pending).await;
    take(store, 1, 0).await;
    store.fail("k", 1, LetterState::Dead, "", Millis(0)).await.unwrap();
    let states = [
        put(LetterState::Pending).await,
        put(LetterState::Review).await,
        put(LetterState::Pending).await,
    ];
    assert!(
        states == [LetterState::Pending, LetterState::Review, LetterState::Review]
            && take(store, 2, 0).await.is_empty()
    );
}

async fn a_newer_store_is_refused_untouched(Fresh { store, url, .. }: &Fresh) {
    store.claim(&claim("k", 1, 0)).await.unwrap();
    let bump = "UPDATE seawall_schema SET version = version + 1";
    if url.starts_with("sqlite") {
        sqlx::SqliteConnection::connect(url).await.unwrap().execute(bump).await.unwrap();
    } else {
        sqlx::PgConnection::connect(url).await.unwrap().execute(bump).await.unwrap();
    }
    for _ in 0..2 {
        assert!(
            matches!(SqlStore::open(url).await, Err(StoreError::TooNew { found, known }) if found == known + 1)
        );
    }
    assert_eq!(state(store, "k", 0).await, Some(KeyState::Running));
}

#[tokio::test]
async fn a_missing_file_is_created_once_by_many_openers_and_a_wrong_one_is_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let url = |name| format!("sqlite://{}/{name}", folder.path().display());
    assert!(SqlStore::open_existing(&url("new.db")).await.is_err());
    assert!(
        join_all((0..6).map(async |_| SqlStore::open(&url("new.db")).await.unwrap())).await.len()
            == 6
    );

    let notes = "not a database, but somebody's notes ".repeat(50);
    std::fs::write(folder.path().join("notes"), &notes).unwrap();
    assert!(
        SqlStore::open(&url("notes")).await.unwrap_err().to_string().contains("not a database")
    );
    assert_eq!(std::fs::read_to_string(folder.path().join("notes")).unwrap(), notes);
    assert!(matches!(SqlStore::open("mysql://x").await, Err(StoreError::UnknownKind)));
}
