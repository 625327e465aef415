//! Letters a second into and out of the outbox, beside hand-written SQL.
//!
//! Both sides commit as durably as the store does by default. They take turns within each round,
//! and each starts from an empty table. PostgreSQL is included if `SEAWALL_TEST_POSTGRES` names a
//! database whose Seawall tables may be emptied.

mod by_hand;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use futures_util::future::join_all;
use seawall::BoxError;
use seawall_benches::race::{median, table};
use seawall_durable::{Message, Outbox, SqlStore};
use tokio::sync::Notify;
use tower::service_fn;

use self::by_hand::ByHand;

const LETTERS: usize = 100_000;
const WRITERS: usize = 32;
const BATCH: usize = 1000;
const ROUNDS: usize = 3;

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

/// The medians by hand and through the outbox, for each kind of work.
async fn compare(url: &str) -> Result<Vec<(&'static str, f64, f64)>, BoxError> {
    let (store, by_hand) = (SqlStore::open(url).await?, ByHand::connect(url).await?);
    let works = ["Enqueue, 32 writers", "Enqueue, 1,000 at a time", "Drain"];
    let mut rates = works.map(|_| (Vec::new(), Vec::new()));
    for _ in 0..ROUNDS {
        for (index, (writers, each)) in [(WRITERS, 1), (1, BATCH)].into_iter().enumerate() {
            by_hand.reset().await?;
            let write = by_hand.writer();
            rates[index]
                .0
                .push(filling(LETTERS, writers, each, move |mails| write.write(mails)).await);
            if each == BATCH {
                by_hand.settle().await?;
                let began = Instant::now();
                assert_eq!(tokio::spawn(by_hand.clone().drain()).await?, LETTERS);
                rates[2].0.push(LETTERS as f64 / began.elapsed().as_secs_f64());
            }

            by_hand.reset().await?;
            let outbox = Outbox::new(store.clone(), "mail");
            rates[index].1.push(enqueue(&outbox, LETTERS, writers, each).await);
            if each == BATCH {
                by_hand.settle().await?;
                rates[2].1.push(drain(&outbox).await);
            }
        }
    }
    by_hand.reset().await?;
    eprintln!("{rates:.0?}");
    Ok(works
        .into_iter()
        .zip(rates)
        .map(|(work, (theirs, ours))| (work, median(theirs), median(ours)))
        .collect())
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
        for (work, theirs, ours) in compare(url).await? {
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
