//! What each store must guarantee.

use seawall_durable::ledger::{Claim, Ending, KeyState, LedgerStore, Progress, Settlement};
use seawall_durable::outbox::{Attempt, LetterState, NewLetter, Order, OutboxStore, Setback};
use seawall_durable::{Page, SqlStore, StoreError};
use seawall_tests::prelude::*;

use crate::Fresh;

crate::on_each_store!(
    of_a_hundred_claims_one_wins,
    a_lapsed_lease_is_unknown_until_resolved_and_then_its_owner_is_ignored,
    a_claim_that_arrives_after_its_withdrawal_takes_nothing,
    expiry_leaves_a_tombstone_and_spares_the_unknown,
    no_two_workers_take_one_letter,
    an_abandoned_letter_is_retried_only_if_that_is_safe,
    an_order_keeps_to_its_bytes_and_can_be_undone,
    a_letter_stored_again_is_revived_or_parked_and_never_unparked,
    a_newer_store_is_refused_untouched,
);

const MINUTE: Duration = Duration::from_secs(60);

fn claim(id: &str, owner: i64) -> Claim {
    let mut claim = Claim::default();
    (claim.id, claim.key, claim.owner) = (id.into(), "'; --".into(), owner);
    (claim.lease, claim.retention) = (MINUTE, MINUTE);
    claim
}

async fn settle(store: &SqlStore, claim: &Claim, settlement: Settlement) -> bool {
    let mut ending = Ending::default();
    ending.settlement = settlement;
    store.settle(claim, &ending).await.unwrap()
}

async fn state(store: &SqlStore, id: &str) -> Option<KeyState> {
    store.record(id).await.unwrap().map(|record| record.state)
}

async fn of_a_hundred_claims_one_wins(fresh: &Fresh) {
    let stores = [fresh.store.clone(), SqlStore::open(&fresh.url).await.unwrap()];
    let store = |owner: i64| &stores[owner as usize % 2];
    let claims = (0..100).map(async |owner| store(owner).claim(&claim("k", owner)).await.unwrap());
    assert_eq!(join_all(claims).await.into_iter().filter(|&won| won).count(), 1);

    fresh.sql("UPDATE seawall_ledger SET lease_until = 0").await;
    let claims =
        (0..100).map(async |owner| store(owner).take_over(&claim("k", owner)).await.unwrap());
    assert_eq!(join_all(claims).await.into_iter().filter(|&won| won).count(), 1);
}

async fn a_lapsed_lease_is_unknown_until_resolved_and_then_its_owner_is_ignored(fresh: &Fresh) {
    let (store, first, second) = (&fresh.store, claim("k", 1), claim("k", 2));
    let resolve = async || store.resolve(&["k"], &Settlement::NotApplied, MINUTE).await.unwrap();
    let lapse = || fresh.sql("UPDATE seawall_ledger SET lease_until = 0");
    assert!(store.claim(&first).await.unwrap());
    lapse().await;
    store.renew(&first, &Progress::default()).await.unwrap();
    assert_eq!(resolve().await, 0);

    lapse().await;
    assert!(!store.claim(&second).await.unwrap());
    let unknown = Page { state: Some(KeyState::Unknown), key: Some("'; --"), ..Page::default() };
    assert!(store.records(unknown).await.unwrap()[0].cause.contains("lease"));

    assert!(resolve().await == 1 && store.claim(&second).await.unwrap());
    for late in [Settlement::NotApplied, Settlement::Completed(None)] {
        assert!(!settle(store, &first, late).await);
    }
    assert_eq!(state(store, "k").await, Some(KeyState::Running));
    assert!(settle(store, &second, Settlement::Completed(Some(vec![0, 255]))).await);
    assert_eq!(store.record("k").await.unwrap().unwrap().result, Some(vec![0, 255]));
}

async fn a_claim_that_arrives_after_its_withdrawal_takes_nothing(Fresh { store, .. }: &Fresh) {
    store.withdraw(&claim("k", 1)).await.unwrap();
    assert!(
        !store.claim(&claim("k", 1)).await.unwrap() && store.claim(&claim("k", 2)).await.unwrap()
    );
    store.withdraw(&claim("k", 1)).await.unwrap();
    assert_eq!(state(store, "k").await, Some(KeyState::Running));
    store.withdraw(&claim("k", 2)).await.unwrap();
    assert_eq!(state(store, "k").await, Some(KeyState::NotApplied));
}

async fn expiry_leaves_a_tombstone_and_spares_the_unknown(fresh: &Fresh) {
    let store = &fresh.store;
    for (id, settlement) in [
        ("done", Settlement::Completed(Some(vec![1]))),
        ("free", Settlement::NotApplied),
        ("lost", Settlement::Unknown),
    ] {
        assert!(
            store.claim(&claim(id, 1)).await.unwrap()
                && settle(store, &claim(id, 1), settlement).await
        );
    }
    let stages = [
        (Some(KeyState::Completed), Some(KeyState::NotApplied)),
        (Some(KeyState::Expired), None),
        (None, None),
    ];
    for (done, free) in stages {
        store.sweep(MINUTE).await.unwrap();
        let states = join_all(["done", "free", "lost"].map(|id| state(store, id))).await;
        assert_eq!(states, [done, free, Some(KeyState::Unknown)]);
        assert_eq!(store.claim(&claim("done", 2)).await.unwrap(), done.is_none());
        fresh.sql("UPDATE seawall_ledger SET retain_until = retain_until - 61000").await;
    }
}

