//! A call's hold on its lane, which usually costs no lookup and no shared write.
//!
//! A call that ends leaves its `Arc` with the thread, and the next call under the same key takes
//! it from there.

use std::cell::Cell;
use std::ops::Deref;
use std::sync::Arc;

use super::{Key, Lane};

/// The lanes that a thread keeps. Each dependency has one of these places.
const PLACES: usize = 16;

thread_local! {
    static SPARES: [Cell<Option<Arc<Lane>>>; PLACES] = const { [const { Cell::new(None) }; PLACES] };
}

/// It is empty only while it is being dropped.
#[derive(Clone, Debug)]
pub struct LaneRef(Option<Arc<Lane>>);

impl LaneRef {
    #[inline(always)]
    pub(super) fn new(lane: Arc<Lane>) -> Self {
        Self(Some(lane))
    }

    /// The lane that this thread last used for `table`, if it is still the one for `key`.
    #[inline(always)]
    pub(super) fn spare(table: usize, key: &Key<'_>) -> Option<Self> {
        let lane = SPARES.try_with(|spares| spares[table % PLACES].take()).ok()??;
        (lane.table == table && lane.is_current() && lane.lasting.key.0 == *key)
            .then(|| Self::new(lane))
    }
}

impl Deref for LaneRef {
    type Target = Lane;

    #[inline(always)]
    fn deref(&self) -> &Lane {
        self.0.as_deref().unwrap_or_else(|| unreachable!("a lane is taken only on drop"))
    }
}

impl Drop for LaneRef {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(lane) = self.0.take().filter(|lane| lane.is_current()) {
            let _ = SPARES.try_with(|spares| spares[lane.table % PLACES].replace(Some(lane)));
        }
    }
}
