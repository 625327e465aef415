//! The outbox in SQL.
//!
//! `due_at` is when a pending letter is due, or when the lease on a letter that is being delivered
//! ends. A letter that waits for an operator has none.

use async_trait::async_trait;

use super::SqlStore;
use super::pool::{Output, Row};
use super::statement::{Dialect, List, Statement, millis};
use crate::outbox::{Attempt, Letter, LetterState, NewLetter, Order, OutboxStore, Setback, Taken};
use crate::{Count, Millis, Page, StoreError};

/// The columns that [`letter`] reads, up to the payload.
const COLUMNS: &str =
    "id, queue, key, state, is_repeatable, deliveries, cause, created_at, destination";

/// When a letter's age began.
const QUEUED_AT: &str = "coalesce(requeued_at, created_at)";

fn letter(row: &Row) -> Result<Letter, StoreError> {
    Ok(Letter {
        id: row.text(0)?.to_owned(),
        queue: row.text(1)?.to_owned(),
        key: row.text(2)?.to_owned(),
        state: row.state(3)?,
        is_repeatable: row.boolean(4)?,
        deliveries: row.count(5)?.try_into().unwrap_or(u32::MAX),
        cause: row.text(6)?.to_owned(),
        created_at: Millis(row.integer(7)?),
        destination: row.text(8)?.to_owned(),
        payload: Vec::new(),
    })
}

fn texts<'a, T>(rows: &'a [T], text: impl Fn(&'a T) -> &'a str) -> List<'a> {
    List::Text(rows.iter().map(text).collect())
}

fn integers<T>(rows: &[T], integer: impl Fn(&T) -> i64) -> List<'static> {
    List::Integer(rows.iter().map(integer).collect())
}

/// The `due_at` of a row of `batch`, from its `state` and its `wait`.
fn due_at(dialect: Dialect) -> String {
    format!("CASE WHEN batch.state = 'pending' THEN {} + batch.wait END", dialect.now())
}

/// Where letters are written: through the store's pool, or in a transaction of the user's.
pub(super) trait Session: Send {
    fn dialect(&self) -> Dialect;

    fn run(
        &mut self,
        statements: &[Statement<'_>],
    ) -> impl Future<Output = Result<Output, StoreError>> + Send;
}

impl Session for &SqlStore {
    fn dialect(&self) -> Dialect {
        self.0.dialect()
    }

    async fn run(&mut self, statements: &[Statement<'_>]) -> Result<Output, StoreError> {
        self.0.run(statements).await
    }
}

/// [`OutboxStore::put`] in any session.
pub(super) async fn put(
    session: &mut impl Session,
    queue: &str,
    letters: &[NewLetter],
) -> Result<Vec<LetterState>, StoreError> {
    let dialect = session.dialect();
    let (now, due_at) = (dialect.now(), due_at(dialect));
    let standing = || {
        vec![
            ("id", texts(letters, |letter| &letter.id)),
            ("state", texts(letters, |letter| letter.state.as_str())),
            ("cause", texts(letters, |letter| &letter.cause)),
            ("wait", integers(letters, |letter| millis(letter.wait))),
        ]
    };
    let mut columns = standing();
    columns.extend([
        ("queue", List::Text(vec![queue; letters.len()])),
        ("key", texts(letters, |letter| &letter.key)),
        ("destination", texts(letters, |letter| &letter.destination)),
        ("is_repeatable", integers(letters, |letter| letter.is_repeatable.into())),
        ("payload", List::Bytes(letters.iter().map(|letter| &*letter.payload).collect())),
    ]);
    let insert = format!(
        "INSERT INTO seawall_outbox
             (id, queue, key, destination, state, is_repeatable, deliveries, cause, owner, created_at, due_at, payload)
         SELECT id, queue, key, destination, state, is_repeatable != 0, 0, cause, 0, {now}, {due_at}, payload
         FROM batch WHERE TRUE ON CONFLICT (id) DO NOTHING"
    );
    let inserted = session.run(&Statement::on_batch(dialect, columns, &insert)).await?.changed;
    if inserted == letters.len() as u64 {
        return Ok(letters.iter().map(|letter| letter.state).collect());
    }

    let revive = format!(
        "UPDATE seawall_outbox AS stored SET state = batch.state, cause = batch.cause,
             due_at = {due_at}, deliveries = 0, owner = 0, requeued_at = {now}
         FROM batch WHERE stored.id = batch.id
             AND (stored.state = 'dead' OR stored.state = 'pending' AND batch.state = 'review')"
    );
    let mut statements = Statement::on_batch(dialect, standing(), &revive);
    let states = format!("SELECT id, state FROM seawall_outbox WHERE id {}", dialect.in_list(1));
    statements.push(Statement::new(states).bind(texts(letters, |letter| &letter.id)));
    let rows = session.run(&statements).await?.rows;
    let states = rows.iter().map(|row| Ok((row.text(0)?, row.state(1)?)));
    let states: std::collections::HashMap<_, _> = states.collect::<Result<_, StoreError>>()?;
    // A letter that has gone since the insert has been delivered.
    let state = |letter: &NewLetter| *states.get(&*letter.id).unwrap_or(&LetterState::Delivering);
    Ok(letters.iter().map(state).collect())
}

/// [`OutboxStore::size`] in any session.
pub(super) async fn size(session: &mut impl Session, queue: &str) -> Result<u64, StoreError> {
    let query = Statement::new("SELECT count(*) FROM seawall_outbox WHERE queue = $1").bind(queue);
    session.run(&[query]).await?.rows.first().map_or(Ok(0), |row| row.count(0))
}

/// [`OutboxStore::letter`] in any session.
pub(super) async fn find(
    session: &mut impl Session,
    id: &str,
) -> Result<Option<Letter>, StoreError> {
    let query = format!("SELECT {COLUMNS}, payload FROM seawall_outbox WHERE id = $1");
    let rows = session.run(&[Statement::new(query).bind(id)]).await?.rows;
    let whole =
        |row: &Row| Ok(Letter { payload: row.bytes(9)?.unwrap_or_default(), ..letter(row)? });
    rows.first().map(whole).transpose()
}

impl SqlStore {
    fn select_letters<'a>(&self, columns: &str, page: &Page<'a, LetterState>) -> Statement<'a> {
        Statement::new(format!("SELECT {columns} FROM seawall_outbox WHERE TRUE"))
            .then_with("AND state = ?", page.state.map(LetterState::as_str))
            .then_with("AND queue = ?", page.filter.queue)
            .matching(self.dialect(), page, "destination", "cause")
    }

