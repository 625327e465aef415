//! The settings of the ledger in front of HTTP and gRPC handlers.

use std::fmt;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::request::Parts;
use http::{HeaderName, Request, Response};
use seawall::{Body, BoxError, Reconciled};
use tower::Layer;

use super::fingerprint::Fingerprint;
use super::{Idempotency, Ledger, Receipt};

type Scope = dyn Fn(&Parts) -> Option<String> + Send + Sync;
type Finding = BoxFuture<'static, Result<Reconciled<Response<Body>>, BoxError>>;
pub(super) type Reconcile = dyn Fn(Request<Body>, Receipt) -> Finding + Send + Sync;

/// Runs each write that has an `Idempotency-Key` once, and replays its response to repeats.
///
/// Mount it inside authentication, since a replay skips all that is inside it. Reads, and requests
/// with no key, never touch the store. The handler finds a [`Receipt`] among the request's
/// extensions.
///
/// One route may have a second layer inside the first, to add [`required`](Self::required) or
/// [`resumable`](Self::resumable). The other settings decide whether the request gets that far, so
/// they belong on the outer layer, and an inner one that has them answers 500.
#[derive(Clone)]
#[must_use]
pub struct IdempotencyLayer {
    pub(super) ledger: Ledger,
    pub(super) scope: Arc<Scope>,
    pub(super) fingerprint: Arc<Fingerprint>,
    pub(super) reconcile: Option<Arc<Reconcile>>,
    pub(super) is_required: bool,
    pub(super) is_resumable: bool,
}

impl IdempotencyLayer {
    /// `scope` gives the stable identity of a request's caller, whose keys are theirs alone. A
    /// keyed write for which it gives none is refused.
    pub fn new(
        ledger: Ledger,
        scope: impl Fn(&Parts) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        Self {
            is_resumable: ledger.is_resumable,
            ledger,
            scope: Arc::new(scope),
            fingerprint: Arc::default(),
            reconcile: None,
            is_required: false,
        }
    }

    /// Refuses a write that has no key.
    pub fn required(self) -> Self {
        Self { is_required: true, ..self }
    }

    /// Declares every handler inside it safe to run again, as [`Receipt::resumable`] does for one.
    pub fn resumable(self) -> Self {
        Self { is_resumable: true, ..self }
    }

    /// Has `find_out` say what became of an unknown key when its request is repeated.
    ///
    /// `Completed` records its response as the key's result. `NotStarted` runs the handler, so
    /// answer that only if the interrupted run can no longer take effect. After `Unknown` or an
    /// error the key stays unknown, and the next repeat asks again.
    pub fn reconcile<F, B>(
        self,
        find_out: impl Fn(Request<Body>, Receipt) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Reconciled<Response<B>>, BoxError>> + Send + 'static,
        B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
    {
        let reconcile = move |request, receipt| {
            let finding = find_out(request, receipt);
            async move {
                Ok(match finding.await? {
                    Reconciled::Completed(response) => {
                        Reconciled::Completed(response.map(Body::new))
                    }
                    Reconciled::NotStarted => Reconciled::NotStarted,
                    _ => Reconciled::Unknown,
                })
            }
            .boxed()
        };
        Self { reconcile: Some(Arc::new(reconcile)), ..self }
    }

    /// Makes a header part of the request that a key belongs to, so that the same key with another
    /// value of it gets 422.
    pub fn fingerprint_header(mut self, name: HeaderName) -> Self {
        Arc::make_mut(&mut self.fingerprint).headers.push(name);
        self
    }

    /// Compares what `identify` makes of a request's head and body, in place of its method, URI and
    /// body. Only a digest of that is stored.
    pub fn fingerprint(
        mut self,
        identify: impl Fn(&Parts, &[u8]) -> Vec<u8> + Send + Sync + 'static,
    ) -> Self {
        Arc::make_mut(&mut self.fingerprint).replacement = Some(Arc::new(identify));
        self
    }
}

impl<S> Layer<S> for IdempotencyLayer {
    type Service = Idempotency<S>;

    fn layer(&self, inner: S) -> Idempotency<S> {
        Idempotency { layer: self.clone(), inner }
    }
}

impl fmt::Debug for IdempotencyLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IdempotencyLayer")
            .field("is_required", &self.is_required)
            .field("is_resumable", &self.is_resumable)
            .finish_non_exhaustive()
    }
}
