//! What a call and the calls nested in it tell each other.
//!
//! A call installs a [`Scope`] on the thread whenever it runs the code beneath it. Deadlines
//! travel down through it, and two flags travel back up.

use std::cell::Cell;

use seawall_core::{Nanos, Time};

use crate::TimeLimit;

/// When time runs out, and which limit says so.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cutoff {
    pub(crate) at: Time,
    pub(crate) limit: TimeLimit,
}

impl Cutoff {
    pub(crate) const NEVER: Self = Self { at: Time::NEVER, limit: TimeLimit::Inherited };

    /// Moves it to `at`, but only if that is sooner.
    #[inline(always)]
    pub(crate) fn tighten(&mut self, at: Time, limit: TimeLimit) {
        if at < self.at {
            *self = Self { at, limit };
        }
    }

    #[inline(always)]
    pub(crate) fn is_set(self) -> bool {
        self.at != Time::NEVER
    }
}

/// What the enclosing call is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Enclosing {
    /// There is none, so nothing enforces the cutoff.
    Nothing,
    /// It is in its inner service's `call`, so a call that starts now is the next layer of the
    /// same request.
    Calling,
    /// The same, and what follows is one attempt of a retry layer.
    Attempting,
    /// It is polling, with a timer set for the cutoff.
    Polling,
    /// That timer has fired, and this is the last poll.
    Expiring,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Scope {
    pub(crate) cutoff: Cutoff,
    /// The shortest timeout configured here or above, as opposed to one that a caller asked for.
    pub(crate) patience: Nanos,
    /// The enclosing call's reading of the clock, while it is calling.
    pub(crate) now: Option<Time>,
    pub(crate) enclosing: Enclosing,
    pub(crate) feedback: Feedback,
}

/// What nested calls report while the scope is installed.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Feedback {
    /// One of them failed with its retries spent.
    pub(crate) spent: bool,
    /// The next layer is holding the request back, so the dependency does not have it.
    pub(crate) held_back: bool,
}

thread_local! {
    static CURRENT: Cell<Scope> = const { Cell::new(Scope::EMPTY) };
}

impl Scope {
    pub(crate) const EMPTY: Self = Self {
        cutoff: Cutoff::NEVER,
        patience: Nanos::MAX,
        now: None,
        enclosing: Enclosing::Nothing,
        feedback: Feedback { spent: false, held_back: false },
    };

    #[inline(always)]
    pub(crate) fn current() -> Self {
        CURRENT.get()
    }

    /// Runs `work` with this scope installed.
    #[inline(always)]
    pub(crate) fn run<T>(self, work: impl FnOnce() -> T) -> (T, Feedback) {
        struct Restore(Scope);
        impl Drop for Restore {
            #[inline(always)]
            fn drop(&mut self) {
                CURRENT.set(self.0);
            }
        }

        let _restore = Restore(CURRENT.replace(self));
        (work(), CURRENT.get().feedback)
    }

    /// Reports to the enclosing call.
    pub(crate) fn report(change: impl FnOnce(&mut Feedback)) {
        let mut scope = CURRENT.get();
        change(&mut scope.feedback);
        CURRENT.set(scope);
    }
}
