//! The ledger in SQL.

use std::time::Duration;

use async_trait::async_trait;

use super::SqlStore;
use super::pool::Row;
use super::statement::{Dialect, List, Statement};
use crate::ledger::{Claim, Ending, KeyState, LedgerStore, Progress, Record, Settlement};
use crate::{Count, Millis, Page, StoreError};

/// The most keys that one statement of a sweep changes, so that it holds its locks briefly.
const SWEEP_BATCH: u32 = 500;

/// The condition of the index `seawall_ledger_unsettled`, which a query must repeat to use it.
const UNSETTLED: &str = "state IN ('running', 'unknown')";

/// SQL for how a key stands now. One whose lease has lapsed is stored as running, and is unknown.
struct Standing {
    is_unknown: String,
    state: String,
    cause: String,
}

impl Standing {
    fn now(dialect: Dialect) -> Self {
        let has_lapsed = format!("state = 'running' AND lease_until < {}", dialect.now());
        Self {
            is_unknown: format!("(state = 'unknown' OR {has_lapsed})"),
            state: format!("CASE WHEN {has_lapsed} THEN 'unknown' ELSE state END"),
            cause: format!(
                "CASE WHEN {has_lapsed} THEN 'its lease lapsed: its process stopped, lost the store \
                 or ran past max_run' ELSE cause END"
            ),
        }
    }

    /// The columns that [`record`] reads, up to the result.
    fn columns(&self) -> String {
        let Self { state, cause, .. } = self;
        format!(
            "id, key, label, fingerprint, {state}, created_at, is_resumable, is_applied, {cause}, note"
        )
    }
}

fn record(row: &Row) -> Result<Record, StoreError> {
    Ok(Record {
        id: row.text(0)?.to_owned(),
        key: row.text(1)?.to_owned(),
        label: row.text(2)?.to_owned(),
        fingerprint: row.text(3)?.to_owned(),
        state: row.state(4)?,
        created_at: Millis(row.integer(5)?),
        is_resumable: row.boolean(6)?,
        is_applied: row.boolean(7)?,
        cause: row.text(8)?.to_owned(),
        note: row.text(9)?.to_owned(),
        result: None,
    })
}

/// Ends a run. It is the same statement on the store's connection and in a user's transaction.
pub(super) fn settle<'a>(
    dialect: Dialect,
    claim: &'a Claim,
    Ending { settlement, cause, progress }: &'a Ending,
) -> Statement<'a> {
    Statement::new(format!(
        "UPDATE seawall_ledger SET state = $3, result = $4, is_applied = $5, cause = $6,
             is_resumable = $7, note = $8, retain_until = {} + $9
         WHERE id = $1 AND owner = $2 AND state = 'running'",
        dialect.now()
    ))
    .bind(&claim.id)
    .bind(claim.owner)
    .bind(settlement.state().as_str())
    .bind(settlement.result())
    .bind(settlement.is_applied())
    .bind(cause)
    .bind(progress.is_resumable)
    .bind(&progress.note)
    .bind(claim.retention)
}

impl SqlStore {
    async fn changes_a_key(&self, statement: Statement<'_>) -> Result<bool, StoreError> {
        Ok(self.0.run(&[statement]).await?.changed == 1)
    }

    /// Inserts the claim's key in `state`. `rest` says when to, and what to do if it is there.
    fn insert_key<'a>(&self, claim: &'a Claim, state: KeyState, rest: &str) -> Statement<'a> {
        let (now, state) = (self.dialect().now(), state.as_str());
        Statement::new(format!(
            "INSERT INTO seawall_ledger
                 (id, owner, key, label, fingerprint, is_resumable, state, created_at, lease_until, retain_until)
             SELECT $1, $2, $3, $4, $5, $6, '{state}', {now}, {now} + $7, {now} + $8 {rest}"
        ))
        .bind(&claim.id)
        .bind(claim.owner)
        .bind(&claim.key)
        .bind(&claim.label)
        .bind(&claim.fingerprint)
        .bind(claim.is_resumable)
        .bind(claim.lease)
        .bind(claim.retention)
    }

    fn select_keys<'a>(&self, columns: &str, page: &Page<'a, KeyState>) -> Statement<'a> {
        let standing = Standing::now(self.dialect());
        let is_unsettled = matches!(page.state, Some(KeyState::Running | KeyState::Unknown));
        let among = if is_unsettled { UNSETTLED } else { "TRUE" };
        Statement::new(format!("SELECT {columns} FROM seawall_ledger WHERE {among}"))
            .then_with(&format!("AND {} = ?", standing.state), page.state.map(KeyState::as_str))
            .matching(self.dialect(), page, "label", &standing.cause)
    }
}

#[async_trait]
impl LedgerStore for SqlStore {
    async fn claim(&self, claim: &Claim) -> Result<bool, StoreError> {
        // The conflict clause decides. The test before it only spares a repeat from locking the
        // row, which the handler's own transaction may be holding. The test of the owner stops a
        // claim that arrives after its own withdrawal.
        let rest = "
            WHERE NOT EXISTS (SELECT 1 FROM seawall_ledger WHERE id = $1 AND state != 'not-applied')
            ON CONFLICT (id) DO UPDATE SET
                state = 'running', owner = $2, label = $4, fingerprint = $5, is_resumable = $6,
                cause = '', note = '', created_at = excluded.created_at,
                lease_until = excluded.lease_until, retain_until = excluded.retain_until
            WHERE seawall_ledger.state = 'not-applied' AND seawall_ledger.owner != $2";
        self.changes_a_key(self.insert_key(claim, KeyState::Running, rest)).await
    }

