//! When time runs out, and which setting says so.

use seawall_core::Time;

use crate::TimeLimit;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Due {
    pub(crate) at: Time,
    pub(crate) limit: TimeLimit,
}

impl Due {
    pub(crate) const NEVER: Self = Self { at: Time::NEVER, limit: TimeLimit::Inherited };

    /// Moves it to `at`, but only if that is sooner.
    #[inline]
    pub(crate) fn tighten(&mut self, at: Time, limit: TimeLimit) {
        if at < self.at {
            *self = Self { at, limit };
        }
    }

    #[inline]
    pub(crate) fn is_set(self) -> bool {
        self.at != Time::NEVER
    }
}

/// A call's two deadlines. Progress in a body can put `next` off, but never past `fixed`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Deadlines {
    pub(crate) next: Due,
    pub(crate) fixed: Due,
}

impl Deadlines {
    pub(crate) const NONE: Self = Self { next: Due::NEVER, fixed: Due::NEVER };

    /// Adds a deadline that nothing renews.
    #[inline]
    pub(crate) fn fix(&mut self, at: Time, limit: TimeLimit) {
        self.next.tighten(at, limit);
        self.fixed.tighten(at, limit);
    }

    #[inline]
    pub(crate) fn is_renewable(&self) -> bool {
        debug_assert!(self.next.at <= self.fixed.at);
        self.next.at < self.fixed.at
    }
}
