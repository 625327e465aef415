//! The tables, and how a store is brought up to date.

use super::SqlStore;
use super::pool::Connection;
use super::statement::Dialect;
use crate::StoreError;

/// The version of the stored format that this build writes.
pub const FORMAT_VERSION: i64 = MIGRATIONS.len() as i64;

/// Each takes a store from one version to the next. A released one never changes.
const MIGRATIONS: [&str; 2] = [FORMAT_1, FORMAT_2];

const FORMAT_1: &str = "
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
";

/// Every new column has a default and `seawall_queues` stays, though it is no longer read, so that
/// a process of 0.1 that is still running can finish its work. Letters that are already there get
/// their whole `max_age` from now.
const FORMAT_2: &str = "
    ALTER TABLE seawall_ledger ADD COLUMN is_resumable BOOLEAN NOT NULL DEFAULT FALSE;
    ALTER TABLE seawall_ledger ADD COLUMN is_applied BOOLEAN NOT NULL DEFAULT FALSE;
    ALTER TABLE seawall_ledger ADD COLUMN cause TEXT NOT NULL DEFAULT '';
    ALTER TABLE seawall_ledger ADD COLUMN note TEXT NOT NULL DEFAULT '';
    CREATE INDEX seawall_ledger_unsettled ON seawall_ledger (id) WHERE state IN ('running', 'unknown');

    ALTER TABLE seawall_outbox ADD COLUMN destination TEXT NOT NULL DEFAULT '';
    ALTER TABLE seawall_outbox ADD COLUMN requeued_at BIGINT;
    UPDATE seawall_outbox SET requeued_at = {now};
";

impl Dialect {
    /// The SQL that takes a store from format `version` to [`FORMAT_VERSION`] in one transaction,
    /// for a migration tool of your own. Version 0 is a database with no Seawall tables.
    #[must_use]
    pub fn migration_script(self, version: i64) -> String {
        match self.migrations_after(version) {
            steps if steps.is_empty() => steps,
            steps => format!("{};\n{steps}COMMIT;\n", self.begin_migration()),
        }
    }

    fn migrations_after(self, found: i64) -> String {
        let due = (1..).zip(MIGRATIONS).filter(|(version, _)| *version > found);
        let steps: String = due
            .map(|(version, sql)| {
                format!("{sql}    UPDATE seawall_schema SET version = {version};\n")
            })
            .collect();
        let bytes = match self {
            Self::Sqlite => "BLOB",
            Self::Postgres => "BYTEA",
        };
        steps.replace("{bytes}", bytes).replace("{now}", self.now())
    }

    /// Begins a transaction that no other process's migration can overlap.
    fn begin_migration(self) -> &'static str {
        match self {
            Self::Sqlite => "BEGIN IMMEDIATE",
            // The lock's number is "seawall" in ASCII. Every other statement on a table queues
            // behind an ALTER TABLE that is waiting, so it must not wait long.
            Self::Postgres => {
                "BEGIN ISOLATION LEVEL READ COMMITTED; \
                 SELECT pg_advisory_xact_lock(32481143365069932); \
                 SET LOCAL lock_timeout = '10s'"
            }
        }
    }

    fn count_schema_tables(self) -> &'static str {
        match self {
            Self::Sqlite => "SELECT count(*) FROM sqlite_schema WHERE name = 'seawall_schema'",
            Self::Postgres => {
                "SELECT count(*) FROM pg_class WHERE relname = 'seawall_schema' AND pg_table_is_visible(oid)"
            }
        }
    }
}

impl Connection<'_> {
    /// Fails if the version is newer than this build knows.
    async fn format_version(&mut self) -> Result<i64, StoreError> {
        if self.number(self.dialect().count_schema_tables()).await? == 0 {
            return Ok(0);
        }
        match self.number("SELECT version FROM seawall_schema").await? {
            found if found > FORMAT_VERSION => {
                Err(StoreError::TooNew { found, known: FORMAT_VERSION })
            }
            found => Ok(found),
        }
    }
}

impl SqlStore {
    /// Fails unless the tables are those of this build. It changes nothing.
    pub(super) async fn check_format(&self) -> Result<(), StoreError> {
        match self.0.begin("BEGIN").await?.connection().format_version().await? {
            FORMAT_VERSION => Ok(()),
            found => Err(StoreError::NotMigrated { found }),
        }
    }

    /// Runs the migrations that are due in one transaction, so that a crash leaves the old format
    /// whole. If none is due it takes no lock, and needs no right to change tables.
    pub(super) async fn migrate(&self) -> Result<(), StoreError> {
        match self.check_format().await {
            Err(StoreError::NotMigrated { .. }) => {}
            checked => return checked,
        }
        let dialect = self.dialect();
        let mut transaction = self.0.begin(dialect.begin_migration()).await?;
        // Another process may have migrated it while this one waited for the lock.
        let found = transaction.connection().format_version().await?;
        match transaction.connection().script(dialect.migrations_after(found)).await {
            Ok(_) => Ok(transaction.commit().await?),
            Err(error) if is_forbidden(&error) => Err(StoreError::NotMigrated { found }),
            Err(error) => Err(error.into()),
        }
    }
}

/// PostgreSQL's `insufficient_privilege`.
fn is_forbidden(error: &sqlx::Error) -> bool {
    error.as_database_error().and_then(|error| error.code()).is_some_and(|code| code == "42501")
}
