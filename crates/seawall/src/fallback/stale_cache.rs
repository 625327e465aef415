//! Stale copies of the user's own values.

use std::fmt;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use seawall_core::Time;

use super::Rung;
use super::rung::Source;
use crate::protocol::{CacheSlot, Protocol};
use crate::{ErrorKind, clock};

/// What each entry costs the cache beyond its key and value.
const OVERHEAD: usize = 256;

/// A cache that holds at most `max_bytes`, and forgets the least recently used first.
pub(crate) fn bounded<K, V>(
    max_bytes: usize,
    size: impl Fn(&K, &V) -> usize + Send + Sync + 'static,
) -> Cache<K, V>
where
    K: Eq + Hash + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    let weigh = move |key: &K, value: &V| {
        u32::try_from(size(key, value).saturating_add(OVERHEAD)).unwrap_or(u32::MAX)
    };
    let builder = Cache::builder().max_capacity(max_bytes as u64).weigher(weigh);
    builder.eviction_policy(EvictionPolicy::lru()).build()
}

/// The last good value under each of your keys, for [`Rung::cached`]. Clones share the values.
///
/// ```
/// use std::time::Duration;
/// use seawall::{Custom, Ladder, Reported, Rung, StaleCache};
///
/// let names = StaleCache::new(Duration::from_secs(300), 16 << 20, |_id: &u64, name: &String| name.len());
/// let ladder: Ladder<Custom<u64, String, Reported<String>>, u64> =
///     Rung::cached("last-known", &names, |id: &u64| *id).into();
/// ```
pub struct StaleCache<K, V> {
    values: Cache<K, Arc<(V, Time)>>,
    stale_for: Duration,
}

impl<K, V> StaleCache<K, V>
where
    K: Eq + Hash + Send + Sync + 'static,
    V: Send + Sync + 'static,
{
    /// Serves each value for `stale_for` after it arrived, and holds `max_bytes` as `size` counts
    /// them.
    pub fn new(
        stale_for: Duration,
        max_bytes: usize,
        size: impl Fn(&K, &V) -> usize + Send + Sync + 'static,
    ) -> Self {
        let values = bounded(max_bytes, move |key, kept: &Arc<(V, Time)>| size(key, &kept.0));
        Self { values, stale_for }
    }

    /// Forgets one value.
    pub fn invalidate(&self, key: &K) {
        self.values.invalidate(key);
    }

    /// Forgets them all.
    pub fn invalidate_all(&self) {
        self.values.invalidate_all();
    }
}

struct Slot<K, V>(StaleCache<K, V>, K);

impl<K, V> CacheSlot<V> for Slot<K, V>
where
    K: Eq + Hash + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    fn keep(self: Box<Self>, value: &mut V) {
        let Self(cache, key) = *self;
        cache.values.insert(key, Arc::new((value.clone(), clock::now())));
    }

    fn recall(&self, _: ErrorKind) -> Option<(V, Duration)> {
        let (value, arrived) = &*self.0.values.get(&self.1)?;
        let age = clock::now().since(*arrived);
        (age <= self.0.stale_for).then(|| (value.clone(), age))
    }
}

impl<P: Protocol<Req, Response: Clone + Send + Sync + 'static>, Req> Rung<P, Req> {
    /// Keeps the answer to each read in `cache`, and answers with it when a later read fails.
    ///
    /// `key` must tell apart all requests whose answers differ, so include the user if they do.
    pub fn cached<K: Eq + Hash + Send + Sync + 'static>(
        name: &str,
        cache: &StaleCache<K, P::Response>,
        key: impl Fn(&Req) -> K + Send + Sync + 'static,
    ) -> Self {
        let cache = cache.clone();
        let find_slot = move |request: &Req| -> Box<dyn CacheSlot<P::Response>> {
            Box::new(Slot(cache.clone(), key(request)))
        };
        Self::of(name, Source::Stale(Some(Arc::new(find_slot))))
    }
}

impl<K, V> Clone for StaleCache<K, V> {
    fn clone(&self) -> Self {
        Self { values: self.values.clone(), stale_for: self.stale_for }
    }
}

impl<K, V> fmt::Debug for StaleCache<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StaleCache").field("stale_for", &self.stale_for).finish_non_exhaustive()
    }
}
