//! What the ledger's and the outbox's stores have in common.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use seawall::BoxError;
use serde::Serialize;
use tokio::time::{sleep, timeout};

/// The longest that one call to a store may take, unless it lists or counts for an operator.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

/// The first and the longest wait before a failed call to a store is made again.
const FIRST_RETRY_WAIT: Duration = Duration::from_millis(50);
const MAX_RETRY_WAIT: Duration = Duration::from_secs(1);

/// Why a store could not do what was asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// The URL names no store that this build has.
    #[error("the store must be `sqlite://FILE` or `postgres://..`, with that feature turned on")]
    UnknownKind,
    /// A later version of Seawall has written to it. It has been left as it was.
    #[error(
        "the store has format version {found}, and this Seawall knows up to {known}; upgrade it"
    )]
    TooNew {
        /// The store's version.
        found: i64,
        /// The latest that this build knows.
        known: i64,
    },
    /// Its tables are missing or out of date, and could not or were not to be changed.
    #[error(
        "{}; check the URL, or run `seawall store migrate` as a role that may change tables",
        describe_format(*found)
    )]
    NotMigrated {
        /// The store's version, which is 0 if it has no tables.
        found: i64,
    },
    /// It could not be reached, so what was asked has not been done.
    #[error("the store cannot be reached: {0}")]
    Unreachable(BoxError),
    /// This program has closed it, so it will not come back.
    #[error("the store has been closed")]
    Closed,
    /// It failed, or did not answer. What was asked may have been done all the same.
    #[error("the store failed: {0}")]
    Failed(BoxError),
}

fn describe_format(version: i64) -> String {
    match version {
        0 => "the database has no Seawall tables".to_owned(),
        _ => format!("the store has the older format version {version}"),
    }
}

impl StoreError {
    /// Whether the store may have done what was asked, in spite of this error.
    pub(crate) fn may_have_happened(&self) -> bool {
        matches!(self, Self::Failed(_))
    }

    /// Makes a copy of this error for each of the callers whose work it ended.
    pub(crate) fn copies(self) -> impl Fn() -> Self {
        let (wrap, cause): (fn(BoxError) -> Self, BoxError) = match self {
            Self::Closed => (|_| Self::Closed, self.into()),
            Self::Unreachable(cause) => (Self::Unreachable, cause),
            Self::Failed(cause) => (Self::Failed, cause),
            other => (Self::Failed, other.into()),
        };
        let cause: Arc<dyn std::error::Error + Send + Sync> = cause.into();
        move || wrap(Box::new(cause.clone()))
    }
}

/// A time, in milliseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Millis(pub i64);

impl Millis {
    /// The time by this machine's clock.
    #[must_use]
    pub fn now() -> Self {
        Self(0).after(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())
    }

    /// So much later.
    #[must_use]
    pub fn after(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)))
    }
}

/// A part of a list of keys or letters that is in order of id.
#[derive(Clone, Copy, Debug)]
pub struct Page<'a, State> {
    /// Only those in this state.
    pub state: Option<State>,
    /// Only those with this key.
    pub key: Option<&'a str>,
    /// Only those that also pass this.
    pub filter: Filter<'a>,
    /// Only those with a later id. The empty one starts from the beginning.
    pub after: &'a str,
    /// At most this many. A count ignores it.
    pub limit: u32,
}

impl<State> Default for Page<'_, State> {
    fn default() -> Self {
        Self { state: None, key: None, filter: Filter::default(), after: "", limit: 1000 }
    }
}

/// Further conditions on a [`Page`]. The default lets everything pass.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Filter<'a> {
    /// Only letters in this queue.
    pub queue: Option<&'a str>,
    /// Only keys whose label, or letters whose destination, contains this.
    pub target: Option<&'a str>,
    /// Only those whose cause contains this.
    pub cause: Option<&'a str>,
    /// Only those that were created at least this long ago.
    pub older_than: Option<Duration>,
    /// Only those that were created less than this long ago.
    pub newer_than: Option<Duration>,
}

/// How many keys or letters are in one state.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Count<State> {
    /// The queue of the letters. It is empty for keys.
    pub queue: String,
    /// The state.
    pub state: State,
    /// How many there are.
    pub count: u64,
    /// The age of the oldest. A letter's age starts again when it is requeued.
    pub oldest: Duration,
}

impl<State> Count<State> {
    /// A count, for a store to return.
    pub fn new(queue: String, state: State, count: u64, oldest: Duration) -> Self {
        Self { queue, state, count, oldest }
    }
}

/// Gives each variant the name that it is stored and shown under.
macro_rules! named_states {
    ($type:ident { $($variant:ident = $name:literal),* $(,)? }) => {
        impl $type {
            /// The name that it is stored and shown under.
            #[must_use]
            pub const fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $name),* }
            }
        }

        impl std::str::FromStr for $type {
            type Err = String;

            fn from_str(name: &str) -> Result<Self, String> {
                match name {
                    $($name => Ok(Self::$variant),)*
                    _ => Err(format!("a state is one of {}", [$($name),*].join(", "))),
                }
            }
        }

        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.as_str())
            }
        }
    };
}
pub(crate) use named_states;

/// Fails a call to a store that does not answer in time.
pub(crate) async fn with_timeout<T>(
    call: impl Future<Output = Result<T, StoreError>>,
) -> Result<T, StoreError> {
    let late = |_| Err(StoreError::Failed(format!("no answer in {CALL_TIMEOUT:?}").into()));
    timeout(CALL_TIMEOUT, call).await.unwrap_or_else(late)
}

/// Repeats a call that is safe to repeat until the store answers it, however long that takes.
/// It fails only if the store has been closed.
pub(crate) async fn until_answered<T, F>(call: impl Fn() -> F) -> Result<T, StoreError>
where
    F: Future<Output = Result<T, StoreError>>,
{
    let mut wait = FIRST_RETRY_WAIT;
    loop {
        match with_timeout(call()).await {
            Ok(answer) => return Ok(answer),
            Err(StoreError::Closed) => return Err(StoreError::Closed),
            Err(error) if wait == FIRST_RETRY_WAIT => {
                tracing::warn!(target: "seawall", %error, "an outcome will be recorded when the store returns");
            }
            Err(_) => {}
        }
        sleep(wait).await;
        wait = (wait * 2).min(MAX_RETRY_WAIT);
    }
}
