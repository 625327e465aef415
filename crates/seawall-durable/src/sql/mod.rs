//! Both stores, on SQLite and PostgreSQL. Each statement is written once, in SQL that both take.

mod ledger;
mod outbox;
mod schema;

use std::fmt;
use std::time::Duration;

pub use self::schema::FORMAT_VERSION;
use crate::StoreError;

/// How long a statement waits for a connection, or for SQLite's lock.
const WAIT: Duration = Duration::from_secs(5);

/// A ledger and any number of outboxes in one database. Clones share its connections.
#[derive(Clone)]
pub struct SqlStore(Pool);

#[derive(Clone)]
enum Pool {
    #[cfg(feature = "sqlite")]
    Sqlite(sqlx::SqlitePool),
    #[cfg(feature = "postgres")]
    Postgres(sqlx::PgPool),
}

/// Compiles `$body` for each database, with `$dialect` and `$pool` bound.
macro_rules! on_pool {
    ($store:expr, |$pool:ident, $dialect:pat_param| $body:expr) => {
        match &$store.0 {
            #[cfg(feature = "sqlite")]
            $crate::sql::Pool::Sqlite($pool) => {
                let $dialect = &$crate::sql::Dialect::SQLITE;
                $body
            }
            #[cfg(feature = "postgres")]
            $crate::sql::Pool::Postgres($pool) => {
                let $dialect = &$crate::sql::Dialect::POSTGRES;
                $body
            }
        }
    };
}
use on_pool;

/// Runs a statement, and gives the number of rows that it changed.
macro_rules! execute {
    ($store:expr, $sql:expr $(, $value:expr)* $(,)?) => {
        $crate::sql::on_pool!($store, |pool, _| sqlx::query($sql)$(.bind($value))*.execute(pool).await?.rows_affected())
    };
}
use execute;

/// Runs a query, and converts each row.
macro_rules! fetch {
    ($store:expr, $row:ty, $sql:expr $(, $value:expr)* $(,)?) => {{
        let rows: Vec<$row> = $crate::sql::on_pool!($store, |pool, _| sqlx::query_as($sql)$(.bind($value))*.fetch_all(pool).await?);
        rows.into_iter().map(TryInto::try_into).collect::<Result<Vec<_>, StoreError>>()
    }};
}
use fetch;

/// The little that differs.
struct Dialect {
    bytes: &'static str,
    /// Begins a transaction that no other process's migration can overlap.
    begin_migration: &'static str,
    count_schema_tables: &'static str,
    skip_locked: &'static str,
}

impl Dialect {
    #[cfg(feature = "sqlite")]
    const SQLITE: Self = Self {
        bytes: "BLOB",
        begin_migration: "BEGIN IMMEDIATE",
        count_schema_tables: "SELECT count(*) FROM sqlite_schema WHERE name = 'seawall_schema'",
        skip_locked: "",
    };

    #[cfg(feature = "postgres")]
    const POSTGRES: Self = Self {
        bytes: "BYTEA",
        // The lock's number is "seawall" in ASCII.
        begin_migration: "BEGIN; SELECT pg_advisory_xact_lock(32481143365069932)",
        count_schema_tables: "SELECT count(to_regclass('seawall_schema'))",
        skip_locked: "FOR UPDATE SKIP LOCKED",
    };
}

impl SqlStore {
    /// Opens `sqlite://FILE` or `postgres://..`, and brings its tables up to date. A missing SQLite
    /// file is created.
    ///
    /// # Errors
    /// If it cannot be reached, or has been written by a later version.
    pub async fn open(url: &str) -> Result<Self, StoreError> {
        Self::connect(url, true).await
    }

    /// The same, but a missing file is an error, as suits a tool that only inspects.
    ///
    /// # Errors
    /// As for [`open`](Self::open).
    pub async fn open_existing(url: &str) -> Result<Self, StoreError> {
        Self::connect(url, false).await
    }

    #[cfg_attr(not(feature = "sqlite"), expect(unused_variables))]
    async fn connect(url: &str, may_create: bool) -> Result<Self, StoreError> {
        let store = match url.split_once(':').unzip().0 {
            #[cfg(feature = "sqlite")]
            Some("sqlite") => {
                let options = url
                    .parse::<sqlx::sqlite::SqliteConnectOptions>()?
                    .create_if_missing(may_create)
                    .busy_timeout(WAIT);
                // SQLite has one writer, and a queue for it is quicker than its own sleeping.
                let pool = sqlx::sqlite::SqlitePoolOptions::new()
                    .max_connections(1)
                    .idle_timeout(None)
                    .max_lifetime(None);
                Self(Pool::Sqlite(
                    pool.test_before_acquire(false)
                        .acquire_timeout(WAIT)
                        .connect_with(options)
                        .await?,
                ))
            }
            #[cfg(feature = "postgres")]
            Some("postgres" | "postgresql") => {
                let options: sqlx::postgres::PgConnectOptions = url.parse()?;
                // A pool would hide why it cannot connect behind its own timeout.
                let first = async { Ok(sqlx::ConnectOptions::connect(&options).await?) };
                sqlx::Connection::close(crate::store::bounded(first).await?).await?;
                Self(Pool::Postgres(
                    sqlx::postgres::PgPoolOptions::new()
                        .acquire_timeout(WAIT)
                        .connect_lazy_with(options),
                ))
            }
            _ => return Err(StoreError::UnknownKind),
        };
        store.migrate().await?;
        Ok(store)
    }

    /// Closes its connections, and those of its clones.
    pub async fn close(&self) {
        on_pool!(self, |pool, _| pool.close().await);
    }
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        Self::Failed(error.into())
    }
}

/// It leaves out the URL, which may hold a password.
impl fmt::Debug for SqlStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SqlStore").finish_non_exhaustive()
    }
}
