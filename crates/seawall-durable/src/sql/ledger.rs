//! The ledger in SQL.

use async_trait::async_trait;

use super::{SqlStore, execute, fetch};
use crate::ledger::{Claim, KeyState, LedgerStore, Record, Settlement};
use crate::{Millis, Page, StoreError};

/// The ledger as it stands at `$1`.
macro_rules! as_it_stands {
    ($result:literal, $filter:literal) => {
        concat!(
            "SELECT * FROM (SELECT id, key, label, fingerprint, created_at, ", $result, " AS result,
                 CASE WHEN state = 'running' AND lease_until < $1 THEN 'unknown' ELSE state END AS state
             FROM seawall_ledger) AS records ",
            $filter
        )
    };
}

#[derive(sqlx::FromRow)]
struct Row {
    id: String,
    key: String,
    label: String,
    fingerprint: String,
    state: String,
    created_at: i64,
    result: Option<Vec<u8>>,
}

impl TryFrom<Row> for Record {
    type Error = StoreError;

    fn try_from(
        Row { id, key, label, fingerprint, state, created_at, result }: Row,
    ) -> Result<Self, StoreError> {
        let state = state.parse().map_err(|problem: String| StoreError::Failed(problem.into()))?;
        Ok(Self { id, key, label, fingerprint, state, created_at: Millis(created_at), result })
    }
}

#[async_trait]
impl LedgerStore for SqlStore {
    async fn claim(
        &self,
        Claim { record, owner, lease_until, retain_until }: &Claim,
    ) -> Result<bool, StoreError> {
        let sql = "
            INSERT INTO seawall_ledger (id, key, label, fingerprint, state, owner, created_at, lease_until, retain_until)
            VALUES ($1, $2, $3, $4, 'running', $5, $6, $7, $8)
            ON CONFLICT (id) DO UPDATE SET state = 'running', owner = $5, lease_until = $7, retain_until = $8
            WHERE seawall_ledger.state = 'not-applied' AND seawall_ledger.fingerprint = $4";
        let Record { id, key, label, fingerprint, created_at, .. } = record;
        Ok(execute!(
            self,
            sql,
            id,
            key,
            label,
            fingerprint,
            owner,
            created_at.0,
            lease_until.0,
            retain_until.0
        ) == 1)
    }

    async fn renew(&self, id: &str, owner: i64, lease_until: Millis) -> Result<(), StoreError> {
        let sql = "UPDATE seawall_ledger SET lease_until = $3 WHERE id = $1 AND owner = $2 AND state = 'running'";
        execute!(self, sql, id, owner, lease_until.0);
        Ok(())
    }

    async fn settle(
        &self,
        id: &str,
        owner: i64,
        settlement: &Settlement,
    ) -> Result<bool, StoreError> {
        let sql = "UPDATE seawall_ledger SET state = $3, result = $4 WHERE id = $1 AND owner = $2 AND state = 'running'";
        Ok(execute!(self, sql, id, owner, settlement.state().as_str(), settlement.result()) == 1)
    }

    async fn resolve(
        &self,
        id: &str,
        settlement: &Settlement,
        now: Millis,
        retain_until: Millis,
    ) -> Result<bool, StoreError> {
        let sql = "
            UPDATE seawall_ledger SET state = $2, result = $3, retain_until = $4
            WHERE id = $1 AND (state = 'unknown' OR state = 'running' AND lease_until < $5)";
        Ok(execute!(
            self,
            sql,
            id,
            settlement.state().as_str(),
            settlement.result(),
            retain_until.0,
            now.0
        ) == 1)
    }

    async fn record(&self, id: &str, now: Millis) -> Result<Option<Record>, StoreError> {
        Ok(fetch!(self, Row, as_it_stands!("result", "WHERE id = $2"), now.0, id)?.pop())
    }

    async fn records(
        &self,
        page: Page<'_, KeyState>,
        now: Millis,
    ) -> Result<Vec<Record>, StoreError> {
        let sql = as_it_stands!(
            "CASE WHEN false THEN result END",
            "WHERE id > $2 AND state = coalesce($3, state) AND key = coalesce($4, key) ORDER BY id LIMIT $5"
        );
        fetch!(
            self,
            Row,
            sql,
            now.0,
            page.after,
            page.state.map(KeyState::as_str),
            page.key,
            i64::from(page.limit)
        )
    }

    async fn sweep(&self, now: Millis, tombstone_until: Millis) -> Result<u64, StoreError> {
        // The outer conditions are checked again on a row that has been claimed meanwhile.
        let delete = "
            DELETE FROM seawall_ledger WHERE retain_until < $1 AND state IN ('expired', 'not-applied') AND id IN (
                SELECT id FROM seawall_ledger WHERE retain_until < $1 AND state IN ('expired', 'not-applied')
                ORDER BY retain_until LIMIT 500)";
        let expire = "
            UPDATE seawall_ledger
            SET state = 'expired', key = '', label = '', fingerprint = '', result = NULL, retain_until = $2
            WHERE state = 'completed' AND id IN (
                SELECT id FROM seawall_ledger WHERE retain_until < $1 AND state = 'completed'
                ORDER BY retain_until LIMIT 500)";
        let expired = execute!(self, expire, now.0, tombstone_until.0);
        Ok(expired + execute!(self, delete, now.0))
    }
}
