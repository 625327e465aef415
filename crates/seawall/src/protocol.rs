//! The traits through which the layers read requests and responses of any type.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::task::{Context, Poll};
use std::time::Duration;

use http::HeaderName;
use seawall_core::settings::RetrySettings;
use seawall_core::{Nanos, Time, Verdict};
use tracing::Span;

use crate::deadline::Due;
use crate::policy::Effective;
use crate::request::{Intent, Safety, Target, Upload};
use crate::state::{KeyRef, Permits};
use crate::{BoxError, Error, ErrorKind, Report, Settings, SettingsError};

/// How the layers read requests of type `Req` and their responses.
///
/// The protocols are [`Http`](crate::http::Http) for HTTP and gRPC clients,
/// [`Inbound`](crate::http::Inbound) for their servers, and [`Custom`](crate::Custom) for anything else. Each
/// call works on its own clone, in which a protocol may note what it saw in the request.
pub trait Protocol<Req>: Clone + Sealed {
    /// A response, as the layers handle it.
    type Response;
    /// What the caller gets on success.
    type Output;
    /// What the caller gets on failure.
    type Error;
    /// A request that was set aside to be sent again.
    #[doc(hidden)]
    type Saved;

    /// Finds the request's key, and whether the request is safe to repeat.
    #[doc(hidden)]
    fn inspect<'r>(&mut self, request: &'r Req) -> (Target<'r>, Intent);

    /// The progress of the request's body, if an outer layer is following it or `is_needed`.
    #[doc(hidden)]
    fn upload(&self, _request: &mut Req, _is_needed: bool) -> Option<Arc<Upload>> {
        None
    }

    /// Makes sure that the request carries an idempotency key. Returns `None` if this protocol
    /// cannot carry one.
    #[doc(hidden)]
    fn attach_key(&self, _request: &mut Req) -> Result<Option<Arc<str>>, SettingsError> {
        Ok(None)
    }

    /// The timeout that the request itself carries.
    #[doc(hidden)]
    fn requested_timeout(&self, _request: &Req, _effective: &Effective) -> Requested {
        Requested::default()
    }

    /// Writes the deadline and the attempt's number into the request. Returns `false` if the time
    /// left is too short for the header to express.
    #[doc(hidden)]
    fn write_attempt(&self, _request: &mut Req, _attempt: AttemptInfo<'_>) -> bool {
        true
    }

    /// Adds to the span of an attempt.
    #[doc(hidden)]
    fn describe(&self, _request: &Req, _span: &Span) {}

    /// How many bytes of the response must be read before it is classified, and for how long at
    /// most. Returns `None` if its head is enough.
    #[doc(hidden)]
    fn validation_limit(
        &self,
        _response: &Self::Response,
        _settings: &Settings,
        _intent: &Intent,
    ) -> Option<(usize, Nanos)> {
        None
    }

    /// Fails if the response breaks off, or a validator rejects it.
    #[doc(hidden)]
    fn poll_validate(
        &self,
        _response: &mut Self::Response,
        _limit: usize,
        _cx: &mut Context<'_>,
    ) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[doc(hidden)]
    fn verdict(&self, response: &Self::Response, settings: &Settings) -> Verdict;

    /// How much of a response that is being validated has arrived.
    #[doc(hidden)]
    fn bytes_read(&self, _response: &Self::Response) -> usize {
        0
    }

    /// Classifies a response again, given that an earlier attempt of the write may have been
    /// applied and may be the reason for it.
    #[doc(hidden)]
    fn reconsider(
        &self,
        _response: &Self::Response,
        _saved: &Self::Saved,
        _safety: Safety,
    ) -> Option<Result<Verdict, Error>> {
        None
    }

    /// A number that is the same for requests that ask for the same thing, if that can be told.
    #[doc(hidden)]
    fn fingerprint(&self, _saved: &Self::Saved) -> Option<u64> {
        None
    }

    /// Corrects the effect of a failed attempt, using whether a connection read its request body.
    #[doc(hidden)]
    fn prove(&self, _saved: &Self::Saved, _error: &Error, _verdict: &mut Verdict) {}

    #[doc(hidden)]
    fn adopt_error(&self, error: BoxError, source: Source) -> Error;

    /// Names the failure of a response.
    #[doc(hidden)]
    fn failure_kind(&self, response: &Self::Response) -> ErrorKind;

    /// Whether the operation that the request's path named exists, if the response shows that.
    #[doc(hidden)]
    fn shows_existence(&self, _response: &Self::Response) -> Option<bool> {
        None
    }

    /// The report that an inner layer left on the response.
    #[doc(hidden)]
    fn report<'r>(&self, _response: &'r Self::Response) -> Option<&'r Report> {
        None
    }

    /// Moves the permits and the deadline into the response body, so that they last until it ends.
    #[doc(hidden)]
    fn watch(&self, _response: &mut Self::Response, _permits: &mut Permits, _terms: BodyTerms) {}

    #[doc(hidden)]
    fn deliver(&self, response: Self::Response, report: &Report, verdict: &Verdict)
    -> Self::Output;

    #[doc(hidden)]
    fn deliver_error(&self, error: Error) -> Result<Self::Output, Self::Error>;
}

