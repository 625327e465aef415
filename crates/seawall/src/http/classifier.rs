//! The built-in verdicts, and the user's changes to them.

use std::fmt;
use std::sync::Arc;

use http::{HeaderMap, StatusCode};
use seawall_core::Verdict;

use super::headers::retry;
use super::status;
use crate::protocol::transport;
use crate::{BoxError, Error, cause, grpc};

type OnResponse = dyn Fn(StatusCode, &HeaderMap, Verdict) -> Verdict + Send + Sync;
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
}

impl Classifier {
    pub(super) fn user_rules(&mut self) -> &mut UserRules {
        Arc::make_mut(self.user.get_or_insert_default())
    }

    /// The verdict on a response head, or on gRPC trailers.
    #[inline]
    pub(super) fn response(&self, status: StatusCode, headers: &HeaderMap) -> Verdict {
        let by_grpc = if self.grpc { grpc::verdict(headers) } else { None };
        let verdict = by_grpc.unwrap_or_else(|| status::verdict(status, headers));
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
