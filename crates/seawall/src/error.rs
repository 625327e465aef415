//! The one error type.

use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use seawall_core::retry::Stop;
use seawall_core::{Effect, Verdict};

use crate::request::{Names, Safety};
use crate::{BoxError, ErrorKind, SettingsError, TimeLimit, cause};

/// Why a call failed. It is the same type however many layers are stacked.
///
/// `Display` and `Debug` say what happened and what to do about it. They quote the cause only if
/// its text is known to hold no secret, as that of an operating system's error or of hyper's does.
/// Any other may hold a URL or a credential, so reach it through [`Error::cause`] or `source()`.
#[derive(Clone)]
pub struct Error(pub(crate) Box<Details>);

#[derive(Clone)]
pub(crate) struct Details {
    pub(crate) kind: ErrorKind,
    pub(crate) verdict: Verdict,
    pub(crate) names: Option<Arc<Names>>,
    pub(crate) attempts: u32,
    pub(crate) stop: Option<Stop>,
    pub(crate) safety: Safety,
    pub(crate) idempotency_key: Option<Arc<str>>,
    /// It arose in a response body, after the head had been returned.
    pub(crate) in_body: bool,
    /// The type of the Seawall service that returned it. If that is a layer's whole inner service,
    /// nothing else can have happened, so the effect is that of the layer's own request.
    pub(crate) returned_by: Option<typeid::ConstTypeId>,
    pub(crate) cause: Option<Arc<Cause>>,
    /// This comes first in the source chain, because tonic looks there for a `Status`.
    pub(crate) facade: Option<Arc<dyn StdError + Send + Sync>>,
    pub(crate) rungs: Vec<(Arc<str>, Error)>,
}

/// Shares a cause between clones of an error, while the last of them can still take it by value.
#[derive(Debug, thiserror::Error)]
#[error("the inner service failed")]
pub(crate) struct Cause(#[source] BoxError);

impl Error {
    /// An error that is already classified, for an inner service that knows better than the
    /// built-in rules.
    pub fn new(cause: impl Into<BoxError>, verdict: Verdict) -> Self {
        let mut error = Self::after_attempt(ErrorKind::Failed, verdict);
        error.0.cause = Some(Arc::new(Cause(cause.into())));
        error
    }

    /// The error for a connection that was not made within `deadline.connect`, for clients that
    /// enforce that themselves.
    pub fn connect_timeout(cause: impl Into<BoxError>) -> Self {
        let mut error = Self::new(cause, Verdict::UNSENT);
        error.0.kind = ErrorKind::Timeout(TimeLimit::Connect);
        error
    }

    /// The failure of a request that was sent once.
    pub(crate) fn after_attempt(kind: ErrorKind, verdict: Verdict) -> Self {
        let mut error = Self::of(kind, verdict);
        error.0.attempts = 1;
        error
    }

    pub(crate) fn of(kind: ErrorKind, verdict: Verdict) -> Self {
        Self(Box::new(Details {
            kind,
            verdict,
            names: None,
            attempts: 0,
            stop: None,
            safety: Safety::Write,
            idempotency_key: None,
            in_body: false,
            returned_by: None,
            cause: None,
            facade: None,
            rungs: Vec::new(),
        }))
    }

    /// Takes an `Error` as it is, and makes any other error the cause of one.
    pub(crate) fn adopt(error: BoxError, classify: impl FnOnce(&cause::Dyn) -> Verdict) -> Self {
        match error.downcast::<Self>() {
            Ok(error) => *error,
            Err(error) => {
                let verdict = classify(&*error);
                Self::new(error, verdict)
            }
        }
    }

    /// Makes the effect unknown, unless the error came straight from the next Seawall layer. Any
    /// other service may have done work of its own before the call that failed.
    pub(crate) fn for_whole_service(mut self, is_next_layer: bool) -> Self {
        if !is_next_layer {
            self.0.verdict.effect = Effect::Unknown;
            self.0.attempts = self.0.attempts.max(1);
        }
        self
    }

    /// Applies the user's verdict on the cause. That verdict is about one attempt, so the effect
    /// that an inner layer gathered from several is kept.
    pub(crate) fn reclassify(&mut self, mut verdict: Verdict) {
        verdict.spent |= self.0.verdict.spent;
        if self.0.attempts > 1 || !self.0.rungs.is_empty() {
            verdict.effect = verdict.effect.max(self.effect());
        }
        self.0.verdict = verdict;
    }

    /// What went wrong.
    #[must_use]
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether the request took effect, over all its attempts.
    #[must_use]
    pub fn effect(&self) -> Effect {
        self.0.verdict.effect
    }

    /// Whether the request only reads.
    #[must_use]
    pub fn is_read(&self) -> bool {
        self.0.safety == Safety::Read
    }

    /// Whether the dependency may be sent the request twice with no harm.
    #[must_use]
    pub fn is_repeatable(&self) -> bool {
        self.0.safety > Safety::Write
    }

    /// The `Idempotency-Key` that every attempt carried, exactly as it was sent.
    #[must_use]
    pub fn idempotency_key(&self) -> Option<&str> {
        self.0.idempotency_key.as_deref()
    }

    /// How the failure was classified.
    #[must_use]
    pub fn verdict(&self) -> Verdict {
        self.0.verdict
    }

    /// The dependency that was called, if it has a name.
    #[must_use]
    pub fn dependency(&self) -> Option<&str> {
        self.0.names.as_ref()?.dependency.as_deref()
    }

    /// The operation that was called, if it has a name.
    #[must_use]
    pub fn operation(&self) -> Option<&str> {
        self.0.names.as_ref()?.operation.as_deref()
    }

    /// How many times the request was handed to the inner service.
    #[must_use]
    pub fn attempts(&self) -> u32 {
        self.0.attempts
    }

    /// Whether the Seawall service that last returned it is an `S`. If so, its [effect](Self::effect)
    /// covers all that `S` did, and not just one call that `S` made. `None` if no service has.
    #[must_use]
    pub fn was_returned_by<S>(&self) -> Option<bool> {
        self.0.returned_by.map(|service| service == typeid::ConstTypeId::of::<S>())
    }

    /// Why it was not tried again, if a retry layer saw it.
    #[must_use]
    pub fn stop(&self) -> Option<Stop> {
        self.0.stop
    }

    /// How long the dependency, or an open circuit, asked callers to wait.
    #[must_use]
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.verdict.hint
    }

    /// The fallbacks ([rungs](crate::Rung)) that were tried and failed too, by name and in order.
    pub fn rungs(&self) -> impl ExactSizeIterator<Item = (&str, &Error)> {
        self.0.rungs.iter().map(|(name, error)| (&**name, error))
    }

    /// The first error of type `E` among the causes, however deeply it is wrapped.
    #[must_use]
    pub fn cause<E: StdError + 'static>(&self) -> Option<&E> {
        cause::find(self.inner_error()?)
    }

    /// The inner service's error, by value.
    ///
    /// # Errors
    /// Gives `self` back if there is none, if it is not an `E`, or if a clone still shares it.
    pub fn into_cause<E: StdError + 'static>(mut self) -> Result<E, Self> {
        if !self.inner_error().is_some_and(<dyn StdError>::is::<E>) {
            return Err(self);
        }
        self.0.facade = None;
        let Some(shared) = self.0.cause.take() else { return Err(self) };
        Arc::try_unwrap(shared)
            .and_then(|Cause(error)| error.downcast().map_err(|error| Arc::new(Cause(error))))
            .map(|error| *error)
            .map_err(|shared| {
                self.0.cause = Some(shared);
                self
            })
    }

    pub(crate) fn inner_error(&self) -> Option<&cause::Dyn> {
        Some(&*self.0.cause.as_ref()?.0)
    }
}