/// A [`Protocol`] that accepts `Res` from an inner service.
pub trait Receive<Req, Res>: Protocol<Req> {
    #[doc(hidden)]
    fn receive(response: Res) -> Self::Response;
}

/// A [`Protocol`] that can send a `Req` again, as retries and fallbacks need.
pub trait Replay<Req>: Protocol<Req> {
    /// Sets a copy aside, and starts `upload` if the body has progress worth following.
    #[doc(hidden)]
    fn save(
        &self,
        request: &mut Req,
        upload: &mut Option<Arc<Upload>>,
        terms: SaveTerms<'_>,
    ) -> Self::Saved;

    /// Whether a restored request would still have all of its body.
    #[doc(hidden)]
    fn is_whole(_saved: &Self::Saved) -> bool {
        true
    }

    /// Whether all of it is in memory, so that two attempts can be sent at once.
    #[doc(hidden)]
    fn is_complete(_saved: &Self::Saved) -> bool {
        true
    }

    /// Removes what another provider must not see.
    #[doc(hidden)]
    fn hand_over(_request: &mut Req, _terms: &Handover) {}

    /// The request's slot in the cache that `fallback.stale_for` turns on.
    #[doc(hidden)]
    fn cache_slot(
        _request: &mut Req,
        _state: &KeyRef,
    ) -> Option<Box<dyn CacheSlot<Self::Response>>> {
        None
    }

    /// Rebuilds the request. If part of its body was not recorded, reading that part gives an
    /// error.
    #[doc(hidden)]
    fn restore(saved: &mut Self::Saved) -> Option<Req>;

    /// Moves a failed response into memory, so that it can be kept without its connection.
    #[doc(hidden)]
    fn poll_drain(_response: &mut Self::Response, _cx: &mut Context<'_>) -> Poll<()> {
        Poll::Ready(())
    }

    /// Drops the part of the body that has not been drained, which frees its connection.
    #[doc(hidden)]
    fn stop_draining(_response: &mut Self::Response) {}
}

/// A [`Protocol`] with a form whose results can say that they are degraded.
pub trait Markable {
    /// The protocol whose results carry that mark.
    type Marked;

    #[doc(hidden)]
    fn marked(self) -> Self::Marked;
}

/// Keeps the set of protocols closed, so that the traits can grow.
pub trait Sealed {
    /// The settings that a layer starts from when it is made on its own.
    fn default_settings() -> Settings {
        Settings::default()
    }

    /// Notes which of a dependency's services this copy of the protocol belongs to.
    fn number_channel(&mut self, _number: impl FnOnce() -> u32) {}
}

/// What an attempt tells the dependency.
#[derive(Clone, Copy, Debug)]
pub struct AttemptInfo<'a> {
    /// The time left, unless there is no deadline or the response is a stream.
    pub(crate) remaining: Option<Duration>,
    /// Progress in a body would extend `remaining`.
    pub(crate) is_renewable: bool,
    /// The time left until the deadline that nothing renews, if there is one.
    pub(crate) fixed: Option<Duration>,
    /// The request body is a stream that has not ended.
    pub(crate) is_uploading: bool,
    /// The settings that say which header to write, if this is a deadline layer. Other layers only
    /// update a header that is already there.
    pub(crate) effective: Option<&'a Effective>,
    pub(crate) previous_attempts: u32,
}

/// The limits on a response body.
#[derive(Clone, Copy, Debug)]
pub struct BodyTerms {
    /// When a body that is not a stream must have ended. `None` if this layer sets no limits on it.
    pub(crate) due: Option<Due>,
    /// The longest silence in a body that is not a stream.
    pub(crate) silence: Option<Nanos>,
    pub(crate) streaming: bool,
    /// The time, if the call has just read the clock.
    pub(crate) now: Option<Time>,
}

/// The timeouts that a request carries in its headers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Requested {
    pub(crate) fixed: Option<Duration>,
    pub(crate) renewable: Option<Duration>,
    /// This one starts only when the request's body has ended.
    pub(crate) after_upload: Option<Duration>,
}

/// How a request is set aside.
#[derive(Clone, Copy, Debug)]
pub struct SaveTerms<'a> {
    pub(crate) retry: &'a RetrySettings,
    pub(crate) recorded: &'a Arc<AtomicUsize>,
    pub(crate) is_write: bool,
}

/// What another provider may be given of a request.
#[derive(Clone, Debug, Default)]
pub struct Handover {
    pub(crate) kept_headers: Vec<HeaderName>,
    /// It recognises the keys that were sent to the primary.
    pub(crate) shares_keys: bool,
}

/// One request's slot in a cache of stale copies.
pub trait CacheSlot<Res>: Send + Sync {
    /// Stores the dependency's own response, or removes the copy that it outdates.
    fn keep(self: Box<Self>, response: &mut Res);

    /// A copy and its age, if there is one that may stand in after `failure`.
    fn recall(&self, failure: ErrorKind) -> Option<(Res, Duration)>;
}

/// What is known of where an error came from, which decides how much it proves.
#[derive(Clone, Copy, Debug, Default)]
pub struct Source {
    /// The inner service is the Seawall service that returned it, so nothing else can have happened.
    pub(crate) is_next_layer: bool,
    /// The type of the inner service's future.
    pub(crate) future: Option<typeid::ConstTypeId>,
}
