//! Connections to PostgreSQL, which may lead through a pooler and may go silent in a failover.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use sqlx::pool::PoolConnection;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection as _, Executor, PgConnection, PgPool, Postgres,
    Row as _,
};
use tokio::runtime::Handle;
use tokio::time::timeout;

use super::pool::{self, Connection, Database, Driver, Output, Row, TIMEOUT};
use super::statement::{List, Statement, Value};
use crate::StoreError;
use crate::store::with_timeout;

/// How long a connection has to answer a ping before it is thrown away.
const PING_TIMEOUT: Duration = Duration::from_secs(1);

/// How often statements are run again after the database has rolled them back over a conflict.
const CONFLICT_RETRIES: u32 = 3;

/// Counts the settings that sqlx sends when it connects and that the server says it got that way.
/// A pooler opens the server's connections itself, and applies a client's settings with `SET`.
const COUNT_OWN_SETTINGS: &str = "SELECT count(*) FROM pg_settings WHERE name IN ('DateStyle', 'TimeZone') AND source = 'client'";

#[derive(Clone, Debug)]
pub struct Pool {
    pub(super) inner: PgPool,
    /// No pooler is in between, so a statement that is prepared on a connection stays there.
    is_direct: bool,
    /// A statement has failed in a way that only an isolation above read committed explains.
    has_met_conflict: Arc<AtomicBool>,
}

impl Database for Postgres {}

impl Driver for Postgres {
    async fn adopt(pool: PgPool) -> Result<pool::Pool, StoreError> {
        Pool::over(pool).await.map(pool::Pool::Postgres)
    }

    fn connection(connection: &mut PgConnection) -> Connection<'_> {
        Connection::Postgres(connection)
    }
}

impl Pool {
    pub(super) async fn connect(url: &str) -> Result<Self, StoreError> {
        // PgBouncer refuses a client that sets `extra_float_digits`, and no column is a float.
        let options = url.parse::<PgConnectOptions>()?.extra_float_digits(None);
        // A pool would hide why it cannot connect behind its own timeout.
        with_timeout(async { Ok(options.connect().await?.close().await?) }).await?;
        Self::over(PgPoolOptions::new().acquire_timeout(TIMEOUT).connect_lazy_with(options)).await
    }

    async fn over(inner: PgPool) -> Result<Self, StoreError> {
        let asking = async { Ok(inner.fetch_one(COUNT_OWN_SETTINGS).await?.try_get(0)?) };
        let own_settings: i64 = with_timeout(asking).await?;
        Ok(Self { inner, is_direct: own_settings == 2, has_met_conflict: Arc::default() })
    }

    pub(super) async fn run(
        &self,
        statements: &[Statement<'_>],
        limit: Duration,
    ) -> Result<Output, StoreError> {
        let mut borrowed = self.acquire().await?;
        let running = async {
            let mut retries = 0;
            loop {
                match self.commit(&mut borrowed.connection, statements).await {
                    Err(error) if is_conflict(&error) && retries < CONFLICT_RETRIES => {
                        self.has_met_conflict.store(true, Relaxed);
                        retries += 1;
                    }
                    result => return Ok(result?),
                }
            }
        };
        timeout(limit, running).await.unwrap_or_else(|_| {
            discard_silent_connections(&self.inner);
            Err(StoreError::Failed(format!("no answer in {limit:?}").into()))
        })
    }

    async fn acquire(&self) -> Result<Borrowed, StoreError> {
        match timeout(TIMEOUT, self.inner.acquire()).await {
            Ok(Ok(connection)) => Ok(Borrowed { connection }),
            Ok(Err(sqlx::Error::PoolClosed)) => Err(StoreError::Closed),
            Ok(Err(sqlx::Error::PoolTimedOut)) | Err(_) => {
                discard_silent_connections(&self.inner);
                Err(StoreError::Unreachable(format!("no connection in {TIMEOUT:?}").into()))
            }
            Ok(Err(error)) => Err(StoreError::Unreachable(error.into())),
        }
    }

    /// A lone statement usually commits by itself, in one round trip. An explicit transaction sets
    /// the isolation that the statements are written for, and keeps a pooler from moving to another
    /// server connection between preparing a statement and running it.
    async fn commit(
        &self,
        connection: &mut PgConnection,
        statements: &[Statement<'_>],
    ) -> sqlx::Result<Output> {
        if statements.len() < 2 && self.is_direct && !self.has_met_conflict.load(Relaxed) {
            return execute(connection, statements, true).await;
        }
        let mut transaction = connection.begin_with("BEGIN ISOLATION LEVEL READ COMMITTED").await?;
        let output = execute(&mut transaction, statements, self.is_direct).await?;
        transaction.commit().await?;
        Ok(output)
    }
}

/// `serialization_failure` or `deadlock_detected`. Either way nothing was committed.
fn is_conflict(error: &sqlx::Error) -> bool {
    let code = error.as_database_error().and_then(|error| error.code());
    matches!(code.as_deref(), Some("40001" | "40P01"))
}

/// A connection that goes back to its pool only if it answers a ping in time.
///
/// sqlx pings a returned connection with no timeout, so one that had gone silent would keep its
/// place in the pool until TCP gave up on it, many minutes later.
struct Borrowed {
    connection: PoolConnection<Postgres>,
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        let returning = self.connection.return_to_pool();
        if let Ok(runtime) = Handle::try_current() {
            runtime.spawn(timeout(PING_TIMEOUT, returning));
        }
    }
}

/// After one connection has gone silent the idle ones are suspect too. Pinging them all at once
/// saves each from costing a caller a timeout of its own.
fn discard_silent_connections(pool: &PgPool) {
    let idle = (0..pool.num_idle()).map_while(|_| pool.try_acquire());
    drop(idle.map(|connection| Borrowed { connection }).collect::<Vec<_>>());
}

pub(super) async fn execute(
    connection: &mut PgConnection,
    statements: &[Statement<'_>],
    keeps_prepared: bool,
) -> sqlx::Result<Output> {
    let mut output = Output::default();
    for Statement { sql, values } in statements {
        let query = sqlx::query(AssertSqlSafe(sql.as_str())).persistent(keeps_prepared);
        let query = values.iter().fold(query, |query, value| match value {
            Value::Text(text) => query.bind(*text),
            Value::Integer(integer) => query.bind(integer),
            Value::Boolean(boolean) => query.bind(boolean),
            Value::Bytes(bytes) => query.bind(*bytes),
            Value::List(List::Text(texts)) => query.bind(texts),
            Value::List(List::Integer(integers)) => query.bind(integers),
            Value::List(List::Bytes(blobs)) => query.bind(blobs),
        });
        output
            .gather(connection.fetch_many(query), |done| done.rows_affected(), Row::Postgres)
            .await?;
    }
    Ok(output)
}
