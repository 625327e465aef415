//! What a validator says of an answer that looked like a success.

use seawall_core::{Health, Verdict};

use crate::{Error, ErrorKind};

/// A validator's finding. Anything but `Healthy` is withheld from the caller and from the cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Validity {
    /// It is what was asked for.
    Healthy,
    /// Some of it is missing. It may get one more attempt.
    Partial,
    /// It is out of date. Asking again would get the same.
    Stale,
    /// It is malformed. It may get one more attempt, and counts against the circuit.
    Invalid,
}

impl Validity {
    pub(crate) fn into_result(self) -> Result<(), Error> {
        let (kind, verdict) = match self {
            Self::Healthy => return Ok(()),
            Self::Partial => (ErrorKind::Partial, Verdict::TRANSIENT.with_health(Health::Neutral)),
            Self::Stale => (ErrorKind::Stale, Verdict::PERMANENT.with_health(Health::Neutral)),
            Self::Invalid => (ErrorKind::Invalid, Verdict::TRANSIENT),
        };
        Err(Error::after_attempt(kind, verdict))
    }
}
