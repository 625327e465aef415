//! The outbox in SQL. A letter that waits for an operator has no `due_at`.

use async_trait::async_trait;
use sqlx::AssertSqlSafe;

use super::{SqlStore, execute, fetch, on_pool};
use crate::outbox::{Lease, Letter, LetterState, OutboxStore};
use crate::{Millis, Page, StoreError};

#[derive(sqlx::FromRow)]
struct Row {
    id: String,
    queue: String,
    key: String,
    state: String,
    is_repeatable: bool,
    deliveries: i64,
    cause: String,
    created_at: i64,
    #[sqlx(default)]
    payload: Vec<u8>,
}

impl TryFrom<Row> for Letter {
    type Error = StoreError;

    fn try_from(row: Row) -> Result<Self, StoreError> {
        let Row { id, queue, key, state, is_repeatable, deliveries, cause, created_at, payload } =
            row;
        let state = state.parse().map_err(|problem: String| StoreError::Failed(problem.into()))?;
        let (deliveries, created_at) =
            (deliveries.try_into().unwrap_or(u32::MAX), Millis(created_at));
        Ok(Self { id, queue, key, state, is_repeatable, deliveries, cause, created_at, payload })
    }
}

impl SqlStore {
    /// Deletes a letter that `owner` has, or that no worker has, and frees its place.
    async fn delete(&self, id: &str, owner: Option<i64>) -> Result<bool, StoreError> {
        let delete = "
            DELETE FROM seawall_outbox WHERE id = $1 AND (owner = $2 OR $2 IS NULL AND state != 'delivering')
            RETURNING queue";
        let uncount = "UPDATE seawall_queues SET letters = letters - 1 WHERE queue = $1";
        on_pool!(self, |pool, _| {
            let mut transaction = pool.begin().await?;
            let queues: Vec<String> = sqlx::query_scalar(delete)
                .bind(id)
                .bind(owner)
                .fetch_all(&mut *transaction)
                .await?;
            for queue in &queues {
                sqlx::query(uncount).bind(queue).execute(&mut *transaction).await?;
            }
            transaction.commit().await?;
            Ok(!queues.is_empty())
        })
    }
}

#[async_trait]
impl OutboxStore for SqlStore {
    async fn put(
        &self,
        letter: &Letter,
        due: Millis,
        capacity: u32,
    ) -> Result<Option<LetterState>, StoreError> {
        let insert = "
            INSERT INTO seawall_outbox (id, queue, key, state, is_repeatable, deliveries, cause, owner, created_at, due_at, payload)
            VALUES ($1, $2, $3, $4, $5, 0, $6, 0, $7, $8, $9) ON CONFLICT (id) DO NOTHING";
        // A row of its own keeps the count, as counting would take longer the fuller the queue is.
        let count = "
            INSERT INTO seawall_queues VALUES ($1, 1)
            ON CONFLICT (queue) DO UPDATE SET letters = seawall_queues.letters + 1 WHERE seawall_queues.letters < $2";
        let revive = "
            UPDATE seawall_outbox SET state = $2, cause = $3, due_at = $4, deliveries = 0
            WHERE id = $1 AND (state = 'dead' OR state = 'pending' AND $2 = 'review')";
        let due = (!letter.is_parked()).then_some(due.0);
        let (is_new, has_room) = on_pool!(self, |pool, _| {
            let mut transaction = pool.begin().await?;
            let insert = sqlx::query(insert)
                .bind(&letter.id)
                .bind(&letter.queue)
                .bind(&letter.key)
                .bind(letter.state.as_str());
            let insert = insert
                .bind(letter.is_repeatable)
                .bind(&letter.cause)
                .bind(letter.created_at.0)
                .bind(due)
                .bind(&letter.payload);
            let is_new = insert.execute(&mut *transaction).await?.rows_affected() == 1;
            let count = sqlx::query(count).bind(&letter.queue).bind(i64::from(capacity));
            let has_room = !is_new || count.execute(&mut *transaction).await?.rows_affected() == 1;
            if has_room {
                transaction.commit().await?
            } else {
                transaction.rollback().await?
            }
            (is_new, has_room)
        });
        if is_new {
            return Ok(has_room.then_some(letter.state));
        }
        execute!(self, revive, &letter.id, letter.state.as_str(), &letter.cause, due);
        // One that has gone meanwhile has been delivered.
        Ok(Some(
            self.letter(&letter.id).await?.map_or(LetterState::Delivering, |stored| stored.state),
        ))
    }