impl From<SettingsError> for Error {
    fn from(problem: SettingsError) -> Self {
        let mut error = Self::new(problem, Verdict::NEUTRAL.with_effect(Effect::NotApplied));
        error.0.kind = ErrorKind::Misconfigured;
        error.0.attempts = 0;
        error
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&cause::Dyn> {
        match &self.0.facade {
            Some(facade) => Some(&**facade),
            None => self.inner_error(),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { kind, names, attempts, stop, in_body, .. } = &*self.0;
        if let Some(names) = names.as_deref().filter(|names| !names.is_empty()) {
            write!(f, "{names}: ")?;
        }
        write!(f, "{kind}")?;
        if let Some(problem) = self.cause::<SettingsError>() {
            return write!(f, ": {problem}");
        }
        if let Some(cause) = self.inner_error().and_then(cause::safe_text) {
            write!(f, " ({cause})")?;
        }
        if *in_body {
            f.write_str(" in the response body")?;
            return match kind {
                ErrorKind::Timeout(TimeLimit::Idle) => {
                    f.write_str("; raise it to allow longer gaps")
                }
                ErrorKind::Timeout(_) => f.write_str("; raise it, or set `streaming` for a stream"),
                _ => Ok(()),
            };
        }
        kind.advice().map_or(Ok(()), |advice| write!(f, "; {advice}"))?;
        write!(f, " [attempts: {attempts}, effect: {}", self.effect().as_str())?;
        stop.map_or(Ok(()), |stop| write!(f, ", not retried: {stop}"))?;
        f.write_str("]")?;
        self.rungs().try_for_each(|(name, error)| write!(f, "; fallback {name:?}: {error}"))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Error").field(&format_args!("{self}")).finish()
    }
}
