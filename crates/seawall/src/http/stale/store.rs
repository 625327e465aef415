//! The stale cache of one dependency.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use moka::sync::Cache;
use seawall_core::Time;

use super::freshness::Freshness;
use crate::Dependency;
use crate::fallback::bounded;

/// What a header costs a map beyond its text.
const HEADER_OVERHEAD: usize = 96;

/// Each URL has a generation, and its copies are kept under that. Forgetting the generation
/// forgets the copies of every caller and variant at once, and any that is still arriving.
pub(crate) struct Store {
    entries: Cache<Key, Entry>,
    next_generation: AtomicU64,
}

#[derive(PartialEq, Eq, Hash)]
enum Key {
    Url(String),
    Copy(CopyKey),
}

#[derive(Clone)]
enum Entry {
    Generation(u64),
    Copy(Arc<Copy>),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct CopyKey {
    pub(super) generation: u64,
    /// The scope, the partition and the `Host` header.
    pub(super) owner: [Option<Vec<u8>>; 3],
    /// It was declared public, and must not outlive that declaration.
    pub(super) is_public: bool,
    /// The request's negotiation headers, for a response that has `Vary`.
    pub(super) variant: Option<Vec<u8>>,
}

pub(super) struct Copy {
    pub(super) headers: HeaderMap,
    pub(super) body: Bytes,
    /// The request headers that `Vary` names, as they were.
    pub(super) varies: Vec<(HeaderName, Vec<HeaderValue>)>,
    pub(super) arrived: Time,
    pub(super) freshness: Freshness,
}

impl Store {
    pub(super) fn new(max_bytes: usize) -> Self {
        let size = |key: &Key, entry: &Entry| match (key, entry) {
            (Key::Copy(copy_key), Entry::Copy(copy)) => copy_key.size() + copy.size(),
            (Key::Url(url), _) => url.len(),
            _ => 0,
        };
        Self { entries: bounded(max_bytes, size), next_generation: AtomicU64::new(0) }
    }

    pub(super) fn generation(&self, uri: &Uri) -> Option<u64> {
        let fresh = || Entry::Generation(self.next_generation.fetch_add(1, Relaxed));
        let Entry::Generation(generation) = self.entries.get_with(key(uri), fresh) else {
            return None;
        };
        Some(generation)
    }

    pub(super) fn get(&self, copy_key: CopyKey) -> Option<Arc<Copy>> {
        let Entry::Copy(copy) = self.entries.get(&Key::Copy(copy_key))? else { return None };
        Some(copy)
    }

    pub(super) fn insert(&self, copy_key: CopyKey, copy: Copy) {
        self.entries.insert(Key::Copy(copy_key), Entry::Copy(Arc::new(copy)));
    }

    pub(super) fn remove(&self, copy_key: CopyKey) {
        self.entries.invalidate(&Key::Copy(copy_key));
    }

    pub(super) fn forget(&self, uri: &Uri) {
        self.entries.invalidate(&key(uri));
    }
}

fn key(uri: &Uri) -> Key {
    let origin = crate::request::Origin::of(uri).map(|origin| origin.to_string());
    let query = uri.query().map(|query| format!("?{query}"));
    Key::Url(origin.unwrap_or_default() + uri.path() + &query.unwrap_or_default())
}

impl CopyKey {
    fn size(&self) -> usize {
        size_of::<Self>()
            + self.owner.iter().chain([&self.variant]).flatten().map(Vec::len).sum::<usize>()
    }
}

impl Copy {
    fn size(&self) -> usize {
        let varied = self
            .varies
            .iter()
            .flat_map(|(name, values)| values.iter().map(move |value| (name, value)));
        let headers = self.headers.iter().chain(varied);
        let headers =
            headers.map(|(name, value)| HEADER_OVERHEAD + name.as_str().len() + value.len());
        size_of::<Self>() + self.body.len() + headers.sum::<usize>()
    }
}

impl Dependency {
    /// Forgets every stale copy of `uri`, whoever it was kept for.
    pub fn invalidate_stale(&self, uri: &Uri) {
        self.common()
            .stale
            .get()
            .and_then(|store| store.downcast_ref::<Store>())
            .inspect(|store| store.forget(uri));
    }

    /// Forgets all its stale copies.
    pub fn invalidate_all_stale(&self) {
        self.common()
            .stale
            .get()
            .and_then(|store| store.downcast_ref::<Store>())
            .inspect(|store| store.entries.invalidate_all());
    }

    /// The memory that its stale copies take, as `fallback.stale_bytes` counts it.
    #[must_use]
    pub fn stale_bytes(&self) -> u64 {
        self.common().stale.get().and_then(|store| store.downcast_ref::<Store>()).map_or(
            0,
            |store| {
                store.entries.run_pending_tasks();
                store.entries.weighted_size()
            },
        )
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").finish_non_exhaustive()
    }
}