    async fn take(
        &self,
        queue: &str,
        lease: Lease,
        limit: u32,
        now: Millis,
    ) -> Result<Vec<Letter>, StoreError> {
        let skip_locked = on_pool!(self, |_pool, dialect| dialect.skip_locked);
        let is_lost = "state = 'delivering' AND NOT is_repeatable";
        let sql = format!(
            "WITH due AS MATERIALIZED (
                 SELECT id FROM seawall_outbox WHERE queue = $1 AND due_at <= $2 ORDER BY due_at LIMIT $3 {skip_locked})
             UPDATE seawall_outbox SET
                 state = CASE WHEN {is_lost} THEN 'review' ELSE 'delivering' END,
                 cause = CASE WHEN {is_lost} THEN 'its worker stopped during a delivery' ELSE cause END,
                 deliveries = CASE WHEN {is_lost} THEN deliveries ELSE deliveries + 1 END,
                 owner = CASE WHEN {is_lost} THEN owner ELSE $4 END,
                 due_at = CASE WHEN {is_lost} THEN NULL ELSE $5 END
             WHERE id IN (SELECT id FROM due) RETURNING *"
        );
        let mut letters: Vec<Letter> = fetch!(
            self,
            Row,
            AssertSqlSafe(sql),
            queue,
            now.0,
            i64::from(limit),
            lease.owner,
            lease.until.0
        )?;
        letters.retain(|letter| !letter.is_parked());
        Ok(letters)
    }

    async fn complete(&self, id: &str, owner: i64) -> Result<(), StoreError> {
        self.delete(id, Some(owner)).await.map(drop)
    }

    async fn fail(
        &self,
        id: &str,
        owner: i64,
        state: LetterState,
        cause: &str,
        due: Millis,
    ) -> Result<(), StoreError> {
        let sql = "UPDATE seawall_outbox SET state = $3, cause = $4, due_at = $5, owner = 0 WHERE id = $1 AND owner = $2";
        execute!(
            self,
            sql,
            id,
            owner,
            state.as_str(),
            cause,
            (state == LetterState::Pending).then_some(due.0)
        );
        Ok(())
    }

    async fn requeue(&self, id: &str, now: Millis) -> Result<bool, StoreError> {
        let sql = "
            UPDATE seawall_outbox SET state = 'pending', deliveries = 0, owner = 0, due_at = $2
            WHERE id = $1 AND state IN ('dead', 'review')";
        Ok(execute!(self, sql, id, now.0) == 1)
    }

    async fn discard(&self, id: &str) -> Result<bool, StoreError> {
        self.delete(id, None).await
    }

    async fn letter(&self, id: &str) -> Result<Option<Letter>, StoreError> {
        Ok(fetch!(self, Row, "SELECT * FROM seawall_outbox WHERE id = $1", id)?.pop())
    }

    async fn letters(&self, page: Page<'_, LetterState>) -> Result<Vec<Letter>, StoreError> {
        let sql = "
            SELECT id, queue, key, state, is_repeatable, deliveries, cause, created_at FROM seawall_outbox
            WHERE id > $1 AND state = coalesce($2, state) AND key = coalesce($3, key) ORDER BY id LIMIT $4";
        fetch!(
            self,
            Row,
            sql,
            page.after,
            page.state.map(LetterState::as_str),
            page.key,
            i64::from(page.limit)
        )
    }
}
