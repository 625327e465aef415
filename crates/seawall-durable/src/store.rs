//! What the ledger's and the outbox's stores have in common.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use seawall::BoxError;
use serde::Serialize;
use sha2::{Digest, Sha256};
use tokio::time::{Instant, sleep, timeout};

/// The longest that one call to a store may take.
const PATIENCE: Duration = Duration::from_secs(10);

/// How long, and how often, a result is offered to a store that is down.
const INSISTENCE: (Duration, Duration) = (Duration::from_secs(60), Duration::from_millis(250));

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
    /// It failed, or did not answer. What was asked may have been done all the same.
    #[error("the store failed: {0}")]
    Failed(BoxError),
}

/// A time, in milliseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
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

/// A part of a list that is in order of id.
#[derive(Clone, Copy, Debug)]
pub struct Page<'a, State> {
    /// Only those in this state.
    pub state: Option<State>,
    /// Only those with this key.
    pub key: Option<&'a str>,
    /// Only those with a later id. The empty one starts from the beginning.
    pub after: &'a str,
    /// At most this many.
    pub limit: u32,
}

impl<State> Default for Page<'_, State> {
    fn default() -> Self {
        Self { state: None, key: None, after: "", limit: 1000 }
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

/// 160 bits of SHA-256 in hex. Each part's length is hashed too, so parts cannot run together.
pub(crate) fn digest(parts: &[&[u8]]) -> String {
    let add = |hash: Sha256, part: &&[u8]| {
        hash.chain_update((part.len() as u64).to_be_bytes()).chain_update(part)
    };
    hex::encode(&parts.iter().fold(Sha256::new(), add).finalize()[..20])
}

pub(crate) async fn bounded<T>(
    call: impl Future<Output = Result<T, StoreError>>,
) -> Result<T, StoreError> {
    timeout(PATIENCE, call).await.unwrap_or_else(|elapsed| Err(StoreError::Failed(elapsed.into())))
}

/// Repeats a call that is safe to repeat, so that a restart of the store loses nothing.
pub(crate) async fn insist<T, F>(call: impl Fn() -> F) -> Result<T, StoreError>
where
    F: Future<Output = Result<T, StoreError>>,
{
    let began = Instant::now();
    loop {
        match bounded(call()).await {
            Err(_) if began.elapsed() < INSISTENCE.0 => sleep(INSISTENCE.1).await,
            result => return result,
        }
    }
}
