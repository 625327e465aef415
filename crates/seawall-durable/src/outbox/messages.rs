//! Messages of the user's own in the outbox.

use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use seawall::BoxError;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tower::{Layer, Service};

use super::handler::handle;
use super::{Failure, LetterState, NewLetter, Outbox, OutboxError, Taken};
use crate::text::{digest, storable};

/// Work of your own, which is stored as JSON. Keep credentials out of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Message<T> {
    /// The same on every delivery, for [`Ledger::once`](crate::Ledger::once) or a dependency to
    /// recognise it by.
    pub key: String,
    /// The work.
    pub body: T,
    /// Handling it twice does no harm.
    pub is_idempotent: bool,
    /// Where its handler will send it. It is empty unless it is [given](Self::destination).
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub destination: String,
}

impl<T> Message<T> {
    /// A message that is not known to be safe to repeat.
    pub fn new(key: impl Into<String>, body: T) -> Self {
        Self { key: key.into(), body, is_idempotent: false, destination: String::new() }
    }

    /// Declares that handling it twice does no harm.
    #[must_use]
    pub fn idempotent(self) -> Self {
        Self { is_idempotent: true, ..self }
    }

    /// Names the endpoint or the tenant that it is for. Each destination has its own share of a
    /// worker, so one that hangs does not hold up the others.
    #[must_use]
    pub fn destination(self, name: impl Into<String>) -> Self {
        Self { destination: name.into(), ..self }
    }
}

/// A value that a message handler returns only when it has succeeded.
///
/// An HTTP response is not one, since it may be a 503, and the message would then be deleted as
/// delivered. Implement this for a type of your own whose every value means success.
///
/// ```compile_fail,E0277
/// # async fn work(outbox: seawall_durable::Outbox) {
/// let handler = tower::service_fn(|_: seawall_durable::Message<u32>| async {
///     http::Response::builder().status(503).body(())
/// });
/// outbox.deliver_messages(handler, std::future::pending()).await;
/// # }
/// ```
#[diagnostic::on_unimplemented(
    message = "a message handler's `Ok({Self})` might describe a failure",
    note = "check the value, and return `Ok(())` only if the message was handled"
)]
pub trait Success: Send + 'static {}

impl Success for () {}

/// [`Ledger::once`](crate::Ledger::once) has a result only if its own handler returned one.
impl<T: Success> Success for crate::ledger::Once<T> {}

/// What became of a message. Either way it may be acknowledged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Handled<R> {
    /// The handler succeeded.
    Done(R),
    /// It failed, and the message is stored as the letter with this id.
    Deferred(String),
}

impl Outbox {
    /// Stores a message that has not been tried, and returns its letter's id once it is durable.
    /// The same message is not stored twice while the first is still there.
    ///
    /// # Errors
    /// If it is not known to be stored, and so must not be acknowledged.
    pub async fn enqueue<T: Serialize>(&self, message: &Message<T>) -> Result<String, OutboxError> {
        Ok(self.put_one(self.letter_of_message(message)?).await?.0)
    }

    /// Stores up to 10,000 messages in one commit, and returns their letters' ids.
    ///
    /// # Errors
    /// As for [`enqueue`](Self::enqueue). They are all stored, or none is.
    pub async fn enqueue_all<T: Serialize>(
        &self,
        messages: &[Message<T>],
    ) -> Result<Vec<String>, OutboxError> {
        let letters = messages.iter().map(|message| self.letter_of_message(message));
        let letters: Vec<_> = letters.collect::<Result<_, _>>()?;
        let ids = letters.iter().map(|letter| letter.id.clone()).collect();
        self.put(letters).await.map(|_| ids)
    }

    /// A layer for a consumer, which stores each message that its handler fails on.
    pub fn layer(&self) -> OutboxLayer {
        OutboxLayer(self.clone())
    }

    /// Gives stored messages to `handler` until `shutdown`, and then finishes those that it has
    /// started. See [`Failure`] for how a handler says what went wrong.
    pub async fn deliver_messages<S, T>(&self, handler: S, shutdown: impl Future<Output = ()>)
    where
        S: Service<Message<T>, Response: Success, Error: Into<BoxError>, Future: Send>
            + Clone
            + Send
            + 'static,
        T: DeserializeOwned + Send + 'static,
    {
        let timeout = self.settings.timeout;
        let deliver = move |letter: &Taken| {
            // In a rolling deploy a newer process may have stored it, and a newer worker will come.
            let message = serde_json::from_slice(&letter.payload).map_err(|error| {
                Failure::not_tried(format!("this worker cannot read the message: {error}"))
            });
            let handling = message.map(|message| handle(handler.clone(), message, timeout));
            async move { handling?.await.map(drop) }
        };
        self.work(deliver, shutdown).await;
    }

    pub(crate) fn letter_of_message<T: Serialize>(
        &self,
        message: &Message<T>,
    ) -> Result<NewLetter, OutboxError> {
        let payload =
            serde_json::to_vec(message).map_err(|error| OutboxError::Unstorable(error.into()))?;
        if payload.len() > self.settings.max_payload {
            return Err(OutboxError::TooLarge);
        }
        Ok(NewLetter {
            id: digest(&[self.queue().as_bytes(), message.key.as_bytes(), &payload]),
            key: storable(&message.key),
            destination: storable(&message.destination),
            state: LetterState::Pending,
            is_repeatable: message.is_idempotent,
            payload,
            ..NewLetter::default()
        })
    }
}

/// Stores each [`Message`] that a handler fails on. An error means that it was not stored.
#[derive(Clone, Debug)]
#[must_use]
pub struct OutboxLayer(Outbox);

/// The service that [`OutboxLayer`] makes.
#[derive(Clone, Debug)]
pub struct Deferring<S> {
    outbox: Outbox,
    inner: S,
}

impl<S> Layer<S> for OutboxLayer {
    type Service = Deferring<S>;

    fn layer(&self, inner: S) -> Deferring<S> {
        Deferring { outbox: self.0.clone(), inner }
    }
}

impl<S, T> Service<Message<T>> for Deferring<S>
where
    S: Service<Message<T>, Response: Success, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + 'static,
    T: Serialize + Send + 'static,
{
    type Response = Handled<S::Response>;
    type Error = OutboxError;
    type Future = BoxFuture<'static, Result<Self::Response, OutboxError>>;

    /// The handler's readiness is awaited in the call, where its failure can be deferred too.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), OutboxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, message: Message<T>) -> Self::Future {
        let (outbox, letter) = (self.outbox.clone(), self.outbox.letter_of_message(&message));
        let handling = handle(self.inner.clone(), message, outbox.settings.timeout);
        Box::pin(async move {
            let failure = match handling.await {
                Ok(response) => return Ok(Handled::Done(response)),
                Err(failure) => failure,
            };
            let letter = letter?;
            let setback =
                failure.setback(letter.is_repeatable, 0, Duration::ZERO, &outbox.settings);
            let letter = NewLetter {
                state: setback.state,
                cause: setback.cause,
                wait: setback.wait,
                ..letter
            };
            Ok(Handled::Deferred(outbox.put_one(letter).await?.0))
        })
    }
}
