//! The protocol of HTTP and gRPC clients.

use std::error::Error as StdError;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::{HeaderMap, Request, Response, StatusCode};
use seawall_core::{Nanos, Turnover, Verdict};
use tracing::Span;

use super::body::Role;
use super::classifier::Classifier;
use super::headers::{deadline, idempotency};
use super::saved::SavedRequest;
use super::{request, response, validation};
use crate::http::grpc;
use crate::policy::Effective;
use crate::protocol::{
    AttemptInfo, BodyTerms, Markable, Protocol, Receive, Requested, Sealed, Source,
};
use crate::request::{Intent, Origin, Safety, Target, Upload};
use crate::state::Permits;
use crate::{Body, BoxError, Error, ErrorKind, Report, Settings, SettingsError, Validity};

/// The protocol of HTTP and gRPC clients.
///
/// To change how outcomes are classified, make one and give it to the stack, or a clone of it to
/// every layer. Each classifier that is added is given the verdict of the one before it.
///
/// ```
/// use seawall::http::Http;
/// use seawall::{Seawall, Verdict};
///
/// let shop = Http::new().classify(|status, headers, usual| {
///     let is_quota = status == 400 && headers.contains_key("x-quota-exceeded");
///     if is_quota { Verdict::THROTTLED } else { usual }
/// });
/// let layer = Seawall::default().dependency("shop").stack(shop);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Http {
    classifier: Classifier,
    /// Tells this service's circuits from those of the dependency's other gRPC channels.
    channel: u32,
}

impl Http {
    /// The protocol with the built-in verdicts.
    pub fn new() -> Self {
        Self::default()
    }

    /// Classifies responses, given the built-in verdict to keep or replace. gRPC trailers come
    /// here too, with the status 200. A transient verdict with no hint gets the server's.
    pub fn classify(
        mut self,
        verdict: impl Fn(StatusCode, &HeaderMap, Verdict) -> Verdict + Send + Sync + 'static,
    ) -> Self {
        self.classifier.user_rules().response.push(Arc::new(verdict));
        self
    }

    /// Classifies responses whose status is 400 or above by their body too, after
    /// [`classify`](Self::classify). It is given up to 64 KiB, and the caller still gets it all.
    ///
    /// ```
    /// use seawall::{Verdict, http::Http};
    ///
    /// // This 429 means that the account has no credit, which waiting does not cure.
    /// let openai = Http::new().classify_body(|status, _headers, body, usual| {
    ///     let is_broke = status == 429 && String::from_utf8_lossy(body).contains("insufficient_quota");
    ///     if is_broke { Verdict::REFUSED } else { usual }
    /// });
    /// ```
    pub fn classify_body(
        mut self,
        verdict: impl Fn(StatusCode, &HeaderMap, &[u8], Verdict) -> Verdict + Send + Sync + 'static,
    ) -> Self {
        self.classifier.user_rules().body.push(Arc::new(verdict));
        self
    }

    /// Checks the headers and the whole body of each 2xx response that is not a stream. One that
    /// is not healthy becomes an error, and so does one longer than `buffer_response` (1 MiB if
    /// that is not set).
    pub fn validate(
        mut self,
        validity: impl Fn(&HeaderMap, &[u8]) -> Validity + Send + Sync + 'static,
    ) -> Self {
        self.classifier.user_rules().validator = Some(Arc::new(validity));
        self
    }

    /// Classifies the inner service's errors, given the built-in verdict to keep or replace.
    pub fn classify_error(
        mut self,
        verdict: impl Fn(&(dyn StdError + 'static), Verdict) -> Verdict + Send + Sync + 'static,
    ) -> Self {
        self.classifier.user_rules().error.push(Arc::new(verdict));
        self
    }
}

impl<B: 'static> Protocol<Request<B>> for Http {
    type Response = Response<Body>;
    type Output = Response<Body>;
    type Error = Error;
    type Saved = SavedRequest;

    #[inline(always)]
    fn inspect<'r>(&mut self, request: &'r Request<B>) -> (Target<'r>, Intent) {
        #[cfg_attr(not(feature = "tonic"), expect(unused_mut))]
        let (mut target, mut intent, is_grpc) = request::inspect(request);
        self.classifier.grpc = is_grpc;
        target.key.origin = Origin::of(request.uri());
        // tonic adds the address beneath the layers, so only the service tells channels apart.
        if is_grpc && target.key.origin.is_none() {
            target.key.channel = self.channel;
        }
        #[cfg(feature = "tonic")]
        if is_grpc && let Some(timeout) = deadline::own_timeout(request) {
            intent.overrides.get_or_insert_default().total.get_or_insert(timeout.into());
        }
        (target, intent)
    }