    async fn withdraw(&self, claim: &Claim) -> Result<(), StoreError> {
        // An update would not see a claim that is still committing. An insert waits for it.
        let rest = "
            WHERE TRUE ON CONFLICT (id) DO UPDATE SET state = 'not-applied', owner = $2
            WHERE seawall_ledger.state = 'not-applied'
                OR seawall_ledger.state = 'running' AND seawall_ledger.owner = $2";
        self.changes_a_key(self.insert_key(claim, KeyState::NotApplied, rest)).await.map(drop)
    }

    async fn take_over(&self, claim: &Claim) -> Result<bool, StoreError> {
        let (now, is_unknown) = (self.dialect().now(), Standing::now(self.dialect()).is_unknown);
        let statement = Statement::new(format!(
            "UPDATE seawall_ledger SET state = 'running', owner = $2, lease_until = {now} + $3
             WHERE id = $1 AND fingerprint = $4 AND is_resumable = $5 AND {is_unknown}"
        ));
        let statement = statement.bind(&claim.id).bind(claim.owner).bind(claim.lease);
        self.changes_a_key(statement.bind(&claim.fingerprint).bind(claim.is_resumable)).await
    }

    async fn renew(&self, claim: &Claim, progress: &Progress) -> Result<(), StoreError> {
        // Two renewals may pass each other, so neither may undo what the other declared.
        let statement = Statement::new(format!(
            "UPDATE seawall_ledger SET lease_until = {} + $3, is_resumable = (is_resumable OR $4),
                 note = CASE WHEN $5 = '' THEN note ELSE $5 END
             WHERE id = $1 AND owner = $2 AND state = 'running'",
            self.dialect().now()
        ));
        let statement = statement.bind(&claim.id).bind(claim.owner).bind(claim.lease);
        self.changes_a_key(statement.bind(progress.is_resumable).bind(&progress.note)).await?;
        Ok(())
    }

    async fn settle(&self, claim: &Claim, ending: &Ending) -> Result<bool, StoreError> {
        self.changes_a_key(settle(self.dialect(), claim, ending)).await
    }

    async fn resolve(
        &self,
        ids: &[&str],
        settlement: &Settlement,
        retention: Duration,
    ) -> Result<u64, StoreError> {
        let dialect = self.dialect();
        let statement = Statement::new(format!(
            "UPDATE seawall_ledger SET state = $2, result = $3, is_applied = $4,
                 cause = 'it was unknown, and has been resolved', retain_until = {} + $5
             WHERE id {} AND {}",
            dialect.now(),
            dialect.in_list(1),
            Standing::now(dialect).is_unknown,
        ))
        .bind(List::Text(ids.to_vec()))
        .bind(settlement.state().as_str())
        .bind(settlement.result())
        .bind(settlement.is_applied())
        .bind(retention);
        Ok(self.0.run(&[statement]).await?.changed)
    }

    async fn record(&self, id: &str) -> Result<Option<Record>, StoreError> {
        let columns = Standing::now(self.dialect()).columns();
        let query = format!("SELECT {columns}, result FROM seawall_ledger WHERE id = $1");
        let rows = self.0.run(&[Statement::new(query).bind(id)]).await?.rows;
        rows.first().map(|row| Ok(Record { result: row.bytes(10)?, ..record(row)? })).transpose()
    }

    async fn records(&self, page: Page<'_, KeyState>) -> Result<Vec<Record>, StoreError> {
        let query = self
            .select_keys(&Standing::now(self.dialect()).columns(), &page)
            .then_with("ORDER BY id LIMIT ?", Some(i64::from(page.limit)));
        self.0.scan(query).await?.iter().map(record).collect()
    }

    async fn count_keys(
        &self,
        page: Page<'_, KeyState>,
    ) -> Result<Vec<Count<KeyState>>, StoreError> {
        let (now, state) = (self.dialect().now(), Standing::now(self.dialect()).state);
        let columns = format!("{state}, count(*), {now} - min(created_at)");
        let rows = self.0.scan(self.select_keys(&columns, &page).then("GROUP BY 1 ORDER BY 1"));
        let count = |row: &Row| {
            Ok(Count::new(String::new(), row.state(0)?, row.count(1)?, row.duration(2)?))
        };
        rows.await?.iter().map(count).collect()
    }

    async fn sweep(&self, tombstone: Duration) -> Result<u64, StoreError> {
        let now = self.dialect().now();
        // The outer condition is checked again on a row that has been claimed meanwhile.
        let some = |states: &str| {
            let is_due = format!("retain_until < {now} AND state IN ({states})");
            format!(
                "WHERE {is_due} AND id IN (
                     SELECT id FROM seawall_ledger WHERE {is_due} ORDER BY retain_until LIMIT {SWEEP_BATCH})"
            )
        };
        let expire = Statement::new(format!(
            "UPDATE seawall_ledger SET state = 'expired', key = '', label = '', fingerprint = '',
                 cause = '', note = '', result = NULL, retain_until = {now} + $1"
        ));
        let expire = expire.then(&some("'completed'")).bind(tombstone);
        let delete =
            Statement::new("DELETE FROM seawall_ledger").then(&some("'expired', 'not-applied'"));
        Ok(self.0.run(&[expire]).await?.changed + self.0.run(&[delete]).await?.changed)
    }
}
