//! The real reqwest-retry, set up as in its README, over a middleware that stands for the network.

use std::sync::LazyLock;

use http::Extensions;
use reqwest_middleware::{ClientBuilder, Middleware, Next};
use reqwest_retry::policies::ExponentialBackoff;
use reqwest_retry::{RetryTransientMiddleware, Retryable, RetryableStrategy};
use seawall_sim::{Endpoint, Needs, Subject};
use tower::ServiceExt;

use super::attempt::{Attempts, Head, Outcome, attempts, endpoint};
use crate::work::Failed;

/// The middleware needs a client, which is slow to build and never gets a request.
static UNUSED: LazyLock<reqwest::Client> = LazyLock::new(reqwest::Client::new);

pub struct ReqwestRetry {
    /// It repeats POSTs with no key too, as it does unless its user writes a strategy.
    pub repeats_any_write: bool,
}

impl Subject for ReqwestRetry {
    fn client(&self, inner: Endpoint, needs: Needs) -> Endpoint {
        let policy = ExponentialBackoff::builder().build_with_max_retries(3);
        let strategy = Strategy { repeats_any_write: self.repeats_any_write };
        let client = ClientBuilder::new(UNUSED.clone())
            .with(RetryTransientMiddleware::new_with_policy_and_strategy(policy, strategy))
            .with(Network(attempts(inner, needs)))
            .build();
        endpoint(tower::service_fn(move |head: Head| {
            let request = client.request(head.0.method.clone(), head.0.uri.to_string());
            let call = request.with_extension(head).send();
            async { call.await.map_err(|_| Failed)?.extensions_mut().remove().ok_or(Failed) }
        }))
    }
}

/// Retries what the default strategy does: a 5xx, a 429, a timeout and a lost connection. That one
/// cannot be used, because only reqwest itself can make the errors that it looks for.
struct Strategy {
    repeats_any_write: bool,
}

impl RetryableStrategy for Strategy {
    fn handle(&self, result: &reqwest_middleware::Result<reqwest::Response>) -> Option<Retryable> {
        let outcome: &Outcome = result.as_ref().ok()?.extensions().get()?;
        let may_repeat = outcome.is_safe_to_repeat || self.repeats_any_write;
        (outcome.is_transient && may_repeat).then_some(Retryable::Transient)
    }
}

/// The last middleware. It calls the simulated server, and returns the outcome as an extension.
struct Network(Attempts);

#[async_trait::async_trait]
impl Middleware for Network {
    async fn handle(
        &self,
        _: reqwest::Request,
        extensions: &mut Extensions,
        _: Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        let head = extensions.get::<Head>().unwrap().clone();
        let outcome = self.0.clone().oneshot(head).await.unwrap();
        Ok(http::Response::builder().extension(outcome).body("").unwrap().into())
    }
}