    #[inline]
    fn upload(&self, request: &mut Request<B>, is_needed: bool) -> Option<Arc<Upload>> {
        let outer = request.extensions().get().cloned();
        outer.or_else(|| is_needed.then(|| super::upload::track(request))?)
    }

    fn attach_key(&self, request: &mut Request<B>) -> Result<Option<Arc<str>>, SettingsError> {
        idempotency::attach(request).map(Some)
    }

    #[inline]
    fn requested_timeout(&self, request: &Request<B>, effective: &Effective) -> Requested {
        #[cfg(feature = "tonic")]
        if self.classifier.grpc && deadline::own_timeout(request).is_some() {
            return Requested::default();
        }
        deadline::read_outbound(request.headers(), effective)
    }

    #[inline]
    fn write_attempt(&self, request: &mut Request<B>, attempt: AttemptInfo<'_>) -> bool {
        if self.classifier.grpc {
            grpc::write_previous_attempts(request.headers_mut(), attempt.previous_attempts);
        }
        deadline::write(request, attempt, self.classifier.grpc)
    }

    fn describe(&self, request: &Request<B>, span: &Span) {
        span.record("http.request.method", request.method().as_str());
    }

    #[inline]
    fn validation_limit(
        &self,
        response: &Response<Body>,
        settings: &Settings,
        intent: &Intent,
    ) -> Option<(usize, Nanos)> {
        validation::limit(&self.classifier, response, settings, intent)
    }

    fn poll_validate(
        &self,
        response: &mut Response<Body>,
        limit: usize,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Error>> {
        validation::poll(&self.classifier, response, limit, cx)
    }

    #[inline]
    fn verdict(&self, response: &Response<Body>, settings: &Settings) -> Verdict {
        self.classifier.response(response, &settings.retry)
    }

    fn bytes_read(&self, response: &Response<Body>) -> usize {
        response.body().buffered_len()
    }

    fn reconsider(
        &self,
        response: &Response<Body>,
        saved: &SavedRequest,
        safety: Safety,
    ) -> Option<Result<Verdict, Error>> {
        super::conflict::reconsider(response, saved.method(), safety)
    }

    fn fingerprint(&self, saved: &SavedRequest) -> Option<u64> {
        Some(saved.fingerprint())
    }

    fn prove(&self, saved: &SavedRequest, error: &Error, verdict: &mut Verdict) {
        saved.prove(error, verdict);
    }

    fn adopt_error(&self, error: BoxError, source: Source) -> Error {
        // A middleware that follows redirects may have met the GOAWAY on a later hop, after the first
        // had read the body. gRPC has no redirects, and our own transports account for theirs.
        let hypers = typeid::ConstTypeId::of::<hyper_util::client::legacy::ResponseFuture>();
        let is_one_hop =
            self.classifier.grpc || source.future == Some(hypers) || error.is::<Error>();
        let mut error = self.classifier.error(error);
        if !is_one_hop && error.0.verdict.turnover == Some(Turnover::GoAway) {
            error.0.verdict.turnover = Some(Turnover::Closed);
        }
        error
    }

    fn failure_kind(&self, response: &Response<Body>) -> ErrorKind {
        response::failure_kind(response)
    }

    fn shows_existence(&self, response: &Response<Body>) -> Option<bool> {
        grpc::method_exists(response)
    }

    #[inline]
    fn report<'r>(&self, response: &'r Response<Body>) -> Option<&'r Report> {
        response.extensions().get()
    }

    #[inline]
    fn watch(&self, response: &mut Response<Body>, permits: &mut Permits, terms: BodyTerms) {
        response::watch(response, permits, terms, &self.classifier, Role::Client);
    }

    #[inline(always)]
    fn deliver(
        &self,
        mut response: Response<Body>,
        report: &Report,
        verdict: &Verdict,
    ) -> Response<Body> {
        if response.status().as_u16() >= 400 {
            response.extensions_mut().insert(response::Classified(*verdict));
        }
        response::annotate(&mut response, report);
        response
    }

    fn deliver_error(&self, error: Error) -> Result<Response<Body>, Error> {
        Err(if self.classifier.grpc { grpc::with_status(error) } else { error })
    }
}

impl<B: 'static, ResBody> Receive<Request<B>, Response<ResBody>> for Http
where
    ResBody: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    #[inline]
    fn receive(response: Response<ResBody>) -> Response<Body> {
        response.map(Body::new)
    }
}

impl Markable for Http {
    type Marked = Self;

    fn marked(self) -> Self {
        self
    }
}

impl Sealed for Http {
    fn number_channel(&mut self, number: impl FnOnce() -> u32) {
        self.channel = number();
    }
}

impl super::saved::Wire for Http {
    fn is_grpc(&self) -> bool {
        self.classifier.grpc
    }
}
