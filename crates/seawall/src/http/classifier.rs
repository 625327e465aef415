//! The built-in verdicts, and the user's changes to them.

use std::fmt;
use std::sync::Arc;

use http::{HeaderMap, Response, StatusCode};
use seawall_core::settings::RetrySettings;
use seawall_core::{Effect, Verdict};

use super::{status, verdict_on_error};
use crate::http::grpc;
use crate::{Body, BoxError, Error, Validity, cause};

type OnResponse = dyn Fn(StatusCode, &HeaderMap, Verdict) -> Verdict + Send + Sync;
type OnBody = dyn Fn(StatusCode, &HeaderMap, &[u8], Verdict) -> Verdict + Send + Sync;
type Validator = dyn Fn(&HeaderMap, &[u8]) -> Validity + Send + Sync;
type OnError = dyn Fn(&cause::Dyn, Verdict) -> Verdict + Send + Sync;

/// The most of an error response's body that a user's classifier is given.
pub(super) const MAX_ERROR_BODY: usize = 64 * 1024;

/// Classifies the responses to one request.
#[derive(Clone, Default)]
pub(super) struct Classifier {
    /// The request is gRPC.
    pub(super) grpc: bool,
    user: Option<Arc<UserRules>>,
}

#[derive(Clone, Default)]
pub(super) struct UserRules {
    pub(super) response: Vec<Arc<OnResponse>>,
    pub(super) body: Vec<Arc<OnBody>>,
    pub(super) error: Vec<Arc<OnError>>,
    pub(super) validator: Option<Arc<Validator>>,
}

impl Classifier {
    pub(super) fn user_rules(&mut self) -> &mut UserRules {
        Arc::make_mut(self.user.get_or_insert_default())
    }

    #[inline]
    pub(super) fn validator(&self) -> Option<&Validator> {
        self.user.as_ref()?.validator.as_deref()
    }

    /// Whether the user's classifier wants to see the body of a response with this status.
    #[inline]
    pub(super) fn reads_body(&self, status: StatusCode) -> bool {
        status.as_u16() >= 400 && self.user.as_ref().is_some_and(|user| !user.body.is_empty())
    }

    /// The verdict on a response, whose gRPC status is known if it has been read whole.
    #[inline]
    pub(super) fn response(&self, response: &Response<Body>, retry: &RetrySettings) -> Verdict {
        let trailers = if self.grpc { response.body().held_trailers() } else { None };
        let (status, headers) = (response.status(), trailers.unwrap_or(response.headers()));
        let mut verdict = self.built_in(status, headers);
        if status.as_u16() >= 400 {
            status::adjust(&mut verdict, status, headers, retry);
        }
        self.ask_user(verdict, status, headers, response.body().read_ahead())
    }

    /// The verdict on the trailers of a gRPC response.
    pub(super) fn trailers(&self, trailers: &HeaderMap) -> Verdict {
        self.ask_user(self.built_in(StatusCode::OK, trailers), StatusCode::OK, trailers, &[])
    }

    #[inline]
    fn built_in(&self, status: StatusCode, headers: &HeaderMap) -> Verdict {
        let by_grpc = if self.grpc { grpc::verdict(headers) } else { None };
        let mut verdict = by_grpc.unwrap_or_else(|| status::verdict(status, headers));
        let is_refusal = status.as_u16() >= 400 || by_grpc.is_some();
        // A server that states that the effect is unknown is believed, even if its status would
        // suggest that nothing was applied.
        if is_refusal && super::stated_effect(headers) == Some(Effect::Unknown) {
            verdict.effect = Effect::Unknown;
        }
        verdict
    }

    #[inline]
    fn ask_user(
        &self,
        mut verdict: Verdict,
        status: StatusCode,
        headers: &HeaderMap,
        body: &[u8],
    ) -> Verdict {
        let Some(user) = &self.user else { return verdict };
        for classify in &user.response {
            verdict = classify(status, headers, verdict);
        }
        for classify in user.body.iter().filter(|_| status.as_u16() >= 400) {
            verdict = classify(status, headers, &body[..body.len().min(MAX_ERROR_BODY)], verdict);
        }
        if verdict.transient && verdict.hint.is_none() {
            verdict.hint = status::hint_for(&verdict, headers);
        }
        verdict
    }

    pub(super) fn error(&self, error: BoxError) -> Error {
        let mut error = Error::adopt(error, verdict_on_error);
        for classify in self.user.iter().flat_map(|user| &user.error) {
            if let Some(cause) = error.inner_error() {
                error.reclassify(classify(cause, error.verdict()));
            }
        }
        error
    }
}

impl fmt::Debug for Classifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.user.is_some() { "custom" } else { "built-in" })
    }
}
