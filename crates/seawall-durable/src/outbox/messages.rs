//! Messages of the user's own in the outbox.

use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use seawall::{BoxError, Custom, DeadlineLayer, Effect, Error};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tower::{Layer, Service, ServiceExt};

use super::worker::Failure;
use super::{Draft, Letter, Outbox, OutboxError};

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
}

impl<T> Message<T> {
    /// A message that is not known to be safe to repeat.
    pub fn new(key: impl Into<String>, body: T) -> Self {
        Self { key: key.into(), body, is_idempotent: false }
    }

    /// Declares that handling it twice does no harm.
    #[must_use]
    pub fn idempotent(self) -> Self {
        Self { is_idempotent: true, ..self }
    }
}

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
    /// If it was not stored, and so must not be acknowledged.
    pub async fn enqueue<T: Serialize>(&self, message: &Message<T>) -> Result<String, OutboxError> {
        Ok(self.store(self.draft_of(message)?).await?.id)
    }

    /// A layer for a consumer, which stores each message that its handler fails on.
    pub fn layer(&self) -> OutboxLayer {
        OutboxLayer(self.clone())
    }

    /// Gives stored messages to `handler` until `shutdown`, and then finishes those that it holds.
    pub async fn deliver_messages<S, T>(&self, handler: S, shutdown: impl Future<Output = ()>)
    where
        S: Service<Message<T>, Response: Send, Error: Into<BoxError>, Future: Send>
            + Clone
            + Send
            + 'static,
        T: DeserializeOwned + Send + 'static,
    {
        let handler = self.judged().layer(handler);
        let deliver = move |letter: Letter| {
            let message = serde_json::from_slice(&letter.payload)
                .map_err(|_| Failure::unsendable("it is not a message of this worker's type"));
            let handling = message.map(|message| handler.clone().oneshot(message));
            async move { handling?.await.map(drop).map_err(Failure::from) }
        };
        self.work(deliver, shutdown).await;
    }

    /// Bounds a handler's time. Its error is trusted on its effect only if it comes straight from
    /// a Seawall layer, since a handler may have done other work before a call of its own failed.
    fn judged<T, R>(&self) -> DeadlineLayer<Custom<Message<T>, R>> {
        DeadlineLayer::new(Custom::new(), self.settings.timeout)
    }

    fn draft_of<T: Serialize>(&self, message: &Message<T>) -> Result<Draft, OutboxError> {
        let payload =
            serde_json::to_vec(message).map_err(|error| OutboxError::Unstorable(error.into()))?;
        if payload.len() > self.settings.max_payload {
            return Err(OutboxError::TooLarge);
        }
        let (key, is_repeatable) = (message.key.clone(), message.is_idempotent);
        Ok(Draft {
            key,
            payload,
            is_repeatable,
            effect: Effect::NotApplied,
            cause: String::new(),
            wait: Duration::ZERO,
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
    S: Service<Message<T>, Response: Send, Error: Into<BoxError>, Future: Send>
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
        let (outbox, draft) = (self.outbox.clone(), self.outbox.draft_of(&message));
        let handling = outbox.judged().layer(self.inner.clone()).call(message);
        Box::pin(async move {
            let failure: Error = match handling.await {
                Ok(response) => return Ok(Handled::Done(response)),
                Err(failure) => failure,
            };
            let wait = outbox.settings.backoff.base;
            let draft =
                Draft { effect: failure.effect(), cause: failure.to_string(), wait, ..draft? };
            Ok(Handled::Deferred(outbox.store(draft).await?.id))
        })
    }
}
