//! The options of a single request.

use std::borrow::Cow;
use std::fmt;
use std::time::Duration;

use seawall_core::settings::Priority;

use super::{Intent, Key, Overrides, Safety};

/// A request's operation, what is safe to do with it, and any overrides.
///
/// On an `http::Request` or a `tonic::Request` it travels as an extension. Calls nested in this
/// one do not inherit it.
///
/// ```
/// use std::time::Duration;
/// use seawall::{Body, Options};
///
/// let options = Options::new().operation("search").read_only().timeout(Duration::from_secs(2));
/// let request = http::Request::post("http://catalog/search").extension(options).body(Body::empty())?;
/// # Ok::<(), http::Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Options {
    operation: Option<Cow<'static, str>>,
    partition: Option<Cow<'static, str>>,
    pub(crate) idempotency_key: Option<String>,
    pub(crate) scope: Option<String>,
    pub(crate) intent: Intent,
}

/// What [`Options`] say of a request.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Declared<'a> {
    /// The name given to [`Options::operation`].
    pub operation: Option<&'a str>,
    /// The key given to [`Options::idempotency_key`].
    pub idempotency_key: Option<&'a str>,
    /// The caller given to [`Options::scope`].
    pub scope: Option<&'a str>,
    /// It was declared idempotent or read-only.
    pub is_idempotent: bool,
}

impl Options {
    /// Makes options that leave every setting as the policy has it.
    pub fn new() -> Self {
        Self::default()
    }

    /// Names the operation, which has its own circuit and may have its own settings.
    pub fn operation(mut self, name: impl Into<Cow<'static, str>>) -> Self {
        self.operation = Some(name.into());
        self
    }

    /// Gives a model, region or tenant a circuit of its own. It is never logged or used as a label.
    pub fn partition(mut self, name: impl Into<Cow<'static, str>>) -> Self {
        self.partition = Some(name.into());
        self
    }

    /// Declares that the request changes nothing.
    pub fn read_only(self) -> Self {
        self.declare(Safety::Read)
    }

    /// Declares that applying the request twice is the same as once.
    pub fn idempotent(self) -> Self {
        self.declare(Safety::Idempotent)
    }

    /// Sends `key` as `Idempotency-Key` on every attempt, and declares that the server honours it.
    pub fn idempotency_key(mut self, key: impl fmt::Display) -> Self {
        self.idempotency_key = Some(key.to_string());
        self.intent.has_key = true;
        self
    }

    /// Declares the response long-lived, as the `streaming` setting does.
    pub fn streaming(mut self) -> Self {
        self.intent.streaming = true;
        self
    }

    /// Replaces `deadline.total`. An inherited deadline still applies.
    pub fn timeout(mut self, total: Duration) -> Self {
        self.overrides().total = Some(total.into());
        self
    }

    /// Replaces `deadline.attempt`.
    pub fn attempt_timeout(mut self, attempt: Duration) -> Self {
        self.overrides().attempt = Some(attempt.into());
        self
    }

    /// Replaces `retry.attempts`. With 1, the request is never retried.
    pub fn attempts(mut self, attempts: u32) -> Self {
        self.overrides().attempts = Some(attempts);
        self
    }

    /// Replaces `bulkhead.priority`. No header can do so, only your own code.
    pub fn priority(mut self, priority: Priority) -> Self {
        self.overrides().priority = Some(priority);
        self
    }

    /// Says whose request this is, so that a stale copy of its response can be kept for them alone.
    pub fn scope(mut self, caller: impl fmt::Display) -> Self {
        self.scope = Some(caller.to_string());
        self
    }

    /// What these options say of the request, for code that stores it to be sent later.
    #[must_use]
    pub fn declared(&self) -> Declared<'_> {
        Declared {
            operation: self.operation.as_deref(),
            idempotency_key: self.idempotency_key.as_deref(),
            scope: self.scope.as_deref(),
            is_idempotent: self.intent.safety >= Safety::Idempotent,
        }
    }

    pub(crate) fn forget_key(&mut self) {
        self.idempotency_key = None;
        self.intent.has_key = false;
    }

    pub(crate) fn key(&self) -> Key<'_> {
        Key {
            origin: None,
            channel: 0,
            operation: self.operation.as_deref().map(Cow::Borrowed),
            partition: self.partition.as_deref().map(Cow::Borrowed),
        }
    }

    fn declare(mut self, safety: Safety) -> Self {
        self.intent.safety = self.intent.safety.max(safety);
        self
    }

    fn overrides(&mut self) -> &mut Overrides {
        self.intent.overrides.get_or_insert_default()
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("operation", &self.operation)
            .field("intent", &self.intent)
            .finish_non_exhaustive()
    }
}
