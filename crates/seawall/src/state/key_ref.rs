//! A call's reference to its key's state, cached so that it usually costs no lookup and no write to
//! memory that other threads share.
//!
//! A call that ends leaves its `Arc` with the thread, and the next call under the same key takes
//! it from there.

use std::cell::Cell;
use std::ops::Deref;
use std::sync::Arc;

use super::{Key, KeyState};

/// How many key states each thread caches. A dependency's number decides which entry it uses.
const CACHE_SIZE: usize = 16;

thread_local! {
    static SPARES: [Cell<Option<Arc<KeyState>>>; CACHE_SIZE] = const { [const { Cell::new(None) }; CACHE_SIZE] };
}

/// A reference that returns to the thread's cache on drop, which is the only time that it is
/// `None`.
#[derive(Clone, Debug)]
pub struct KeyRef(Option<Arc<KeyState>>);

impl KeyRef {
    #[inline(always)]
    pub(super) fn new(state: Arc<KeyState>) -> Self {
        Self(Some(state))
    }

    /// The key state that this thread last used for `table`, if it is still the one for `key`.
    #[inline(always)]
    pub(super) fn spare(table: usize, key: &Key<'_>) -> Option<Self> {
        let state = SPARES.try_with(|spares| spares[table % CACHE_SIZE].take()).ok()??;
        (state.table == table && state.is_current() && state.shared.key.0 == *key)
            .then(|| Self::new(state))
    }
}

impl Deref for KeyRef {
    type Target = KeyState;

    #[inline(always)]
    fn deref(&self) -> &KeyState {
        self.0.as_deref().unwrap_or_else(|| unreachable!("a state is taken only on drop"))
    }
}

impl Drop for KeyRef {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(state) = self.0.take().filter(|state| state.is_current()) {
            let _ = SPARES.try_with(|spares| spares[state.table % CACHE_SIZE].replace(Some(state)));
        }
    }
}
