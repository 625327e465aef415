//! The ledger and the outbox. One suite runs on each store.

mod ledger;
mod ordering;
mod outbox;
mod stores;

use seawall_durable::SqlStore;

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
