//! Letters a second into and out of the outbox, beside hand-written SQL.
//!
//! Both sides commit as durably as the store does by default. They take turns, so that a machine
//! that slows down slows both. PostgreSQL is included if `SEAWALL_TEST_POSTGRES` names a
//! database whose Seawall tables may be emptied.

mod by_hand;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use futures_util::future::join_all;
use seawall::BoxError;
use seawall_benches::race::table;
use seawall_durable::{Message, Outbox, SqlStore};
use tokio::sync::Notify;
use tower::service_fn;

use self::by_hand::ByHand;

const LETTERS: usize = 100_000;
const WRITERS: usize = 32;
const BATCH: usize = 1000;
const ROUNDS: usize = 3;
const TURNS: usize = 25;

type Mail = Message<String>;

fn mail() -> Mail {
    Message::new(format!("{:032x}", rand::random::<u128>()), "x".repeat(100))
}

/// The rate of `writers` tasks that share `letters`, each of which calls `write` for `each` at a time.
async fn filling<F: Future<Output = ()> + Send + 'static>(
    letters: usize,
    writers: usize,
    each: usize,
    write: impl Fn(Vec<Mail>) -> F + Clone + Send + 'static,
) -> f64 {
    let began = Instant::now();
    let tasks = (0..writers).map(|_| {
        let write = write.clone();
        tokio::spawn(async move {
            for _ in 0..letters / writers / each {
                write((0..each).map(|_| mail()).collect()).await;
            }
        })
    });
    join_all(tasks).await.into_iter().for_each(Result::unwrap);
    letters as f64 / began.elapsed().as_secs_f64()
}

async fn enqueue(outbox: &Outbox, letters: usize, writers: usize, each: usize) -> f64 {
    let outbox = outbox.clone();
    filling(letters, writers, each, move |mails| {
        let outbox = outbox.clone();
        async move {
            match &mails[..] {
                [one] => drop(outbox.enqueue(one).await.unwrap()),
                many => drop(outbox.enqueue_all(many).await.unwrap()),
            }
        }
    })
    .await
}

async fn drain(outbox: &Outbox) -> f64 {
    let (outbox, began) = (outbox.clone(), Instant::now());
    let worker = async move {
        let (handled, done) = (Arc::new(AtomicUsize::new(0)), Arc::new(Notify::new()));
        let last = done.clone();
        let handler = service_fn(move |_: Mail| {
            if handled.fetch_add(1, Relaxed) + 1 == LETTERS {
                last.notify_one();
            }
            std::future::ready(Ok::<_, Infallible>(()))
        });
        outbox.deliver_messages(handler, done.notified()).await;
        assert!(outbox.count().await.unwrap().is_empty());
    };
    tokio::spawn(worker).await.unwrap();
    LETTERS as f64 / began.elapsed().as_secs_f64()
}

/// Fills both sides' empty tables, taking turns, and returns the rates by hand and through the outbox.
async fn fill_both(
    by_hand: &ByHand,
    outbox: &Outbox,
    writers: usize,
    each: usize,
) -> Result<(f64, f64), BoxError> {
    by_hand.reset().await?;
    let (writer, turn, mut seconds) = (by_hand.writer(), LETTERS / TURNS, (0.0, 0.0));
    for _ in 0..TURNS {
        let writer = writer.clone();
        seconds.0 +=
            turn as f64 / filling(turn, writers, each, move |mails| writer.write(mails)).await;
        seconds.1 += turn as f64 / enqueue(outbox, turn, writers, each).await;
    }
    Ok((LETTERS as f64 / seconds.0, LETTERS as f64 / seconds.1))
}

/// The rates by hand and through the outbox, for each kind of work, in the round with the median share.
async fn compare(url: &str) -> Result<[(&'static str, (f64, f64)); 3], BoxError> {
    let (store, by_hand) = (SqlStore::open(url).await?, ByHand::connect(url).await?);
    let outbox = Outbox::new(store, "mail");
    let one_by_one = fill_both(&by_hand, &outbox, WRITERS, 1).await?;
    let (mut in_batches, mut drained) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        in_batches.push(fill_both(&by_hand, &outbox, 1, BATCH).await?);
        by_hand.settle().await?;
        let began = Instant::now();
        assert_eq!(tokio::spawn(by_hand.clone().drain()).await?, LETTERS);
        let theirs = LETTERS as f64 / began.elapsed().as_secs_f64();
        by_hand.settle().await?;
        drained.push((theirs, drain(&outbox).await));
    }
    eprintln!("by hand and through the outbox: {one_by_one:.0?} {in_batches:.0?} {drained:.0?}");
    let median = |mut rounds: Vec<(f64, f64)>| {
        rounds.sort_by(|a, b| (a.1 / a.0).total_cmp(&(b.1 / b.0)));
        rounds[ROUNDS / 2]
    };
    Ok([
        ("Enqueue, 32 writers", one_by_one),
        ("Enqueue, 1,000 at a time", median(in_batches)),
        ("Drain", median(drained)),
    ])
}

/// The rates of 1 writer and of 32 when a trigger makes each commit take 5 ms more.
async fn with_slow_commits(url: &str) -> Result<[f64; 2], BoxError> {
    let (outbox, by_hand) =
        (Outbox::new(SqlStore::open(url).await?, "mail"), ByHand::connect(url).await?);
    by_hand
        .execute(
            "CREATE FUNCTION slow() RETURNS trigger AS 'BEGIN PERFORM pg_sleep(0.005); RETURN NULL; END' LANGUAGE plpgsql;
             CREATE TRIGGER slow AFTER INSERT ON seawall_outbox EXECUTE FUNCTION slow()",
        )
        .await?;
    let rates =
        [enqueue(&outbox, 200, 1, 1).await, enqueue(&outbox, 200 * WRITERS, WRITERS, 1).await];
    by_hand
        .execute(
            "DROP FUNCTION slow CASCADE; DROP TABLE IF EXISTS by_hand; TRUNCATE seawall_outbox",
        )
        .await?;
    Ok(rates)
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let sqlite = format!("sqlite://{}/outbox.db", folder.path().display());
    let postgres = std::env::var("SEAWALL_TEST_POSTGRES").ok();
    let mut table = table(["Store", "Work", "By hand, letters/s", "Outbox, letters/s", "Share"]);
    for (store, url) in [("SQLite", Some(&sqlite)), ("PostgreSQL", postgres.as_ref())] {
        let Some(url) = url else { continue };
        for (work, (theirs, ours)) in compare(url).await? {
            let share = format!("{:.0}%", 100.0 * ours / theirs);
            table.add_row([store, work, &format!("{theirs:.0}"), &format!("{ours:.0}"), &share]);
        }
    }
    println!("{table}");
    if let Some(url) = postgres {
        let [one, many] = with_slow_commits(&url).await?;
        println!("With 5 ms commits, 1 writer stores {one:.0} letters/s and 32 store {many:.0}.");
    }
    Ok(())
}
