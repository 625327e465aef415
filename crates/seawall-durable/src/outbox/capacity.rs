//! Keeps a queue within its capacity, without a counter that every writer would have to lock.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::StoreError;

/// The least time that a count is trusted for.
const TRUSTED_FOR: Duration = Duration::from_secs(1);

/// A count is also trusted for this many times as long as it took, so that counting a long queue
/// takes a small share of the store's time.
const TRUST_PER_EFFORT: u32 = 50;

/// The queue's size when it was last counted, plus what this process has stored since.
#[derive(Default)]
pub(super) struct Estimate(Mutex<Option<Counted>>);

struct Counted {
    letters: u64,
    trusted_until: Instant,
}

pub(crate) struct Capacity<'a> {
    pub(super) size: &'a Estimate,
    pub(super) limit: u32,
}

impl Capacity<'_> {
    /// Takes room for `letters`. After `false`, [`recount`](Self::recount) and ask again, since the
    /// estimate may be old and knows nothing of the letters that have been deleted.
    pub(crate) fn reserve(&self, letters: usize) -> bool {
        let (mut estimate, now) = (self.size.0.lock(), Instant::now());
        let Some(counted) = &mut *estimate else { return false };
        if now > counted.trusted_until {
            // Other callers go on with the estimate while this one counts.
            counted.trusted_until = now + TRUSTED_FOR;
            return false;
        }
        let has_room = counted.letters + letters as u64 <= self.limit.into();
        if has_room {
            counted.letters += letters as u64;
        }
        has_room
    }

    pub(crate) async fn recount(
        &self,
        count: impl Future<Output = Result<u64, StoreError>>,
    ) -> Result<(), StoreError> {
        let began = Instant::now();
        let letters = count.await?;
        let trusted_until = Instant::now() + TRUSTED_FOR.max(began.elapsed() * TRUST_PER_EFFORT);
        *self.size.0.lock() = Some(Counted { letters, trusted_until });
        Ok(())
    }
}
