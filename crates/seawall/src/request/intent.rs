//! Whether a request is safe to repeat, and the other facts that decide how it is handled.

use std::sync::Arc;

use seawall_core::Nanos;
use seawall_core::settings::{Priority, Settings};

/// How safe a request is to repeat, from least to most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Safety {
    #[default]
    Write,
    /// A write that this dependency, though perhaps no other, recognises by its key.
    Keyed,
    Idempotent,
    Read,
}

#[derive(Clone, Debug, Default)]
pub struct Intent {
    pub(crate) safety: Safety,
    /// What the HTTP method alone suggests, which the policy may overrule.
    pub(crate) implied: Safety,
    /// The caller gave an idempotency key.
    pub(crate) has_key: bool,
    pub(crate) streaming: bool,
    /// The request is being served, not sent.
    pub(crate) inbound: bool,
    /// It asks whether the server is healthy, and must never be shed.
    pub(crate) is_health_check: bool,
    /// A fixed value may stand in for the response even if this is no read.
    pub(crate) accepts_any_value: bool,
    /// It is the second copy of a read, which is worth sending only if it need not wait.
    pub(crate) is_hedge: bool,
    pub(crate) overrides: Option<Box<Overrides>>,
}

/// The settings that one request replaces, and its idempotency key. Few requests have any, so they
/// are kept apart.
#[derive(Clone, Default)]
pub(crate) struct Overrides {
    pub(crate) total: Option<Nanos>,
    pub(crate) attempt: Option<Nanos>,
    pub(crate) attempts: Option<u32>,
    pub(crate) priority: Option<Priority>,
    pub(crate) sent_key: Option<Arc<str>>,
}

impl std::fmt::Debug for Overrides {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // The key is left out, because it may be a secret.
        f.debug_struct("Overrides")
            .field("total", &self.total)
            .field("attempt", &self.attempt)
            .field("attempts", &self.attempts)
            .field("priority", &self.priority)
            .finish_non_exhaustive()
    }
}

impl Intent {
    /// Adds what the policy declares about the request's operation.
    #[inline]
    pub(crate) fn apply(&mut self, settings: &Settings) {
        self.streaming |= settings.streaming;
        self.is_health_check = settings.health_check.unwrap_or(self.is_health_check);
        self.safety = self.safety.max(match (settings.read_only, settings.idempotent) {
            (true, _) => Safety::Read,
            (false, false) if settings.explicit.idempotent => Safety::Write,
            (false, idempotent) => {
                let most =
                    if settings.explicit.read_only { Safety::Idempotent } else { Safety::Read };
                let least = if idempotent { Safety::Idempotent } else { Safety::Write };
                self.implied.clamp(least, most)
            }
        });
    }

    #[inline]
    pub(crate) fn overridden<T>(&self, field: impl FnOnce(&Overrides) -> Option<T>) -> Option<T> {
        self.overrides.as_deref().and_then(field)
    }
}
