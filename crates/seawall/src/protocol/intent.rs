//! What may be done with a request.

use seawall_core::Nanos;
use seawall_core::settings::Priority;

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
    pub(crate) overrides: Option<Box<Overrides>>,
}

/// Settings that one request replaces.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Overrides {
    pub(crate) total: Option<Nanos>,
    pub(crate) attempt: Option<Nanos>,
    pub(crate) attempts: Option<u32>,
    pub(crate) priority: Option<Priority>,
}

impl Intent {
    #[inline]
    pub(crate) fn overridden<T>(&self, field: impl FnOnce(&Overrides) -> Option<T>) -> Option<T> {
        self.overrides.as_deref().and_then(field)
    }
}
