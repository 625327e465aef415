//! Enqueuing work and completing a key inside a transaction of the user's.

use http::{HeaderMap, HeaderValue, Request, Response, StatusCode};
use seawall::{Body, BoxError};
use serde::Serialize;
use sqlx::Transaction;

use super::outbox::Session;
use super::pool::{Connection, Database, Output};
use super::statement::{Dialect, Statement};
use super::{ledger, outbox};
use crate::ledger::{CompletionError, ResultKind, Settlement, encode_response, recordable};
use crate::outbox::{NewLetter, OutboxError};
use crate::{Message, Outbox, Receipt, StoreError};

impl Session for Connection<'_> {
    fn dialect(&self) -> Dialect {
        Connection::dialect(self)
    }

    async fn run(&mut self, statements: &[Statement<'_>]) -> Result<Output, StoreError> {
        Connection::run(self, statements).await
    }
}

impl Outbox {
    /// Stores a message as part of `transaction`, so that it is delivered only if that commits.
    /// The transaction must be in this outbox's database. Returns the letter's id.
    ///
    /// ```no_run
    /// # async fn ship(pool: sqlx::PgPool, outbox: seawall_durable::Outbox) -> Result<(), seawall::BoxError> {
    /// use seawall_durable::Message;
    ///
    /// let mut transaction = pool.begin().await?;
    /// sqlx::query("UPDATE orders SET is_shipped = TRUE WHERE id = 7").execute(&mut *transaction).await?;
    /// outbox.enqueue_in(&mut transaction, &Message::new("shipped-7", 7)).await?;
    /// transaction.commit().await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// If it was not stored. Roll the transaction back.
    pub async fn enqueue_in<DB: Database, T: Serialize>(
        &self,
        transaction: &mut Transaction<'_, DB>,
        message: &Message<T>,
    ) -> Result<String, OutboxError> {
        self.put_in(DB::connection(transaction), self.letter_of_message(message)?).await
    }

    /// [`enqueue_request`](Self::enqueue_request) as part of `transaction`.
    ///
    /// # Errors
    /// If it was not stored. Roll the transaction back.
    pub async fn enqueue_request_in<DB: Database, B>(
        &self,
        transaction: &mut Transaction<'_, DB>,
        request: Request<B>,
    ) -> Result<String, OutboxError>
    where
        B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
    {
        let letter = self.letter_of_request(request.map(Body::new), None).await?;
        self.put_in(DB::connection(transaction), letter).await
    }

    /// It uses only the user's connection, since a second one might have to wait for the first.
    async fn put_in(
        &self,
        mut connection: Connection<'_>,
        letter: NewLetter,
    ) -> Result<String, OutboxError> {
        let (queue, capacity) = (self.queue(), self.capacity());
        if !capacity.reserve(1) {
            capacity.recount(outbox::size(&mut connection, queue)).await?;
            if !capacity.reserve(1) && outbox::find(&mut connection, &letter.id).await?.is_none() {
                return Err(OutboxError::Full);
            }
        }
        outbox::put(&mut connection, queue, std::slice::from_ref(&letter)).await?;
        self.expect_commit();
        Ok(letter.id)
    }
}

impl Receipt {
    /// Records `response` as the key's result as part of `transaction`, and gives it back for the
    /// handler to return. The key is completed if and only if the transaction commits, which must
    /// be in the ledger's database.
    ///
    /// ```no_run
    /// # async fn charge(pool: sqlx::PgPool, receipt: seawall_durable::Receipt) -> Result<http::Response<seawall::Body>, seawall::BoxError> {
    /// let mut transaction = pool.begin().await?;
    /// sqlx::query("INSERT INTO charges VALUES (120)").execute(&mut *transaction).await?;
    /// let response = receipt.complete_in(&mut transaction, http::Response::new("charged".to_owned())).await?;
    /// transaction.commit().await?;
    /// Ok(response)
    /// # }
    /// ```
    ///
    /// # Errors
    /// If it was not recorded, as when another run has taken the key over. Roll the transaction back.
    pub async fn complete_in<DB: Database, B>(
        &self,
        transaction: &mut Transaction<'_, DB>,
        response: Response<B>,
    ) -> Result<Response<Body>, CompletionError>
    where
        B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
    {
        let mut response = response.map(Body::new);
        let settlement = recordable(&mut response, self.max_result())
            .await
            .map_err(|error| CompletionError::Unrecordable(error.into()))?;
        self.settle_in(DB::connection(transaction), ResultKind::Response, settlement).await?;
        Ok(response)
    }

    /// The same for a unary gRPC handler. `message` is its reply, encoded as protobuf.
    ///
    /// # Errors
    /// As for [`complete_in`](Self::complete_in).
    pub async fn complete_grpc_in<DB: Database>(
        &self,
        transaction: &mut Transaction<'_, DB>,
        message: &[u8],
    ) -> Result<(), CompletionError> {
        let only = |name, value| {
            HeaderMap::from_iter([(
                http::HeaderName::from_static(name),
                HeaderValue::from_static(value),
            )])
        };
        let length =
            u32::try_from(message.len()).ok().filter(|_| message.len() <= self.max_result());
        let recorded = length.map(|length| {
            // A gRPC message follows a byte that says whether it is compressed, and its length.
            let body = [&[0][..], &length.to_be_bytes(), message].concat();
            let (headers, trailers) =
                (only("content-type", "application/grpc"), only("grpc-status", "0"));
            encode_response(StatusCode::OK, &headers, &body, Some(&trailers))
        });
        let settlement = Settlement::Completed(recorded);
        self.settle_in(DB::connection(transaction), ResultKind::Response, settlement).await
    }

    /// The same for the handler of [`Ledger::once`](crate::Ledger::once), which should then return
    /// `value`.
    ///
    /// # Errors
    /// As for [`complete_in`](Self::complete_in).
    pub async fn complete_value_in<DB: Database, T: Serialize>(
        &self,
        transaction: &mut Transaction<'_, DB>,
        value: &T,
    ) -> Result<(), CompletionError> {
        let json = serde_json::to_vec(value)
            .map_err(|error| CompletionError::Unrecordable(error.into()))?;
        let settlement = Settlement::Completed((json.len() <= self.max_result()).then_some(json));
        self.settle_in(DB::connection(transaction), ResultKind::Value, settlement).await
    }

    async fn settle_in(
        &self,
        mut connection: Connection<'_>,
        kind: ResultKind,
        settlement: Settlement,
    ) -> Result<(), CompletionError> {
        let (claim, ending) = self.leave_to_transaction(kind, settlement)?;
        let statement = ledger::settle(connection.dialect(), claim, &ending);
        match connection.run(&[statement]).await?.changed {
            1 => Ok(()),
            _ => Err(CompletionError::NotHeld),
        }
    }
}
