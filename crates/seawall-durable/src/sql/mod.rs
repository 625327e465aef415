//! Both stores, on SQLite and PostgreSQL. Each statement is written once, in SQL that both take.

mod ledger;
mod outbox;
mod pool;
#[cfg(feature = "postgres")]
mod postgres;
mod schema;
#[cfg(feature = "sqlite")]
mod sqlite;
mod statement;
mod transaction;

use std::fmt;

pub use self::pool::Database;
use self::pool::Pool;
pub use self::schema::FORMAT_VERSION;
pub use self::statement::Dialect;
use crate::StoreError;

/// A ledger and any number of outboxes in one database. Clones share its connections.
///
/// Every time that it compares is read from the database's clock, so the clocks of the programs
/// that use it need not agree.
#[derive(Clone)]
pub struct SqlStore(Pool);

impl SqlStore {
    /// Opens `sqlite://FILE` or `postgres://..`, and brings its tables up to date. A missing SQLite
    /// file is created.
    ///
    /// # Errors
    /// If it cannot be reached, has been written by a later version, or needs a migration that
    /// this role may not run.
    pub async fn open(url: &str) -> Result<Self, StoreError> {
        let store = Self(Pool::connect(url, true).await?);
        store.migrate().await?;
        store.0.tune().await?;
        Ok(store)
    }

    /// Opens a store without creating or migrating anything, as suits a tool that inspects it.
    ///
    /// # Errors
    /// If it cannot be reached, or does not have the format of this version.
    pub async fn open_existing(url: &str) -> Result<Self, StoreError> {
        let store = Self(Pool::connect(url, false).await?);
        let checked = store.check_format().await;
        if checked.is_err() {
            store.close().await;
        }
        checked.map(|()| store)
    }

    /// Keeps the store in the database of a pool of your own, and brings its tables up to date.
    /// The pool's settings are left as they are.
    ///
    /// # Errors
    /// As for [`open`](Self::open).
    pub async fn from_pool<DB: Database>(pool: sqlx::Pool<DB>) -> Result<Self, StoreError> {
        let store = Self(DB::adopt(pool).await?);
        store.migrate().await?;
        Ok(store)
    }

    /// Closes its connections, and those of its clones. That includes a pool of your own.
    pub async fn close(&self) {
        self.0.close().await;
    }

    fn dialect(&self) -> Dialect {
        self.0.dialect()
    }
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        match error {
            sqlx::Error::PoolClosed => Self::Closed,
            sqlx::Error::PoolTimedOut => Self::Unreachable(error.into()),
            _ => Self::Failed(error.into()),
        }
    }
}

/// It leaves out the URL, which may hold a password.
impl fmt::Debug for SqlStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SqlStore").finish_non_exhaustive()
    }
}
