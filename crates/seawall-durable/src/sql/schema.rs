//! The tables, and how a store is brought up to date.

use sqlx::{AssertSqlSafe, Executor};

use super::{SqlStore, on_pool};
use crate::StoreError;

/// The version of the stored format that this build writes.
pub const FORMAT_VERSION: i64 = MIGRATIONS.len() as i64;

/// Each takes a store from one version to the next. A released one never changes.
const MIGRATIONS: [&str; 1] = ["
    CREATE TABLE seawall_schema (version BIGINT NOT NULL);
    INSERT INTO seawall_schema VALUES (0);

    CREATE TABLE seawall_ledger (
        id TEXT PRIMARY KEY,
        key TEXT NOT NULL,
        label TEXT NOT NULL,
        fingerprint TEXT NOT NULL,
        state TEXT NOT NULL,
        owner BIGINT NOT NULL,
        created_at BIGINT NOT NULL,
        lease_until BIGINT NOT NULL,
        retain_until BIGINT NOT NULL,
        result {bytes}
    );
    CREATE INDEX seawall_ledger_expiry ON seawall_ledger (retain_until);

    CREATE TABLE seawall_outbox (
        id TEXT PRIMARY KEY,
        queue TEXT NOT NULL,
        key TEXT NOT NULL,
        state TEXT NOT NULL,
        is_repeatable BOOLEAN NOT NULL,
        deliveries BIGINT NOT NULL,
        cause TEXT NOT NULL,
        owner BIGINT NOT NULL,
        created_at BIGINT NOT NULL,
        due_at BIGINT,
        payload {bytes} NOT NULL
    );
    CREATE INDEX seawall_outbox_due ON seawall_outbox (queue, due_at);
    CREATE TABLE seawall_queues (queue TEXT PRIMARY KEY, letters BIGINT NOT NULL);
"];

impl SqlStore {
    pub(super) async fn migrate(&self) -> Result<(), StoreError> {
        on_pool!(self, |pool, dialect| {
            let mut transaction = pool.begin_with(dialect.begin_migration).await?;
            let mut found: i64 = sqlx::query_scalar(dialect.count_schema_tables)
                .fetch_one(&mut *transaction)
                .await?;
            if found > 0 {
                found = sqlx::query_scalar("SELECT version FROM seawall_schema")
                    .fetch_one(&mut *transaction)
                    .await?;
            }
            if found > FORMAT_VERSION {
                return Err(StoreError::TooNew { found, known: FORMAT_VERSION });
            }
            for (version, migration) in
                (1..).zip(MIGRATIONS).filter(|(version, _)| *version > found)
            {
                let migration = migration.replace("{bytes}", dialect.bytes);
                transaction
                    .execute(AssertSqlSafe(format!(
                        "{migration} UPDATE seawall_schema SET version = {version}"
                    )))
                    .await?;
            }
            transaction.commit().await?;
        });
        #[cfg(feature = "sqlite")]
        #[allow(irrefutable_let_patterns, reason = "SQLite may be the only database that is built")]
        if let super::Pool::Sqlite(pool) = &self.0 {
            // Readers then never block the writer, and commits stay synchronous. This change does
            // not wait for a lock, so it has to be repeated while another process has one.
            crate::store::insist(|| async { Ok(pool.execute("PRAGMA journal_mode = WAL").await?) })
                .await?;
        }
        Ok(())
    }
}