    /// Runs `change`, which ends in a condition, on those of `ids` that are in `state`.
    async fn change_letters(
        &self,
        change: String,
        ids: &[&str],
        state: LetterState,
    ) -> Result<u64, StoreError> {
        let statement = Statement::new(change)
            .then(&format!("AND id {} AND state = $2", self.dialect().in_list(1)))
            .bind(List::Text(ids.to_vec()))
            .bind(state.as_str());
        Ok(self.0.run(&[statement]).await?.changed)
    }
}

#[async_trait]
impl OutboxStore for SqlStore {
    async fn put(
        &self,
        queue: &str,
        letters: &[NewLetter],
    ) -> Result<Vec<LetterState>, StoreError> {
        put(&mut &*self, queue, letters).await
    }

    async fn size(&self, queue: &str) -> Result<u64, StoreError> {
        size(&mut &*self, queue).await
    }

    async fn take(&self, queue: &str, order: &Order) -> Result<Vec<Taken>, StoreError> {
        let dialect = self.dialect();
        let (now, in_skipped) = (dialect.now(), dialect.in_list(7));
        // Rows are found again by their place in the table, which needs no index.
        let (place, is_among, skip_locked) = match dialect {
            Dialect::Sqlite => ("rowid", "IN (", ""),
            Dialect::Postgres => ("ctid", "= ANY(ARRAY", "FOR UPDATE SKIP LOCKED"),
        };
        let is_abandoned = "state = 'delivering'";
        let is_parked =
            format!("{is_abandoned} AND (NOT is_repeatable OR {QUEUED_AT} < {now} - $6)");
        let statement = Statement::new(format!(
            "UPDATE seawall_outbox SET
                 state = CASE WHEN {is_abandoned} AND NOT is_repeatable THEN 'review'
                     WHEN {is_parked} THEN 'dead' ELSE 'delivering' END,
                 cause = CASE WHEN {is_abandoned} THEN 'its worker stopped during a delivery' ELSE cause END,
                 deliveries = CASE WHEN {is_parked} THEN deliveries ELSE deliveries + 1 END,
                 owner = CASE WHEN {is_parked} THEN owner ELSE $4 END,
                 due_at = CASE WHEN {is_parked} THEN NULL ELSE {now} + $5 END
             WHERE {place} {is_among}(
                 SELECT place FROM (
                     SELECT place, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS bytes_before FROM (
                         SELECT {place} AS place, length(payload) AS size FROM seawall_outbox
                         WHERE queue = $1 AND due_at <= {now} AND NOT (destination {in_skipped})
                         ORDER BY due_at LIMIT $2 {skip_locked}) AS due) AS summed
                 WHERE bytes_before < $3))
             RETURNING id, state, destination, is_repeatable, deliveries, {now} - {QUEUED_AT}, payload"
        ))
        .bind(queue)
        .bind(i64::from(order.limit))
        .bind(i64::try_from(order.max_bytes).unwrap_or(i64::MAX))
        .bind(order.owner)
        .bind(order.lease)
        .bind(order.max_age)
        .bind(texts(&order.skipped, |destination| destination));
        let taken = |row: &Row| {
            Ok(Taken {
                id: row.text(0)?.to_owned(),
                state: row.state(1)?,
                destination: row.text(2)?.to_owned(),
                is_repeatable: row.boolean(3)?,
                deliveries: row.count(4)?.try_into().unwrap_or(u32::MAX),
                age: row.duration(5)?,
                payload: row.bytes(6)?.unwrap_or_default(),
            })
        };
        self.0.run(&[statement]).await?.rows.iter().map(taken).collect()
    }

    async fn release(&self, queue: &str, owner: i64) -> Result<(), StoreError> {
        let statement = Statement::new(format!(
            "UPDATE seawall_outbox SET state = 'pending', deliveries = deliveries - 1, owner = 0, due_at = {}
             WHERE queue = $1 AND owner = $2 AND state = 'delivering'",
            self.dialect().now()
        ));
        self.0.run(&[statement.bind(queue).bind(owner)]).await.map(drop)
    }

    async fn report(&self, attempts: &[Attempt]) -> Result<(), StoreError> {
        let dialect = self.dialect();
        let failed: Vec<(&Attempt, &Setback)> = attempts
            .iter()
            .filter_map(|attempt| Some((attempt, attempt.setback.as_ref()?)))
            .collect();
        let columns = vec![
            ("id", texts(&failed, |(attempt, _)| &attempt.id)),
            ("owner", integers(&failed, |(attempt, _)| attempt.owner)),
            ("state", texts(&failed, |(_, setback)| setback.state.as_str())),
            ("cause", texts(&failed, |(_, setback)| &setback.cause)),
            ("wait", integers(&failed, |(_, setback)| millis(setback.wait))),
            ("uncounted", integers(&failed, |(_, setback)| (!setback.is_delivery).into())),
        ];
        let hand_back = format!(
            "UPDATE seawall_outbox AS stored SET state = batch.state, owner = 0, due_at = {},
                 cause = CASE WHEN batch.cause = '' THEN stored.cause ELSE batch.cause END,
                 deliveries = stored.deliveries - batch.uncounted
             FROM batch WHERE stored.id = batch.id AND stored.owner = batch.owner",
            due_at(dialect)
        );
        let mut statements = Statement::on_batch(dialect, columns, &hand_back);

        let delivered = attempts.iter().filter(|attempt| attempt.setback.is_none());
        let (ids, mut owners): (Vec<_>, Vec<_>) =
            delivered.map(|attempt| (&*attempt.id, attempt.owner)).unzip();
        owners.dedup();
        if !ids.is_empty() {
            let (in_ids, in_owners) = (dialect.in_list(1), dialect.in_list(2));
            let delete =
                format!("DELETE FROM seawall_outbox WHERE id {in_ids} AND owner {in_owners}");
            statements
                .push(Statement::new(delete).bind(List::Text(ids)).bind(List::Integer(owners)));
        }
        self.0.run(&statements).await.map(drop)
    }

    async fn requeue(&self, ids: &[&str], state: LetterState) -> Result<u64, StoreError> {
        let now = self.dialect().now();
        let change = format!(
            "UPDATE seawall_outbox SET state = 'pending', deliveries = 0, owner = 0, due_at = {now},
                 requeued_at = {now}
             WHERE state IN ('dead', 'review')"
        );
        self.change_letters(change, ids, state).await
    }

    async fn discard(&self, ids: &[&str], state: LetterState) -> Result<u64, StoreError> {
        let change = "DELETE FROM seawall_outbox WHERE state != 'delivering'";
        self.change_letters(change.to_owned(), ids, state).await
    }

    async fn letter(&self, id: &str) -> Result<Option<Letter>, StoreError> {
        find(&mut &*self, id).await
    }

    async fn letters(&self, page: Page<'_, LetterState>) -> Result<Vec<Letter>, StoreError> {
        let query = self
            .select_letters(COLUMNS, &page)
            .then_with("ORDER BY id LIMIT ?", Some(i64::from(page.limit)));
        self.0.scan(query).await?.iter().map(letter).collect()
    }

    async fn count_letters(
        &self,
        page: Page<'_, LetterState>,
    ) -> Result<Vec<Count<LetterState>>, StoreError> {
        let columns =
            format!("queue, state, count(*), {} - min({QUEUED_AT})", self.dialect().now());
        let query = self.select_letters(&columns, &page).then("GROUP BY 1, 2 ORDER BY 1, 2");
        let count = |row: &Row| {
            Ok(Count::new(row.text(0)?.to_owned(), row.state(1)?, row.count(2)?, row.duration(3)?))
        };
        self.0.scan(query).await?.iter().map(count).collect()
    }
}
