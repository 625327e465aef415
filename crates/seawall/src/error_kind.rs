//! The kinds of failure.

use std::fmt;

/// What went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The inner service returned an error, which is the [cause](crate::Error::cause).
    Failed,
    /// The dependency answered with this HTTP status. Such a response is returned as it is, so
    /// only fallbacks, events and [`Error::for_status`](crate::Error::for_status) give this kind.
    HttpStatus(u16),
    /// The dependency answered with this gRPC status code. That too is returned as a response.
    GrpcStatus(u8),
    /// The service returned a value that your classifier called a failure.
    BadResponse,
    /// A validator found the answer [partial](crate::Validity::Partial).
    Partial,
    /// A validator found the answer [stale](crate::Validity::Stale).
    Stale,
    /// A validator found the answer [invalid](crate::Validity::Invalid).
    Invalid,
    /// The answer is longer than `buffer_response`, so its validator cannot see it whole.
    TooLarge,
    /// Nobody can tell whether the write was applied. Either the authority that was asked does not
    /// know, or a retry was refused in a way that an earlier attempt would explain.
    OutcomeUnknown,
    /// Time ran out.
    Timeout(TimeLimit),
    /// The circuit breaker is open, so the request was not sent.
    CircuitOpen,
    /// The bulkhead (the concurrency limit) had no slot for the request in time, so it was not
    /// sent.
    BulkheadFull,
    /// The rate limit (`pace`) would have held the request past its deadline, so it was not sent.
    RateLimited,
    /// A setting or an option cannot be used. The [cause](crate::Error::cause) is a
    /// [`SettingsError`](crate::SettingsError).
    Misconfigured,
}

impl ErrorKind {
    /// Whether a layer turned the request away unsent.
    #[must_use]
    pub const fn is_refusal(self) -> bool {
        matches!(self, Self::CircuitOpen | Self::BulkheadFull | Self::RateLimited)
    }

    /// What to do about it, where the kind alone tells.
    pub(crate) const fn advice(self) -> Option<&'static str> {
        Some(match self {
            Self::TooLarge => "raise `buffer_response`",
            Self::OutcomeUnknown => "ask the dependency before sending it again",
            Self::RateLimited => "make fewer calls, or raise `pace.rate` or `bulkhead.queue`",
            Self::CircuitOpen => "try again once the dependency has recovered or been reset",
            Self::BulkheadFull => "make fewer calls, or raise `bulkhead.limit` or `bulkhead.queue`",
            Self::Timeout(TimeLimit::Inherited) => "only the caller can allow more time",
            Self::Timeout(TimeLimit::Connect) => "check the address, or raise that limit",
            Self::Timeout(_) => "raise it if the dependency is healthy but slow",
            _ => return None,
        })
    }

    /// The name used in events, labels and headers.
    #[must_use]
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::HttpStatus(_) => "http-status",
            Self::GrpcStatus(_) => "grpc-status",
            Self::BadResponse => "bad-response",
            Self::Partial => "partial",
            Self::Stale => "stale",
            Self::Invalid => "invalid",
            Self::TooLarge => "too-large",
            Self::OutcomeUnknown => "outcome-unknown",
            Self::RateLimited => "rate-limited",
            Self::Timeout(_) => "timeout",
            Self::CircuitOpen => "circuit-open",
            Self::BulkheadFull => "bulkhead-full",
            Self::Misconfigured => "misconfigured",
        }
    }
}

impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed => f.write_str("the call failed"),
            Self::HttpStatus(status) => write!(f, "the answer was HTTP status {status}"),
            Self::GrpcStatus(code) => write!(f, "the answer was gRPC status {code}"),
            Self::BadResponse => f.write_str("the answer was classified as a failure"),
            Self::Partial => f.write_str("the answer was partial"),
            Self::Stale => f.write_str("the answer was stale"),
            Self::Invalid => f.write_str("the answer was invalid"),
            Self::TooLarge => f.write_str("the answer is too long to validate"),
            Self::OutcomeUnknown => f.write_str("whether the write was applied is still unknown"),
            Self::RateLimited => f.write_str("the rate limit has no turn for the call in time"),
            Self::Timeout(limit) => write!(f, "{limit} ran out"),
            Self::CircuitOpen => f.write_str("the circuit is open"),
            Self::BulkheadFull => f.write_str("the bulkhead is full"),
            Self::Misconfigured => f.write_str("a setting cannot be used"),
        }
    }
}

/// The limit that ran out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
// It fills a machine word, because every call copies it beside a time just after writing it, and a
// narrower write would stall that copy.
#[repr(u64)]
pub enum TimeLimit {
    /// `deadline.total`, or the request's own timeout.
    Total,
    /// `deadline.attempt`.
    Attempt,
    /// `deadline.connect`.
    Connect,
    /// `deadline.idle`.
    Idle,
    /// `fallback.total`, less any time reserved for later rungs.
    Fallback,
    /// A deadline that came from a caller: in a header, or from the call that this one is part of.
    Inherited,
}

impl TimeLimit {
    /// The setting's name, or `inherited`.
    #[must_use]
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Total => "deadline.total",
            Self::Attempt => "deadline.attempt",
            Self::Connect => "deadline.connect",
            Self::Idle => "deadline.idle",
            Self::Fallback => "fallback.total",
            Self::Inherited => "inherited",
        }
    }
}

impl fmt::Display for TimeLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Inherited => f.write_str("the caller's deadline"),
            setting => write!(f, "`{}`", setting.as_str()),
        }
    }
}