fn letter(id: impl ToString, is_repeatable: bool) -> NewLetter {
    let mut letter = NewLetter::default();
    (letter.id, letter.is_repeatable, letter.payload) =
        (id.to_string(), is_repeatable, vec![0; 10]);
    letter
}

fn order(owner: i64) -> Order {
    let mut order = Order::default();
    (order.owner, order.limit, order.max_bytes) = (owner, 7, usize::MAX);
    (order.lease, order.max_age) = (MINUTE, Duration::MAX);
    order
}

/// The ids of the letters that are to be delivered.
async fn take(store: &SqlStore, order: Order) -> Vec<String> {
    let taken = store.take("q", &order).await.unwrap().into_iter();
    taken.filter(|letter| letter.state == LetterState::Delivering).map(|letter| letter.id).collect()
}

async fn report(store: &SqlStore, id: &str, owner: i64, state: Option<LetterState>) {
    let mut attempt = Attempt::default();
    (attempt.id, attempt.owner) = (id.into(), owner);
    attempt.setback = state.map(|state| {
        let mut setback = Setback::default();
        setback.state = state;
        setback
    });
    store.report(&[attempt]).await.unwrap();
}

async fn no_two_workers_take_one_letter(fresh: &Fresh) {
    let stores = [fresh.store.clone(), SqlStore::open(&fresh.url).await.unwrap()];
    let mut letters: Vec<_> = (0..251).map(|id| letter(id, true)).collect();
    letters[0].wait = MINUTE;
    stores[0].put("q", &letters).await.unwrap();
    let orders = (1..50).map(|owner| take(&stores[owner as usize % 2], order(owner)));
    let mut taken = join_all(orders).await.concat();
    assert_eq!(taken.len(), 250);
    taken.sort();
    taken.dedup();
    assert!(taken.len() == 250 && !taken.contains(&"0".to_owned()));
}

async fn an_abandoned_letter_is_retried_only_if_that_is_safe(fresh: &Fresh) {
    let (store, abandon) = (&fresh.store, || {
        fresh.sql("UPDATE seawall_outbox SET due_at = 0 WHERE state = 'delivering'")
    });
    let standing = async || -> Vec<_> {
        fresh.letters().await.iter().map(|letter| (letter.state, letter.deliveries)).collect()
    };
    store.put("q", &[letter("safe", true), letter("unsafe", false)]).await.unwrap();
    assert_eq!(take(store, order(1)).await.len(), 2);
    assert_eq!(store.discard(&["safe"], LetterState::Delivering).await.unwrap(), 0);
    assert_eq!(store.requeue(&["safe"], LetterState::Delivering).await.unwrap(), 0);
    abandon().await;
    assert_eq!(take(store, order(2)).await, ["safe"]);
    report(store, "safe", 1, None).await;
    assert_eq!(standing().await, [(LetterState::Delivering, 2), (LetterState::Review, 1)]);

    // One that stops every worker that takes it is given up on like any other.
    abandon().await;
    fresh.sql("UPDATE seawall_outbox SET created_at = 0").await;
    let mut impatient = order(3);
    impatient.max_age = MINUTE;
    assert!(take(store, impatient).await.is_empty());
    assert_eq!(standing().await, [(LetterState::Dead, 2), (LetterState::Review, 1)]);

    assert_eq!(store.requeue(&["safe", "unsafe"], LetterState::Review).await.unwrap(), 1);
    assert_eq!(take(store, order(4)).await, ["unsafe"]);
}

async fn an_order_keeps_to_its_bytes_and_can_be_undone(fresh: &Fresh) {
    let letters: Vec<_> = (0..7).map(|id| letter(id, false)).collect();
    fresh.store.put("q", &letters).await.unwrap();
    for (max_bytes, taken) in [(1, 1), (25, 3)] {
        let mut small = order(1);
        small.max_bytes = max_bytes;
        assert_eq!(take(&fresh.store, small).await.len(), taken);
    }
    fresh.store.release("q", 1).await.unwrap();
    assert!(fresh.letters().await.iter().all(|letter| letter.deliveries == 0));
    assert_eq!(take(&fresh.store, order(2)).await.len(), 7);
}

async fn a_letter_stored_again_is_revived_or_parked_and_never_unparked(
    Fresh { store, .. }: &Fresh,
) {
    let put = async |state| {
        let mut letter = letter("k", false);
        letter.state = state;
        store.put("q", &[letter]).await.unwrap()[0]
    };
    put(LetterState::Pending).await;
    take(store, order(1)).await;
    report(store, "k", 1, Some(LetterState::Dead)).await;
    let states = [
        put(LetterState::Pending).await,
        put(LetterState::Review).await,
        put(LetterState::Pending).await,
    ];
    assert_eq!(states, [LetterState::Pending, LetterState::Review, LetterState::Review]);
    assert!(take(store, order(2)).await.is_empty());
}

async fn a_newer_store_is_refused_untouched(fresh: &Fresh) {
    fresh.store.claim(&claim("k", 1)).await.unwrap();
    fresh.sql("UPDATE seawall_schema SET version = version + 1").await;
    for _ in 0..2 {
        let opened = SqlStore::open(&fresh.url).await;
        assert!(matches!(opened, Err(StoreError::TooNew { found, known }) if found == known + 1));
    }
    assert_eq!(state(&fresh.store, "k").await, Some(KeyState::Running));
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
