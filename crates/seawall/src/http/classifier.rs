//! The built-in verdicts, and the user's changes to them.

use std::fmt;
use std::sync::Arc;

use http::{HeaderMap, Response, StatusCode};
use seawall_core::{Effect, Verdict};

use super::headers::retry;
use super::status;
use crate::protocol::transport;
use crate::{Body, BoxError, Error, Validity, cause, grpc};

type OnResponse = dyn Fn(StatusCode, &HeaderMap, Verdict) -> Verdict + Send + Sync;
type Validator = dyn Fn(&HeaderMap, &[u8]) -> Validity + Send + Sync;
type OnError = dyn Fn(&cause::Dyn, Verdict) -> Verdict + Send + Sync;

/// Classifies the responses to one request.
#[derive(Clone, Default)]
pub(super) struct Classifier {
    /// The request is gRPC.
    pub(super) grpc: bool,
    user: Option<Arc<UserRules>>,
}

#[derive(Clone, Default)]
pub(super) struct UserRules {
    pub(super) response: Option<Arc<OnResponse>>,
    pub(super) error: Option<Arc<OnError>>,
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

    /// The verdict on a response, whose gRPC status is known if it has been read whole.
    #[inline]
    pub(super) fn response_and_trailers(&self, response: &Response<Body>) -> Verdict {
        let trailers = if self.grpc { response.body().held_trailers() } else { None };
        self.response(response.status(), trailers.unwrap_or(response.headers()))
    }

    /// The verdict on a response head, or on gRPC trailers.
    #[inline]
    pub(super) fn response(&self, status: StatusCode, headers: &HeaderMap) -> Verdict {
        let by_grpc = if self.grpc { grpc::verdict(headers) } else { None };
        let mut verdict = by_grpc.unwrap_or_else(|| status::verdict(status, headers));
        // A ledger refuses a key whose outcome is in doubt with a status that looks like an answer.
        let may_be_refusal = by_grpc.is_some() || status.is_client_error();
        if may_be_refusal && super::stated_effect(headers) == Some(Effect::Unknown) {
            verdict.effect = Effect::Unknown;
        }
        match self.user.as_ref().and_then(|user| user.response.as_ref()) {
            Some(classify) => {
                let mut verdict = classify(status, headers, verdict);
                if verdict.transient && verdict.hint.is_none() {
                    verdict.hint = retry::hint(headers);
                }
                verdict
            }
            None => verdict,
        }
    }

    pub(super) fn error(&self, error: BoxError) -> Error {
        let mut error = Error::adopt(error, verdict_on_error);
        let classify = self.user.as_ref().and_then(|user| user.error.as_ref());
        if let Some((classify, cause)) = classify.zip(error.inner_error()) {
            error.reclassify(classify(cause, error.verdict()));
        }
        error
    }
}

pub(super) fn verdict_on_error(error: &cause::Dyn) -> Verdict {
    transport::classify(error).unwrap_or(Verdict::PERMANENT)
}

impl fmt::Debug for Classifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.user.is_some() { "custom" } else { "built-in" })
    }
}
