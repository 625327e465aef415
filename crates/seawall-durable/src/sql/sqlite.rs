//! Connections to SQLite.

use sqlx::sqlite::{SqliteConnectOptions, SqlitePoolOptions};
use sqlx::{AssertSqlSafe, Connection as _, Executor, Sqlite, SqliteConnection};
use tokio::time::{Instant, sleep};

use super::pool::{self, Connection, Database, Driver, Output, Row, TIMEOUT};
use super::statement::{Statement, Value};
use crate::StoreError;

/// Rows that the connection's thread may read ahead. A worker takes up to this many letters at once.
const ROW_BUFFER: usize = 1024;

#[derive(Clone, Debug)]
pub struct Pool {
    pub(super) inner: sqlx::SqlitePool,
}

impl Database for Sqlite {}

impl Driver for Sqlite {
    async fn adopt(inner: sqlx::SqlitePool) -> Result<pool::Pool, StoreError> {
        Ok(pool::Pool::Sqlite(Pool { inner }))
    }

    fn connection(connection: &mut SqliteConnection) -> Connection<'_> {
        Connection::Sqlite(connection)
    }
}

impl Pool {
    pub(super) async fn connect(url: &str, may_create: bool) -> Result<Self, StoreError> {
        let options = url
            .parse::<SqliteConnectOptions>()?
            .create_if_missing(may_create)
            .row_buffer_size(ROW_BUFFER)
            .busy_timeout(TIMEOUT);
        // SQLite has one writer, and a queue for it is quicker than its own sleeping.
        let pool = SqlitePoolOptions::new()
            .max_connections(1)
            .idle_timeout(None)
            .max_lifetime(None)
            .test_before_acquire(false)
            .acquire_timeout(TIMEOUT);
        Ok(Self { inner: pool.connect_with(options).await? })
    }

    /// With a write-ahead log, readers never block the writer, and commits stay synchronous.
    pub(super) async fn use_write_ahead_log(&self) -> Result<(), StoreError> {
        let began = Instant::now();
        loop {
            // This change does not wait for a lock, so it fails while another process has one.
            match self.inner.execute("PRAGMA journal_mode = WAL").await {
                Err(_) if began.elapsed() < 2 * TIMEOUT => sleep(TIMEOUT / 100).await,
                changed => return Ok(changed.map(drop)?),
            }
        }
    }

    pub(super) async fn run(&self, statements: &[Statement<'_>]) -> Result<Output, StoreError> {
        let mut connection = self.inner.acquire().await?;
        if statements.len() < 2 {
            return Ok(execute(&mut connection, statements).await?);
        }
        let mut transaction = connection.begin_with("BEGIN IMMEDIATE").await?;
        let output = execute(&mut transaction, statements).await?;
        transaction.commit().await?;
        Ok(output)
    }
}

pub(super) async fn execute(
    connection: &mut SqliteConnection,
    statements: &[Statement<'_>],
) -> sqlx::Result<Output> {
    let mut output = Output::default();
    for Statement { sql, values } in statements {
        let mut query = sqlx::query(AssertSqlSafe(sql.as_str()));
        for value in values {
            query = match value {
                Value::Text(text) => query.bind(*text),
                Value::Integer(integer) => query.bind(integer),
                Value::Boolean(boolean) => query.bind(boolean),
                Value::Bytes(bytes) => query.bind(*bytes),
                // SQLite has no arrays, so a statement reads a list with `json_each`.
                Value::List(list) => query.bind(
                    serde_json::to_string(list)
                        .map_err(|error| sqlx::Error::Encode(error.into()))?,
                ),
            };
        }
        output
            .gather(connection.fetch_many(query), |done| done.rows_affected(), Row::Sqlite)
            .await?;
    }
    Ok(output)
}
