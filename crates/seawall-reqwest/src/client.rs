//! The client.

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::{Extensions, Method, Request, Response};
use reqwest::IntoUrl;
use seawall::{Body, Dependency, Error};
use tower::util::BoxCloneSyncService;
use tower::{Service, ServiceExt};

use crate::{ClientBuilder, RequestBuilder, convert};

/// A reqwest client for one dependency, whose every request is under that dependency's policy.
///
/// Make one at start-up. Clones share its connections and its state. It may call many hosts, and
/// each gets its own circuits, bulkhead and retry budget.
#[derive(Clone)]
pub struct Client {
    /// Only builds requests. They are sent through `service`.
    pub(crate) requests: reqwest::Client,
    pub(crate) service: Stack,
}

type Stack = BoxCloneSyncService<Request<Body>, Response<Body>, Error>;

macro_rules! methods {
    ($($name:ident => $method:ident),*) => {$(
        #[doc = concat!("Starts a `", stringify!($method), "` request.")]
        pub fn $name(&self, url: impl IntoUrl) -> RequestBuilder {
            self.request(Method::$method, url)
        }
    )*};
}

impl Client {
    /// A client of `dependency`, with reqwest's defaults.
    ///
    /// # Errors
    /// If reqwest cannot set up TLS.
    pub fn new(dependency: Dependency) -> Result<Self, Error> {
        Self::builder(dependency).build()
    }

    /// Starts to set up a client of `dependency`.
    pub fn builder(dependency: Dependency) -> ClientBuilder {
        ClientBuilder::new(dependency)
    }

    methods!(get => GET, head => HEAD, post => POST, put => PUT, patch => PATCH, delete => DELETE);

    /// Starts a request.
    pub fn request(&self, method: Method, url: impl IntoUrl) -> RequestBuilder {
        RequestBuilder::new(self.clone(), self.requests.request(method, url))
    }

    /// Sends a request that was built elsewhere. Its timeout, if any, replaces `deadline.total`.
    ///
    /// # Errors
    /// As for [`RequestBuilder::send`].
    pub async fn execute(&self, request: reqwest::Request) -> Result<reqwest::Response, Error> {
        self.clone().send(request, Extensions::new()).await
    }

    pub(crate) async fn send(
        self,
        request: reqwest::Request,
        extensions: Extensions,
    ) -> Result<reqwest::Response, Error> {
        let url = Arc::new(request.url().clone());
        let request = convert::from_reqwest_request(request, url.clone(), extensions)?;
        let response = self.service.oneshot(request).await?;
        Ok(convert::to_reqwest_response(response, &url))
    }
}

/// As a service, it can be a fallback for another client, or deliver an outbox's requests.
impl Service<Request<Body>> for Client {
    type Response = Response<Body>;
    type Error = Error;
    type Future = <Stack as Service<Request<Body>>>::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.service.poll_ready(cx)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        self.service.call(request)
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}
