//! The protocol of HTTP and gRPC servers.

use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderValue, Request, Response, StatusCode};
use seawall_core::{Effect, Health, Verdict};

use super::body::Role;
use super::classifier::Classifier;
use super::headers::{deadline, retry};
use super::saved::SavedRequest;
use super::{health_check, render, request, response};
use crate::http::grpc;
use crate::policy::Effective;
use crate::protocol::{BodyTerms, Markable, Protocol, Receive, Requested, Sealed, Source};
use crate::request::{Existence, Intent, Target, Upload};
use crate::state::Permits;
use crate::{Body, BoxError, Error, ErrorKind, Report, Settings};

/// tonic runs its own timer on `grpc-timeout` and reports it as CANCELLED. Ours is set a tick
/// earlier, so that the caller gets DEADLINE_EXCEEDED.
const HEAD_START: Duration = Duration::from_millis(2);

type Render = dyn Fn(&Error, Response<Body>) -> Response<Body> + Send + Sync;

/// The protocol of HTTP and gRPC servers. Its layers never fail: every error becomes a response.
///
/// | Error | HTTP | gRPC |
/// |---|---|---|
/// | Full bulkhead | 503 with `Retry-After` | `RESOURCE_EXHAUSTED` |
/// | Open circuit | 503 with `Retry-After` | `UNAVAILABLE` |
/// | Deadline | 504 | `DEADLINE_EXCEEDED` |
/// | Failed dependency | 502 | `UNAVAILABLE` |
#[derive(Clone, Default)]
#[must_use]
pub struct Inbound {
    classifier: Classifier,
    render: Option<Arc<Render>>,
    /// Applying the request twice may do harm.
    is_write: bool,
}

impl Inbound {
    /// The protocol with the built-in verdicts and responses.
    pub fn new() -> Self {
        Self::default()
    }

    /// Changes or replaces the HTTP response to an error, including one that a handler returned.
    /// gRPC callers always get a status.
    ///
    /// ```
    /// use seawall::http::Inbound;
    /// use seawall::{ErrorKind, Seawall};
    ///
    /// let layer = Seawall::default().server_with(Inbound::new().render(|error, mut response| {
    ///     if error.kind() == ErrorKind::BulkheadFull {
    ///         *response.status_mut() = http::StatusCode::TOO_MANY_REQUESTS;
    ///     }
    ///     response
    /// }));
    /// ```
    pub fn render(
        self,
        render: impl Fn(&Error, Response<Body>) -> Response<Body> + Send + Sync + 'static,
    ) -> Self {
        Self { render: Some(Arc::new(render)), ..self }
    }

    /// Classifies the handler's responses for a circuit or a fallback, given the built-in verdict
    /// to keep or replace.
    pub fn classify(
        mut self,
        verdict: impl Fn(StatusCode, &HeaderMap, Verdict) -> Verdict + Send + Sync + 'static,
    ) -> Self {
        self.classifier.user_rules().response.push(Arc::new(verdict));
        self
    }

    /// Renders a response that was made from an error in the caller's protocol, HTTP or gRPC.
    #[cold]
    fn translate(&self, mut response: Response<Body>) -> Response<Body> {
        // A proxied 429 describes only the last attempt. Passing it on would tell the caller that
        // it is safe to repeat a write that an earlier attempt may have applied.
        let status = response.status().as_u16();
        if self.is_write
            && matches!(status, 403 | 421 | 425 | 429)
            && super::verdict(response.status(), response.headers()).effect == Effect::NotApplied
            && Report::of(response.extensions()).effect == Effect::Unknown
        {
            response =
                render::problem(Error::of(ErrorKind::HttpStatus(status), Verdict::PERMANENT));
        }
        let Some(error) = render::error_behind(&response).cloned() else { return response };
        if self.classifier.grpc {
            response = grpc::refusal(&error);
        } else if let Some(render) = &self.render {
            response = render(&error, response);
        }
        render::remember(&mut response, error);
        response
    }

    /// Tells the caller that retries were spent further down, unless the handler said otherwise.
    #[cold]
    fn forbid_retry(&self, response: &mut Response<Body>) {
        if self.classifier.grpc && grpc::status_code(response.headers()).is_some() {
            grpc::forbid_retry(response.headers_mut());
        } else if (response.status().is_server_error() || response.status() == 429)
            && !response.headers().contains_key(&retry::SHOULD_RETRY)
        {
            let _ = response
                .headers_mut()
                .try_insert(&retry::SHOULD_RETRY, HeaderValue::from_static("false"));
        }
    }

