//! A call's hold on its key state, which usually costs no lookup and no shared write.
//!
//! A call that ends leaves its `Arc` with the thread, and the next call under the same key takes
//! it from there.

use std::cell::Cell;
use std::ops::Deref;
use std::sync::Arc;

use super::{Key, KeyState};

/// The key states that a thread keeps. Each dependency has one of these places.
const PLACES: usize = 16;

thread_local! {
    static SPARES: [Cell<Option<Arc<KeyState>>>; PLACES] = const { [const { Cell::new(None) }; PLACES] };
}

/// It is empty only while it is being dropped.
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
        let state = SPARES.try_with(|spares| spares[table % PLACES].take()).ok()??;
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
            let _ = SPARES.try_with(|spares| spares[state.table % PLACES].replace(Some(state)));
        }
    }
}
