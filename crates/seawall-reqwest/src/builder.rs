//! Sets up a client.

use std::fmt;

use http::{Request, Response};
use reqwest::redirect;
use seawall::http::Http;
use seawall::{Body, BoxError, Dependency, Error, Ladder, SettingsError};
use tower::layer::util::{Identity, Stack};
use tower::util::BoxCloneSyncService;
use tower::{Layer, Service, ServiceBuilder};

use crate::transport::Setup;
use crate::{Client, Transport};

/// Sets up a [`Client`]. `L` is its per-attempt layers.
///
/// ```
/// # use seawall_reqwest::{Client, reqwest::redirect};
/// # let wall = seawall::Seawall::default();
/// let catalog = Client::builder(wall.dependency("catalog"))
///     .reqwest(|reqwest| reqwest.user_agent("orders/1.0"))
///     .redirect(redirect::Policy::none())
///     .build()?;
/// # Ok::<(), seawall::Error>(())
/// ```
#[must_use]
pub struct ClientBuilder<L = Identity> {
    dependency: Dependency,
    protocol: Option<Http>,
    ladder: Option<Ladder<Http, Request<Body>>>,
    transport: Setup,
    per_attempt: ServiceBuilder<L>,
}

impl ClientBuilder {
    pub(crate) fn new(dependency: Dependency) -> Self {
        Self {
            transport: Setup::new(&dependency),
            dependency,
            protocol: None,
            ladder: None,
            per_attempt: ServiceBuilder::new(),
        }
    }

    /// Makes only the transport, to stack layers on by hand. It takes reqwest's settings, the
    /// redirect policy and `deadline.connect` from here.
    ///
    /// # Errors
    /// As for [`build`](Self::build), or if a protocol or a fallback was given, since a transport
    /// has no use for them.
    pub fn build_transport(self) -> Result<Transport, Error> {
        let unused = [("protocol", self.protocol.is_some()), ("fallback", self.ladder.is_some())];
        if let Some((method, _)) = unused.into_iter().find(|(_, is_set)| *is_set) {
            let problem = "does nothing on a transport; give it to the layers, or use `build`";
            return Err(SettingsError::new(method, problem).into());
        }
        self.transport.finish()
    }
}

impl<L> ClientBuilder<L> {
    /// Changes reqwest's own settings: TLS, proxies, default headers, the pool.
    ///
    /// Its `connect_timeout` replaces `deadline.connect`. Its `retry` is always switched off, as it
    /// would repeat writes behind the policy's back. Set redirects with
    /// [`redirect`](Self::redirect): those of a policy set here cannot be seen, so no failed write
    /// would be known to be unsent, and none would be repeated without a key.
    ///
    /// Nor can default headers or cookies be seen, so after this a stale copy is kept only for a
    /// request with a scope, or an operation with `fallback.public`.
    pub fn reqwest(
        mut self,
        change: impl FnOnce(reqwest::ClientBuilder) -> reqwest::ClientBuilder,
    ) -> Self {
        self.transport.builder = change(self.transport.builder);
        self.transport.is_customised = true;
        self
    }

    /// Chooses which redirects are followed. The default is reqwest's: up to 10.
    pub fn redirect(mut self, policy: redirect::Policy) -> Self {
        self.transport = self.transport.redirect(policy);
        self
    }

    /// Classifies responses and errors with `protocol`.
    pub fn protocol(self, protocol: Http) -> Self {
        Self { protocol: Some(protocol), ..self }
    }

    /// Answers from the fallback chain `ladder` when a call fails.
    pub fn fallback(self, ladder: Ladder<Http, Request<Body>>) -> Self {
        Self { ladder: Some(ladder), ..self }
    }

    /// Adds a layer that runs on every attempt, as signing must. The first added is outermost.
    pub fn layer<T>(self, layer: T) -> ClientBuilder<Stack<T, L>> {
        let Self { dependency, protocol, ladder, transport, per_attempt } = self;
        let per_attempt = per_attempt.layer(layer);
        ClientBuilder { dependency, protocol, ladder, transport, per_attempt }
    }

    /// Makes the client.
    ///
    /// # Errors
    /// If reqwest cannot use its settings, or cannot set up TLS.
    pub fn build<S, B>(self) -> Result<Client, Error>
    where
        L: Layer<Transport, Service = S>,
        S: Service<Request<Body>, Response = Response<B>> + Clone + Send + Sync + 'static,
        S::Error: Into<BoxError>,
        S::Future: Send,
        B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
    {
        let transport = self.transport.finish()?;
        let requests = transport.client.clone();
        let attempt = self.per_attempt.service(transport);
        let stack = self.dependency.stack(self.protocol.unwrap_or_default());
        let service = match self.ladder {
            Some(ladder) => BoxCloneSyncService::new(stack.fallback(ladder).layer(attempt)),
            None => BoxCloneSyncService::new(stack.layer(attempt)),
        };
        Ok(Client { requests, service })
    }
}

impl<L> fmt::Debug for ClientBuilder<L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder")
            .field("dependency", &self.dependency)
            .finish_non_exhaustive()
    }
}