    #[inline]
    fn respond(&self, mut response: Response<Body>, verdict: &Verdict) -> Response<Body> {
        if !verdict.is_final_answer() {
            response = self.translate(response);
            if verdict.spent {
                self.forbid_retry(&mut response);
            }
        }
        response
    }
}

impl<B: 'static> Protocol<Request<B>> for Inbound {
    type Response = Response<Body>;
    type Output = Response<Body>;
    type Error = Infallible;
    type Saved = SavedRequest;

    #[inline]
    fn inspect<'r>(&mut self, request: &'r Request<B>) -> (Target<'r>, Intent) {
        let (mut target, mut intent, is_grpc) = request::inspect(request);
        self.classifier.grpc = is_grpc;
        self.is_write = !request.method().is_idempotent();
        intent.inbound = true;
        let route = matched_path(request);
        intent.is_health_check =
            health_check::is_conventional(request.method(), request.uri().path(), route);
        target.key.operation = target.key.operation.or_else(|| route.map(Into::into));
        if target.existence == Existence::Assumed {
            target.existence = Existence::Doubted;
        }
        (target, intent)
    }

    #[inline]
    fn upload(&self, request: &mut Request<B>, _: bool) -> Option<Arc<Upload>> {
        if self.classifier.grpc {
            deadline::mark_as_inherited(request.headers_mut());
        }
        super::upload::track(request)
    }

    #[inline]
    fn requested_timeout(&self, request: &Request<B>, effective: &Effective) -> Requested {
        let mut requested = deadline::read_inbound(request.headers(), effective);
        if self.classifier.grpc {
            for timeout in requested.fixed.iter_mut().chain(&mut requested.renewable) {
                *timeout -= HEAD_START.min(*timeout / 2);
            }
        }
        requested
    }

    #[inline]
    fn verdict(&self, response: &Response<Body>, settings: &Settings) -> Verdict {
        match render::error_behind(response) {
            Some(error) => error.verdict(),
            None => self.classifier.response(response, &settings.retry),
        }
    }

    fn adopt_error(&self, error: BoxError, source: Source) -> Error {
        self.classifier.error(error).for_whole_service(source.is_next_layer)
    }

    fn failure_kind(&self, response: &Response<Body>) -> ErrorKind {
        render::error_behind(response).map_or_else(|| response::failure_kind(response), Error::kind)
    }

    fn shows_existence(&self, response: &Response<Body>) -> Option<bool> {
        grpc::method_exists(response).filter(|_| render::error_behind(response).is_none())
    }

    #[inline]
    fn watch(&self, response: &mut Response<Body>, permits: &mut Permits, terms: BodyTerms) {
        response::watch(response, permits, terms, &self.classifier, Role::Server);
    }

    #[inline]
    fn deliver(
        &self,
        mut response: Response<Body>,
        report: &Report,
        verdict: &Verdict,
    ) -> Response<Body> {
        if report.degraded.is_some() {
            response::annotate(&mut response, report);
        }
        self.respond(response, verdict)
    }

    fn deliver_error(&self, error: Error) -> Result<Response<Body>, Infallible> {
        let verdict = error.verdict().with_health(Health::Failure);
        Ok(self.respond(render::problem(error), &verdict))
    }
}

impl<B: 'static, ResBody> Receive<Request<B>, Response<ResBody>> for Inbound
where
    ResBody: http_body::Body<Error: Into<BoxError>> + Send + 'static,
{
    #[inline]
    fn receive(response: Response<ResBody>) -> Response<Body> {
        response.map(Body::new)
    }
}

impl Markable for Inbound {
    type Marked = Self;

    fn marked(self) -> Self {
        self
    }
}

impl Sealed for Inbound {
    fn default_settings() -> Settings {
        Settings::server()
    }
}

impl super::saved::Wire for Inbound {
    fn is_grpc(&self) -> bool {
        self.classifier.grpc
    }
}

impl fmt::Debug for Inbound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inbound").field("classifier", &self.classifier).finish_non_exhaustive()
    }
}

#[cfg(feature = "axum")]
fn matched_path<B>(request: &Request<B>) -> Option<&str> {
    request.extensions().get().map(axum::extract::MatchedPath::as_str)
}

#[cfg(not(feature = "axum"))]
fn matched_path<B>(_: &Request<B>) -> Option<&str> {
    None
}
