//! reqwest as a plain tower service.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::{Request, Response};
use reqwest::redirect::Policy;
use seawall::http::Redirected;
use seawall::{Body, Dependency, Effect, Error, Report, Seawall};
use tower::Service;

use crate::redirect::{self, Watch};
use crate::relay::Relay;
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
    relay: Arc<Relay>,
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
        let (mut unwatched, mut relayed) = (None, None);
        let pending = convert::to_reqwest_request(request).map(|(mut request, body)| {
            unwatched = (!self.sees_redirects).then(|| Box::new(request.url().clone()));
            let original = body.and_then(|body| self.relay.prepare(&mut request, body));
            relayed = original.map(|original| (original, self.client.clone()));
            self.client.call(request)
        });
        TransportFuture { pending, redirected: None, unwatched, relay: self.relay.clone(), relayed }
    }
}

/// The future of a [`Transport`].
#[must_use = "futures do nothing unless polled"]
pub struct TransportFuture {
    pending: Result<Pending, Error>,
    redirected: Option<Redirected>,
    /// The URL that was asked for, if the user has put in a redirect policy that cannot be watched.
    unwatched: Option<Box<reqwest::Url>>,
    relay: Arc<Relay>,
    /// What it takes to follow a redirect of a relayed write.
    relayed: Option<(Box<reqwest::Request>, reqwest::Client)>,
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
        let was_sent_on = self.redirected.is_some_and(|redirected| redirected.kept_request);
        self.relay.observe(&response, was_sent_on);
        if let Some((original, mut client)) = self.relayed.take().filter(|_| !may_have_redirected)
            && let Some(next) = self.relay.next_hop(*original, &response)
        {
            let mut redirected = Redirected::default();
            redirected.kept_request = true;
            (self.pending, self.redirected) = (Ok(client.call(next)), Some(redirected));
            return self.poll(cx);
        }
        let has_moved = self.unwatched.as_deref().is_some_and(|asked| asked != response.url());
        let mut response = convert::from_reqwest_response(response);
        if let Some(redirected) = self.redirected.or(has_moved.then(Redirected::default)) {
            response.extensions_mut().insert(redirected);
        }
        if may_have_redirected {
            account_for_earlier_hops(&mut response);
        }
        Poll::Ready(Ok(response))
    }
}

/// A 429 shows that the last hop was not applied, but the POST that was redirected to it may have
/// been.
fn account_for_earlier_hops(response: &mut Response<Body>) {
    let mut report = Report::of(response.extensions()).clone();
    report.effect =
        if response.status().as_u16() < 400 { Effect::Applied } else { Effect::Unknown };
    response.extensions_mut().insert(report);
}

/// The settings of a transport.
pub(crate) struct Setup {
    pub(crate) builder: reqwest::ClientBuilder,
    pub(crate) is_customised: bool,
    has_default_policy: bool,
    watch: Watch,
}

impl Setup {
    pub(crate) fn new(dependency: &Dependency) -> Self {
        let (policy, watch) = redirect::watched(Policy::default());
        let mut builder = reqwest::Client::builder().redirect(policy);
        if let Some(limit) = dependency.settings(None).deadline.connect.get() {
            builder = builder.connect_timeout(limit);
        }
        Self { builder, is_customised: false, has_default_policy: true, watch }
    }

    pub(crate) fn redirect(self, policy: Policy) -> Self {
        let (policy, watch) = redirect::watched(policy);
        Self { builder: self.builder.redirect(policy), has_default_policy: false, watch, ..self }
    }

    pub(crate) fn finish(self) -> Result<Transport, Error> {
        // Its own retries would multiply ours, and they repeat writes that may have been applied.
        let client =
            self.builder.retry(reqwest::retry::never()).build().map_err(error::bad_client)?;
        let sees_redirects = self.watch.is_in_place();
        let relay = Arc::new(Relay::new(&client, self.has_default_policy && sees_redirects));
        Ok(Transport { client, is_customised: self.is_customised, sees_redirects, relay })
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
