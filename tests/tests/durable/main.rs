//! The ledger and the outbox. One suite runs on each store.

mod health;
mod ledger;
mod messages;
mod migration;
mod ordering;
mod outages;
mod outbox;
mod recovery;
mod stores;
mod transactions;

use seawall_durable::outbox::{Letter, OutboxStore};
use seawall_durable::{Page, SqlStore};
use sqlx::{AssertSqlSafe, Connection, Executor};

/// An empty store.
struct Fresh {
    store: SqlStore,
    url: String,
    _folder: Option<tempfile::TempDir>,
}

impl Fresh {
    async fn sqlite() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let url = format!("sqlite://{}/store.db", folder.path().display());
        Self { store: SqlStore::open(&url).await.unwrap(), url, _folder: Some(folder) }
    }

    async fn postgres() -> Self {
        let url = seawall_tests::postgres::fresh_url().await;
        Self { store: SqlStore::open(&url).await.unwrap(), url, _folder: None }
    }

    fn is_sqlite(&self) -> bool {
        self.url.starts_with("sqlite")
    }

    /// Runs SQL behind the store's back, and returns how many rows it gave.
    async fn sql(&self, sql: &str) -> usize {
        let sql = AssertSqlSafe(sql);
        if self.is_sqlite() {
            let mut connection = sqlx::SqliteConnection::connect(&self.url).await.unwrap();
            connection.fetch_all(sql).await.unwrap().len()
        } else {
            let mut connection = sqlx::PgConnection::connect(&self.url).await.unwrap();
            connection.fetch_all(sql).await.unwrap().len()
        }
    }

    async fn letters(&self) -> Vec<Letter> {
        self.store.letters(Page { limit: u32::MAX, ..Page::default() }).await.unwrap()
    }

    /// The letters that are left once none is on its way.
    async fn settled(&self) -> Vec<Letter> {
        eventually(async || {
            Some(self.letters().await).filter(|all| all.iter().all(Letter::is_parked))
        })
        .await
    }
}

macro_rules! on_each_store {
    ($($test:ident),* $(,)?) => {
        mod sqlite {$(
            #[tokio::test]
            async fn $test() {
                super::$test(&crate::Fresh::sqlite().await).await;
            }
        )*}

        mod postgres {$(
            #[tokio::test]
            #[ignore = "needs PostgreSQL; run .ci/interop"]
            async fn $test() {
                super::$test(&crate::Fresh::postgres().await).await;
            }
        )*}
    };
}
use on_each_store;

/// Polls until `check` gives something.
async fn eventually<T>(check: impl AsyncFn() -> Option<T>) -> T {
    for _ in 0..3000 {
        if let Some(found) = check().await {
            return found;
        }
        seawall_tests::prelude::wait(10).await;
    }
    panic!("it never happened");
}

/// Polls until `check` holds.
async fn until(check: impl AsyncFn() -> bool) {
    eventually(async || check().await.then_some(())).await;
}
