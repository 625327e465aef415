//! Which keys the limit holds back.
//!
//! A call that does not wait in the dependency's queue succeeds with no limit, so holding it back
//! is pure loss. Calls cannot be told apart before they are sent, but their keys can. A key is
//! spared while most of its calls are quick, since shedding it would lose more than it saved.

/// A key is judged by about this many of its latest calls.
const MEMORY: f32 = 64.0;

/// What the adaptive limit knows of one key. A key of which it knows nothing is held back.
#[derive(Clone, Copy, Debug, Default)]
pub struct Standing {
    /// The spell of trouble that this is about. Each starts afresh.
    spell: u64,
    calls: f32,
    quick_share: f32,
}

impl Standing {
    pub(super) fn is_spared(&self, spell: u64) -> bool {
        self.spell == spell && self.quick_share > 0.5
    }

    pub(super) fn observe(&mut self, is_quick: bool, spell: u64) {
        if self.spell != spell {
            *self = Self { spell, ..Self::default() };
        }
        self.calls = (self.calls + 1.0).min(MEMORY);
        self.quick_share += (f32::from(is_quick) - self.quick_share) / self.calls;
    }
}
