//! Tells a call that it is inside a handler or beneath a fallback, where it must not wait for long.

use std::cell::Cell;

use seawall_core::patience::Situation;

thread_local! {
    static CURRENT: Cell<Situation> = const { Cell::new(Situation::Alone) };
}

/// The situation of a call that starts now.
#[inline(always)]
pub(crate) fn current() -> Situation {
    CURRENT.get()
}

/// Puts the calls that start on this thread in `situation`, until the result is dropped.
#[inline(always)]
pub(crate) fn enter(situation: Situation) -> Option<Entered> {
    (situation != Situation::Alone).then(|| Entered(CURRENT.replace(situation)))
}

pub(crate) struct Entered(Situation);

impl Drop for Entered {
    #[inline(always)]
    fn drop(&mut self) {
        CURRENT.set(self.0);
    }
}
