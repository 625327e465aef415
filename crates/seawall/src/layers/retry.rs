//! The retry layer.

use std::sync::Arc;
use std::time::Duration;

use crate::attempt::Attempt;
use crate::call::Step;
use crate::http::Http;
use crate::protocol::Replay;
use crate::retry;
use seawall_core::settings::{Backoff, BudgetSettings, Limit};
use tower_layer::Layer;

use super::alone::{Alone, lone_layer};
use super::service::{Binding, future, service};
use crate::protocol::Sealed;

/// Repeats a call that failed, when that is safe and may help.
///
/// A call is retried only if the failure is transient, repeating it is safe, its body can be sent
/// again, time remains, and the retry budget allows it. `Retry-After` is obeyed. When retrying stops,
/// the caller gets the last real response or error.
///
/// ```
/// use seawall::fault::{Fault, FaultLayer};
/// use seawall::{Body, Report, RetryLayer};
/// use tower::{ServiceBuilder, ServiceExt};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() -> Result<(), seawall::BoxError> {
/// let client = ServiceBuilder::new()
///     .layer(RetryLayer::http().attempts(4))
///     .layer(FaultLayer::script([Fault::Reset, Fault::Reset]))
///     .service_fn(|_| async { std::io::Result::Ok(http::Response::new(Body::empty())) });
///
/// let response = client.oneshot(http::Request::new(Body::empty())).await?;
/// assert_eq!(Report::of(response.extensions()).attempts, 3);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct RetryLayer<P> {
    alone: Alone<P>,
}

impl RetryLayer<Http> {
    /// For an HTTP or gRPC client. There is none for a server, which never retries its own handler.
    pub fn http() -> Self {
        Self::new(Http::new())
    }
}

impl<P: Sealed> RetryLayer<P> {
    /// Retries under the default settings.
    pub fn new(protocol: P) -> Self {
        Self { alone: Alone::new(protocol, |_| {}) }
    }

    /// The most attempts for one call, the first included.
    pub fn attempts(self, attempts: u32) -> Self {
        self.with(|settings| {
            (settings.retry.attempts, settings.explicit.attempts) = (attempts, true)
        })
    }

    /// How long a call may go on while nothing succeeds, or wait for a token. Zero fails fast.
    pub fn window(self, window: std::time::Duration) -> Self {
        self.with(|settings| settings.retry.window = window)
    }

    /// The waits between attempts. [`Backoff::custom`] takes a schedule of your own.
    pub fn backoff(self, backoff: Backoff) -> Self {
        self.with(|settings| settings.retry.backoff = backoff)
    }

    /// The tokens that retries are paid from, or [`Limit::Unlimited`].
    pub fn budget(self, budget: impl Into<Limit<BudgetSettings>>) -> Self {
        self.with(|settings| settings.retry.budget = budget.into())
    }

    /// The longest `Retry-After` that is waited for. Past it, the response is returned at once.
    #[doc(alias = "max_retry_after")]
    pub fn max_hint(self, longest: Duration) -> Self {
        self.with(|settings| settings.retry.max_hint = longest)
    }

    lone_layer!(reads ["retry.", "idempotency_keys", "buffer_response", "max_keys"]);
}

impl<P: Clone + Sealed, S> Layer<S> for RetryLayer<P> {
    type Service = Retry<P, S>;

    fn layer(&self, inner: S) -> Self::Service {
        Retry { binding: Binding::new(&self.alone.protocol, &self.alone.dependency), inner }
    }
}

/// The service that [`RetryLayer`] makes.
#[derive(Clone, Debug)]
pub struct Retry<P, S> {
    binding: Arc<Binding<P>>,
    inner: S,
}

service! {
    impl[P, S, Req] Retry<P, S> where P: Replay<Req>;
    accessors[P, S];
    returns RetryFuture, in a Box;
    starts => Step::start
}

future! {
    /// The future of [`Retry`].
    RetryFuture runs retry::Retry<Attempt<(), Req, F, P::Response>, P::Response>, in BoxedDriver where P: Replay<Req>
}
