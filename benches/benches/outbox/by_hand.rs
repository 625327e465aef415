//! An outbox in hand-written SQL, with the same promises and nothing else: a key is stored once, a
//! taken letter has a lease, and a letter is deleted only after it has been handled.
//!
//! Writers share commits, statements are prepared and batched, and the worker takes its next batch
//! while it deletes the last.

use futures_util::{StreamExt, stream};
use seawall::BoxError;
use seawall_durable::Millis;
use sqlx::{Executor, PgPool, QueryBuilder, SqlitePool};
use tokio::sync::{mpsc, oneshot};

use crate::{BATCH, Mail};

#[derive(Clone)]
pub enum ByHand {
    Sqlite(SqlitePool),
    Postgres(PgPool),
}

type Row = (String, Vec<u8>);

#[derive(Clone)]
pub struct Writer(mpsc::UnboundedSender<(Vec<Row>, oneshot::Sender<()>)>);

impl Writer {
    pub fn write(&self, mails: Vec<Mail>) -> impl Future<Output = ()> + use<> {
        let rows = mails.into_iter().map(|mail| (serde_json::to_vec(&mail).unwrap(), mail.key));
        let (reply, committed) = oneshot::channel();
        self.0.send((rows.map(|(payload, key)| (key, payload)).collect(), reply)).unwrap();
        async { committed.await.unwrap() }
    }
}

impl ByHand {
    pub async fn connect(url: &str) -> Result<Self, BoxError> {
        Ok(if url.starts_with("sqlite") {
            let options = url.parse::<sqlx::sqlite::SqliteConnectOptions>()?.row_buffer_size(BATCH);
            let pool = sqlx::sqlite::SqlitePoolOptions::new().max_connections(1);
            Self::Sqlite(pool.test_before_acquire(false).connect_with(options).await?)
        } else {
            Self::Postgres(
                sqlx::postgres::PgPoolOptions::new()
                    .test_before_acquire(false)
                    .connect(url)
                    .await?,
            )
        })
    }

    pub async fn execute(&self, sql: &'static str) -> sqlx::Result<()> {
        match self {
            Self::Sqlite(pool) => pool.execute(sql).await.map(drop),
            Self::Postgres(pool) => pool.execute(sql).await.map(drop),
        }
    }

    /// Empties both sides' tables.
    pub async fn reset(&self) -> sqlx::Result<()> {
        self.execute(
            "DROP TABLE IF EXISTS by_hand;
             CREATE TABLE by_hand (key TEXT PRIMARY KEY, tries INT NOT NULL DEFAULT 0, due_at BIGINT NOT NULL, payload BYTEA NOT NULL);
             CREATE INDEX by_hand_due ON by_hand (due_at)",
        )
        .await?;
        self.execute(match self {
            Self::Sqlite(_) => "DELETE FROM seawall_outbox; VACUUM",
            Self::Postgres(_) => "TRUNCATE seawall_outbox",
        })
        .await?;
        self.settle().await
    }

    /// Writes what is pending to disk, so that neither side pays for the other's.
    pub async fn settle(&self) -> sqlx::Result<()> {
        self.execute(match self {
            Self::Sqlite(_) => "PRAGMA wal_checkpoint(TRUNCATE)",
            Self::Postgres(_) => "CHECKPOINT",
        })
        .await
    }

    pub fn writer(&self) -> Writer {
        let ((sender, mut requests), store) = (mpsc::unbounded_channel(), self.clone());
        tokio::spawn(async move {
            let mut batch = Vec::new();
            while requests.recv_many(&mut batch, BATCH).await > 0 {
                let (rows, replies): (Vec<Vec<Row>>, Vec<oneshot::Sender<()>>) =
                    batch.drain(..).unzip();
                store.insert(rows.into_iter().flatten().collect()).await.unwrap();
                replies.into_iter().for_each(|reply| reply.send(()).unwrap());
                tokio::task::yield_now().await;
            }
        });
        Writer(sender)
    }

    async fn insert(&self, rows: Vec<Row>) -> sqlx::Result<()> {
        let now = Millis::now().0;
        match self {
            Self::Sqlite(pool) => {
                let mut insert =
                    QueryBuilder::new("INSERT OR IGNORE INTO by_hand (key, due_at, payload)");
                insert.push_values(rows, |mut row, (key, payload)| {
                    row.push_bind(key).push_bind(now).push_bind(payload);
                });
                insert.build().execute(pool).await.map(drop)
            }
            Self::Postgres(pool) => {
                let (keys, payloads): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
                let insert = "INSERT INTO by_hand (key, due_at, payload) SELECT unnest($1), $2, unnest($3) ON CONFLICT DO NOTHING";
                sqlx::query(insert)
                    .bind(keys)
                    .bind(now)
                    .bind(payloads)
                    .execute(pool)
                    .await
                    .map(drop)
            }
        }
    }

    async fn take(&self) -> sqlx::Result<Vec<Row>> {
        let now = Millis::now().0;
        match self {
            Self::Sqlite(pool) => {
                let take = "UPDATE by_hand SET tries = tries + 1, due_at = $1 + 120000
                    WHERE rowid IN (SELECT rowid FROM by_hand WHERE due_at <= $1 ORDER BY due_at LIMIT 1000)
                    RETURNING key, payload";
                sqlx::query_as(take).bind(now).fetch_all(pool).await
            }
            Self::Postgres(pool) => {
                let take = "UPDATE by_hand SET tries = tries + 1, due_at = $1 + 120000
                    WHERE ctid = ANY(ARRAY(
                        SELECT ctid FROM by_hand WHERE due_at <= $1 ORDER BY due_at LIMIT 1000 FOR UPDATE SKIP LOCKED))
                    RETURNING key, payload";
                sqlx::query_as(take).bind(now).fetch_all(pool).await
            }
        }
    }

    async fn delete(&self, keys: Vec<String>) -> sqlx::Result<()> {
        match self {
            Self::Sqlite(pool) => {
                let delete = "DELETE FROM by_hand WHERE key IN (SELECT value FROM json_each($1))";
                sqlx::query(delete)
                    .bind(serde_json::to_string(&keys).unwrap())
                    .execute(pool)
                    .await
                    .map(drop)
            }
            Self::Postgres(pool) => sqlx::query("DELETE FROM by_hand WHERE key = ANY($1)")
                .bind(keys)
                .execute(pool)
                .await
                .map(drop),
        }
    }

    /// Handles every letter, 16 at a time, and returns how many there were.
    pub async fn drain(self) -> usize {
        let (mut rows, mut handled) = (self.take().await.unwrap(), 0);
        while !rows.is_empty() {
            let handling = stream::iter(rows).map(|(key, payload)| async move {
                std::hint::black_box(serde_json::from_slice::<Mail>(&payload).unwrap());
                key
            });
            let keys: Vec<_> = handling.buffer_unordered(16).collect().await;
            handled += keys.len();
            rows = tokio::try_join!(self.take(), self.delete(keys)).unwrap().0;
        }
        handled
    }
}
