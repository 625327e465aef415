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
    /// Progress can put `at` off, but never past this.
    pub(crate) fixed_at: Time,
    pub(crate) fixed_limit: TimeLimit,
}

impl Cutoff {
    pub(crate) const NEVER: Self = Self::fixed_at(Time::NEVER, TimeLimit::Inherited);

    pub(crate) const fn fixed_at(at: Time, limit: TimeLimit) -> Self {
        Self { at, limit, fixed_at: at, fixed_limit: limit }
    }

    /// Moves it to `at`, but only if that is sooner.
    #[inline(always)]
    pub(crate) fn tighten(&mut self, at: Time, limit: TimeLimit) {
        self.tighten_renewable(at, limit);
        if at < self.fixed_at {
            (self.fixed_at, self.fixed_limit) = (at, limit);
        }
    }

    #[inline(always)]
    pub(crate) fn tighten_renewable(&mut self, at: Time, limit: TimeLimit) {
        if at < self.at {
            (self.at, self.limit) = (at, limit);
        }
    }

    pub(crate) fn is_renewable(self) -> bool {
        self.at < self.fixed_at
    }

    pub(crate) fn fixed(self) -> Self {
        Self::fixed_at(self.fixed_at, self.fixed_limit)
    }

    pub(crate) fn renewed(self, at: Time) -> Self {
        if at < self.fixed_at { Self { at, ..self } } else { self.fixed() }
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

/// A [`Scope`] field by field. Moved as a whole, it would be read wider than it was written,
/// which stalls the processor.
struct Installed {
    at: Cell<Time>,
    limit: Cell<TimeLimit>,
    fixed: Cell<(Time, TimeLimit)>,
    patience: Cell<Nanos>,
    now: Cell<Option<Time>>,
    enclosing: Cell<Enclosing>,
    spent: Cell<bool>,
    held_back: Cell<bool>,
}

thread_local! {
    static CURRENT: Installed = const {
        Installed {
            at: Cell::new(Cutoff::NEVER.at),
            limit: Cell::new(Cutoff::NEVER.limit),
            fixed: Cell::new((Time::NEVER, TimeLimit::Inherited)),
            patience: Cell::new(Nanos::MAX),
            now: Cell::new(None),
            enclosing: Cell::new(Enclosing::Nothing),
            spent: Cell::new(false),
            held_back: Cell::new(false),
        }
    };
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
        CURRENT.with(|current| Self {
            cutoff: Cutoff {
                at: current.at.get(),
                limit: current.limit.get(),
                fixed_at: current.fixed.get().0,
                fixed_limit: current.fixed.get().1,
            },
            patience: current.patience.get(),
            now: current.now.get(),
            enclosing: current.enclosing.get(),
            feedback: Feedback { spent: current.spent.get(), held_back: current.held_back.get() },
        })
    }

    /// Whether the running code is beneath a call.
    pub(crate) fn is_in_call() -> bool {
        CURRENT.with(|current| current.enclosing.get() != Enclosing::Nothing)
    }

    #[inline(always)]
    fn install(self) {
        CURRENT.with(|current| {
            current.at.set(self.cutoff.at);
            current.limit.set(self.cutoff.limit);
            current.fixed.set((self.cutoff.fixed_at, self.cutoff.fixed_limit));
            current.patience.set(self.patience);
            current.now.set(self.now);
            current.enclosing.set(self.enclosing);
            current.spent.set(self.feedback.spent);
            current.held_back.set(self.feedback.held_back);
        });
    }

    /// Runs `work` with this scope installed.
    #[inline(always)]
    pub(crate) fn run<T>(self, work: impl FnOnce() -> T) -> (T, Feedback) {
        struct Restore(Scope);
        impl Drop for Restore {
            #[inline(always)]
            fn drop(&mut self) {
                self.0.install();
            }
        }

        let _restore = Restore(Self::current());
        self.install();
        (work(), Self::current().feedback)
    }

    /// Reports to the enclosing call.
    #[inline]
    pub(crate) fn report(change: impl FnOnce(&mut Feedback)) {
        let mut scope = Self::current();
        change(&mut scope.feedback);
        scope.install();
    }
}
