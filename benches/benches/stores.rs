//! Keyed writes a second through the ledger, beside a hand-written insert and update.
//!
//! Both commit as durably as the store does by default, on pools of the same size. PostgreSQL is
//! included if `SEAWALL_TEST_POSTGRES` names a database whose Seawall tables may be emptied.

use std::convert::Infallible;
use std::time::Instant;

use futures_util::future::join_all;
use http::{Request, Response};
use seawall::{Body, BoxError};
use seawall_benches::race::{median, table};
use seawall_durable::{IdempotencyLayer, Ledger, SqlStore};
use sqlx::{AssertSqlSafe, Executor};
use tower::{Layer, ServiceExt, service_fn};

const WRITERS: usize = 16;
const WRITES: usize = 50;
const ROUNDS: usize = 15;

fn random_key() -> String {
    format!("{:032x}{:08x}", rand::random::<u128>(), rand::random::<u32>())
}

async fn rate<F: Future<Output = ()> + Send + 'static>(
    write: impl Fn() -> F + Clone + Send + 'static,
) -> f64 {
    let began = Instant::now();
    let writers = (0..WRITERS).map(|_| {
        let write = write.clone();
        tokio::spawn(async move {
            for _ in 0..WRITES {
                write().await;
            }
        })
    });
    join_all(writers).await.into_iter().for_each(Result::unwrap);
    (WRITERS * WRITES) as f64 / began.elapsed().as_secs_f64()
}

/// `$random` is SQL for a random id, and `$settle` for writing the filled tables to disk.
macro_rules! compare {
    ($table:expr, $name:literal, $url:expr, $pool:expr, $random:literal, $settle:literal) => {{
        let once = IdempotencyLayer::new(Ledger::new(SqlStore::open($url).await?), |_| Some("caller".to_owned()));
        let service = once.layer(service_fn(|_| async { Ok::<_, Infallible>(Response::new(Body::from("charged"))) }));
        let pool = $pool;
        pool.execute("DROP TABLE IF EXISTS by_hand; DELETE FROM seawall_ledger").await?;
        pool.execute("CREATE TABLE by_hand (id TEXT PRIMARY KEY, state TEXT NOT NULL, response TEXT, expires_at BIGINT NOT NULL)").await?;
        pool.execute("CREATE INDEX by_hand_expiry ON by_hand (expires_at)").await?;
        for (rows, more) in [(100_000, 100_000), (1_000_000, 900_000)] {
            let numbers = format!("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {more})");
            pool.execute(AssertSqlSafe(format!(
                "{numbers} INSERT INTO by_hand SELECT {random}, 'completed', 'charged', 4000000000000 + i FROM n;
                 {numbers} INSERT INTO seawall_ledger (id, key, label, fingerprint, state, owner, created_at, lease_until, retain_until, result)
                 SELECT {random}, 'key', 'POST /', {random}, 'completed', 1, 1, 1, 4000000000000 + i, NULL FROM n",
                random = $random
            )))
            .await?;
            pool.execute($settle).await?;
            let (mut ours, mut theirs) = (Vec::new(), Vec::new());
            for _ in 0..ROUNDS {
                let (service, pool) = (service.clone(), pool.clone());
                ours.push(
                    rate(move || {
                        let request = Request::post("/").header("idempotency-key", random_key()).body(Body::from("120")).unwrap();
                        let response = service.clone().oneshot(request);
                        async { assert_eq!(response.await.unwrap().status(), 200) }
                    })
                    .await,
                );
                theirs.push(
                    rate(move || {
                        let (pool, key) = (pool.clone(), random_key());
                        async move {
                            let insert = "INSERT INTO by_hand VALUES ($1, 'running', NULL, $2) ON CONFLICT DO NOTHING";
                            sqlx::query(insert).bind(&key).bind(seawall_durable::Millis::now().0).execute(&pool).await.unwrap();
                            let update = "UPDATE by_hand SET state = 'completed', response = 'charged' WHERE id = $1";
                            sqlx::query(update).bind(&key).execute(&pool).await.unwrap();
                        }
                    })
                    .await,
                );
            }
            let (ours, theirs) = (median(ours), median(theirs));
            $table.add_row([$name.to_owned(), rows.to_string(), format!("{theirs:.0}"), format!("{ours:.0}"), format!("{:.0}%", 100.0 * ours / theirs)]);
        }
        pool.execute("DROP TABLE by_hand; DELETE FROM seawall_ledger").await?;
    }};
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let mut table = table(["Store", "Rows", "By hand, writes/s", "Ledger, writes/s", "Share"]);
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let url = format!("sqlite://{}/ledger.db", folder.path().display());
    let pool = sqlx::sqlite::SqlitePoolOptions::new().max_connections(1).test_before_acquire(false);
    compare!(
        table,
        "SQLite",
        &url,
        pool.connect(&url).await?,
        "lower(hex(randomblob(20)))",
        "PRAGMA wal_checkpoint(TRUNCATE)"
    );
    if let Ok(url) = std::env::var("SEAWALL_TEST_POSTGRES") {
        compare!(
            table,
            "PostgreSQL",
            &url,
            sqlx::PgPool::connect(&url).await?,
            "md5(random()::text) || '00000000'",
            "CHECKPOINT"
        );
    }
    println!("{table}");
    Ok(())
}
