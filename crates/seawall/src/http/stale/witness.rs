//! Checks a request for credentials as it is finally sent, so that one caller's response is never
//! served to another.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use http::header::{CONNECTION, HOST};
use http::{HeaderName, Request, Uri};
use tower_layer::Layer;
use tower_service::Service;

use crate::http::headers::harmless::is_harmless;

/// Travels with a request that looked anonymous when it entered the stack.
#[derive(Debug)]
pub(super) struct CredentialCheck {
    uri: Uri,
    deadline_header: Option<HeaderName>,
    pub(super) was_seen: AtomicBool,
    pub(super) was_personal: AtomicBool,
}

impl CredentialCheck {
    /// `None` if the request may already identify its caller.
    pub(super) fn begin<B>(
        request: &mut Request<B>,
        deadline_header: Option<HeaderName>,
    ) -> Option<Arc<Self>> {
        let uri = request.uri().clone();
        let check =
            Self { uri, deadline_header, was_seen: false.into(), was_personal: false.into() };
        let check = check.is_anonymous(request).then(|| Arc::new(check))?;
        request.extensions_mut().insert(check.clone());
        Some(check)
    }

    fn is_anonymous<B>(&self, request: &Request<B>) -> bool {
        let is_allowed = |name: &HeaderName| {
            is_harmless(name)
                || name == HOST
                || name == CONNECTION
                || self.deadline_header.as_ref() == Some(name)
        };
        *request.uri() == self.uri
            && self.uri.authority().is_none_or(|authority| !authority.as_str().contains('@'))
            && request.headers().keys().all(is_allowed)
    }
}

/// Removes the check from a request for another provider, whose headers say nothing about those
/// that the primary was sent.
pub(in crate::http) fn remove_check<B>(request: &mut Request<B>) {
    request.extensions_mut().remove::<Arc<CredentialCheck>>();
}

/// Declares that `request` is now as it will be sent. [`WitnessLayer`] calls this; so can a client
/// of your own.
pub fn witness<B>(request: &Request<B>) {
    if let Some(check) = request.extensions().get::<Arc<CredentialCheck>>() {
        check.was_personal.fetch_or(!check.is_anonymous(request), Relaxed);
        check.was_seen.store(true, Relaxed);
    }
}

/// Shows the stale cache each request as it is finally sent.
///
/// A layer beneath the stack could add a credential, so without a scope or `fallback.public` only
/// responses to requests that this layer has seen are kept. Put it directly on a client that adds
/// no headers of its own.
///
/// ```
/// use hyper_util::{client::legacy::Client, rt::TokioExecutor};
///
/// let catalog = tower::ServiceBuilder::new()
///     .layer(seawall::Seawall::default().dependency("catalog").http())
///     .layer(seawall::http::WitnessLayer)
///     .service(Client::builder(TokioExecutor::new()).build_http::<seawall::Body>());
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[doc(alias = "credential check")]
pub struct WitnessLayer;

/// The service that [`WitnessLayer`] makes.
#[derive(Clone, Debug)]
pub struct Witness<S>(S);

impl<S> Layer<S> for WitnessLayer {
    type Service = Witness<S>;

    fn layer(&self, inner: S) -> Witness<S> {
        Witness(inner)
    }
}

impl<S: Service<Request<B>>, B> Service<Request<B>> for Witness<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, request: Request<B>) -> S::Future {
        witness(&request);
        self.0.call(request)
    }
}
