//! reqwest as a plain tower service.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http::{Request, Response};
use reqwest::redirect::Policy;
use seawall::http::Redirected;
use seawall::{Body, Dependency, Effect, Error, Report, Seawall};
use tower::Service;

use crate::redirect::{self, Watch};
use crate::{Client, convert, error};

type Pending = <reqwest::Client as Service<reqwest::Request>>::Future;

/// reqwest as a service of `http::Request`s that makes one attempt, to stack layers on by hand.
///
/// Its errors say whether the request was sent, even across redirects. To change its settings, use
/// [`ClientBuilder::build_transport`](crate::ClientBuilder::build_transport).
///
/// ```
/// use std::time::Duration;
/// use seawall::{DeadlineLayer, RetryLayer};
///
/// let client = tower::ServiceBuilder::new()
///     .layer(DeadlineLayer::http(Duration::from_secs(2)))
///     .layer(RetryLayer::http())
///     .service(seawall_reqwest::Transport::new()?);
/// # Ok::<(), seawall::Error>(())
/// ```
#[derive(Clone)]
pub struct Transport {
    pub(crate) client: reqwest::Client,
    sees_redirects: bool,
    /// The user changed reqwest's settings, so it may add cookies or headers that are not seen here.
    is_customised: bool,
}

impl Transport {
    /// A transport with reqwest's defaults and the default `deadline.connect`.
    ///
    /// # Errors
    /// If reqwest cannot set up TLS.
    pub fn new() -> Result<Self, Error> {
        Client::builder(Seawall::default().dependency("transport")).build_transport()
    }
}

impl Service<Request<Body>> for Transport {
    type Response = Response<Body>;
    type Error = Error;
    type Future = TransportFuture;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> TransportFuture {
        if !self.is_customised {
            seawall::http::witness(&request);
        }
        let request = convert::to_reqwest_request(request);
        let asked = request.as_ref().ok().filter(|_| !self.sees_redirects);
        let unwatched = asked.map(|request| Box::new(request.url().clone()));
        let pending = request.map(|request| self.client.call(request));
        TransportFuture { pending, redirected: None, unwatched }
    }
}

/// The future of a [`Transport`].
#[must_use = "futures do nothing unless polled"]
pub struct TransportFuture {
    pending: Result<Pending, Error>,
    redirected: Option<Redirected>,
    /// The URL that was asked for, if the user has put in a redirect policy that cannot be watched.
    unwatched: Option<Box<reqwest::Url>>,
}

impl Future for TransportFuture {
    type Output = Result<Response<Body>, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let pending = self.pending.as_mut().map_err(|error| error.clone())?;
        let (polled, redirected) = redirect::observe(|| Pin::new(pending).poll(cx));
        self.redirected = redirect::both(self.redirected, redirected);
        let may_have_redirected = self.redirected.is_some() || self.unwatched.is_some();
        let response =
            ready!(polled).map_err(|error| error::of_attempt(error, may_have_redirected))?;
        let has_moved = self.unwatched.as_deref().is_some_and(|asked| asked != response.url());
        let mut response = convert::from_reqwest_response(response);
        if let Some(redirected) = self.redirected.or(has_moved.then(Redirected::default)) {
            response.extensions_mut().insert(redirected);
        }
        if may_have_redirected {
            vouch_for_earlier_hops(&mut response);
        }
        Poll::Ready(Ok(response))
    }
}

/// A 429 says that the last hop was not applied, and nothing of the POST that led to it.
fn vouch_for_earlier_hops(response: &mut Response<Body>) {
    let mut report = Report::of(response.extensions()).clone();
    report.effect =
        if response.status().as_u16() < 400 { Effect::Applied } else { Effect::Unknown };
    response.extensions_mut().insert(report);
}

/// The settings of a transport.
pub(crate) struct Setup {
    pub(crate) builder: reqwest::ClientBuilder,
    pub(crate) is_customised: bool,
    watch: Watch,
}

impl Setup {
    pub(crate) fn new() -> Self {
        Self::following(reqwest::Client::builder(), Policy::default())
    }

    pub(crate) fn redirect(self, policy: Policy) -> Self {
        Self { is_customised: self.is_customised, ..Self::following(self.builder, policy) }
    }

    fn following(builder: reqwest::ClientBuilder, policy: Policy) -> Self {
        let (policy, watch) = redirect::watched(policy);
        Self { builder: builder.redirect(policy), is_customised: false, watch }
    }

    pub(crate) fn finish(self, dependency: &Dependency) -> Result<Transport, Error> {
        // Its own retries of HTTP/2 refusals would multiply ours, outside the budget.
        let mut builder = self.builder.retry(reqwest::retry::never());
        if let Some(limit) = dependency.settings(None).deadline.connect.get() {
            builder = builder.connect_timeout(limit);
        }
        let client = builder.build().map_err(error::bad_client)?;
        Ok(Transport {
            client,
            is_customised: self.is_customised,
            sees_redirects: self.watch.is_in_place(),
        })
    }
}

impl fmt::Debug for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transport").finish_non_exhaustive()
    }
}

impl fmt::Debug for TransportFuture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TransportFuture").finish_non_exhaustive()
    }
}
