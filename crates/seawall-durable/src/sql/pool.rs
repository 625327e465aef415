//! One interface to the pools, connections and rows of both databases.

use std::str::FromStr;
use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::stream::BoxStream;
use sqlx::{AssertSqlSafe, Either, Executor as _, Row as _};

#[cfg(feature = "postgres")]
use super::postgres;
#[cfg(feature = "sqlite")]
use super::sqlite;
use super::statement::{Dialect, Statement};
use crate::StoreError;

/// How long a statement may wait for a connection, and then again for its answer.
pub(super) const TIMEOUT: Duration = Duration::from_secs(5);

/// How long a listing or a count may take, since it may have to read a whole table.
const SCAN_TIMEOUT: Duration = Duration::from_secs(10 * 60);

/// A database that a [`SqlStore`](super::SqlStore) can live in: `sqlx::Postgres` or `sqlx::Sqlite`.
pub trait Database: sqlx::Database + Driver {}

/// What seals [`Database`].
pub trait Driver: sqlx::Database {
    fn adopt(pool: sqlx::Pool<Self>) -> impl Future<Output = Result<Pool, StoreError>> + Send;
    fn connection(connection: &mut Self::Connection) -> Connection<'_>;
}

/// Declares an enum with a variant for each database that is built.
macro_rules! for_each_database {
    ($(#[$meta:meta])* $name:ident $(<$life:lifetime>)?, $sqlite:ty, $postgres:ty) => {
        $(#[$meta])*
        pub enum $name $(<$life>)? {
            #[cfg(feature = "sqlite")]
            Sqlite($sqlite),
            #[cfg(feature = "postgres")]
            Postgres($postgres),
        }
    };
}

/// Matches on such an enum. With one expression, that is compiled for each database.
macro_rules! by_database {
    ($value:expr, $inner:pat => $both:expr) => {
        by_database!($value, $inner => $both, $both)
    };
    ($value:expr, $inner:pat => $sqlite:expr, $postgres:expr) => {
        match $value {
            #[cfg(feature = "sqlite")]
            Self::Sqlite($inner) => $sqlite,
            #[cfg(feature = "postgres")]
            Self::Postgres($inner) => $postgres,
        }
    };
}

for_each_database!(
    #[derive(Clone, Debug)]
    Pool,
    sqlite::Pool,
    postgres::Pool
);
for_each_database!(
    #[derive(Debug)] Connection<'a>,
    &'a mut sqlx::SqliteConnection,
    &'a mut sqlx::PgConnection
);
for_each_database!(Transaction, sqlx::SqliteTransaction<'static>, sqlx::PgTransaction<'static>);
for_each_database!(Row, sqlx::sqlite::SqliteRow, sqlx::postgres::PgRow);

/// What one or more statements did.
#[derive(Default)]
pub struct Output {
    pub(super) changed: u64,
    pub(super) rows: Vec<Row>,
}

impl Output {
    /// Adds what one statement did.
    pub(super) async fn gather<Done, Found>(
        &mut self,
        mut results: BoxStream<'_, sqlx::Result<Either<Done, Found>>>,
        changed: fn(Done) -> u64,
        row: fn(Found) -> Row,
    ) -> sqlx::Result<()> {
        while let Some(result) = results.try_next().await? {
            match result {
                Either::Left(done) => self.changed += changed(done),
                Either::Right(found) => self.rows.push(row(found)),
            }
        }
        Ok(())
    }
}

impl Pool {
    pub(super) async fn connect(url: &str, may_create: bool) -> Result<Self, StoreError> {
        match (Dialect::of_url(url), may_create) {
            #[cfg(feature = "sqlite")]
            (Some(Dialect::Sqlite), _) => {
                sqlite::Pool::connect(url, may_create).await.map(Self::Sqlite)
            }
            #[cfg(feature = "postgres")]
            (Some(Dialect::Postgres), _) => postgres::Pool::connect(url).await.map(Self::Postgres),
            _ => Err(StoreError::UnknownKind),
        }
    }

    pub(super) fn dialect(&self) -> Dialect {
        by_database!(self, _ => Dialect::Sqlite, Dialect::Postgres)
    }

    /// Changes the lasting settings of a database that Seawall has opened itself.
    pub(super) async fn tune(&self) -> Result<(), StoreError> {
        by_database!(self, _pool => _pool.use_write_ahead_log().await, Ok(()))
    }

    pub(super) async fn close(&self) {
        by_database!(self, pool => pool.inner.close().await);
    }

    pub(super) async fn begin(&self, sql: &'static str) -> Result<Transaction, StoreError> {
        Ok(by_database!(self, pool =>
            Transaction::Sqlite(pool.inner.begin_with(sql).await?),
            Transaction::Postgres(pool.inner.begin_with(sql).await?)
        ))
    }

    /// Runs statements that commit together.
    pub(super) async fn run(&self, statements: &[Statement<'_>]) -> Result<Output, StoreError> {
        self.run_within(TIMEOUT, statements).await
    }

    /// Runs a query that may have to read a whole table.
    pub(super) async fn scan(&self, query: Statement<'_>) -> Result<Vec<Row>, StoreError> {
        Ok(self.run_within(SCAN_TIMEOUT, &[query]).await?.rows)
    }

    async fn run_within(
        &self,
        _timeout: Duration,
        statements: &[Statement<'_>],
    ) -> Result<Output, StoreError> {
        // SQLite has no network to go silent, and bounds its own wait for a lock.
        by_database!(self, pool => pool.run(statements).await, pool.run(statements, _timeout).await)
    }
}

impl Transaction {
    pub(super) fn connection(&mut self) -> Connection<'_> {
        by_database!(self, inner => Connection::Sqlite(inner), Connection::Postgres(inner))
    }

    pub(super) async fn commit(self) -> sqlx::Result<()> {
        by_database!(self, transaction => transaction.commit().await)
    }
}

impl Connection<'_> {
    pub(super) fn dialect(&self) -> Dialect {
        by_database!(self, _ => Dialect::Sqlite, Dialect::Postgres)
    }

    /// Runs statements in the transaction that the connection is in. It may lead through a
    /// connection pooler, so no prepared statement is left behind.
    pub(super) async fn run(&mut self, statements: &[Statement<'_>]) -> Result<Output, StoreError> {
        Ok(by_database!(self, connection =>
            sqlite::execute(connection, statements).await?,
            postgres::execute(connection, statements, false).await?
        ))
    }

    /// Runs any number of statements that have no values.
    pub(super) async fn script(&mut self, sql: String) -> sqlx::Result<()> {
        by_database!(self, connection => connection.execute(AssertSqlSafe(sql)).await.map(drop))
    }

    /// Runs a query whose answer is one number.
    pub(super) async fn number(&mut self, sql: &'static str) -> sqlx::Result<i64> {
        by_database!(self, connection => connection.fetch_one(sql).await?.try_get(0))
    }
}

macro_rules! getters {
    ($($name:ident: $type:ty),*) => {$(
        pub(super) fn $name(&self, column: usize) -> Result<$type, StoreError> {
            Ok(by_database!(self, row => row.try_get(column)?))
        }
    )*};
}

impl Row {
    getters!(text: &str, integer: i64, boolean: bool, bytes: Option<Vec<u8>>);

    pub(super) fn state<S: FromStr<Err = String>>(&self, column: usize) -> Result<S, StoreError> {
        self.text(column)?.parse().map_err(|problem: String| StoreError::Failed(problem.into()))
    }

    /// A count. One that is negative reads as zero.
    pub(super) fn count(&self, column: usize) -> Result<u64, StoreError> {
        Ok(self.integer(column)?.try_into().unwrap_or_default())
    }

    /// A number of milliseconds. It is negative, and reads as zero, if the clock was set back.
    pub(super) fn duration(&self, column: usize) -> Result<Duration, StoreError> {
        self.count(column).map(Duration::from_millis)
    }
}
