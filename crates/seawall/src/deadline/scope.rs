//! What a call and the calls nested in it tell each other.
//!
//! A call installs a [`Scope`] on the thread whenever it runs the code beneath it. Deadlines travel
//! down through it, and [`Feedback`] travels back up.

use std::cell::Cell;

use seawall_core::{Nanos, Time};

use super::{Deadlines, Due};

/// What the enclosing call is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Enclosing {
    /// There is none, so nothing above enforces the deadline.
    Nothing,
    /// It is in its inner service's `call`, so it will also be the one to poll a call that starts now.
    Calling,
    /// The same, and what follows is one attempt of a retry layer.
    Attempting,
    /// It is polling, and has a timer set for its deadline.
    Polling,
    /// That timer has fired, and this is the last poll that the code beneath will get.
    Expiring,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Scope {
    pub(crate) deadlines: Deadlines,
    /// The shortest timeout configured here or above, as opposed to one that a caller asked for.
    pub(crate) configured_timeout: Nanos,
    /// The enclosing call's reading of the clock, which saves the next layer from taking another.
    pub(crate) now: Option<Time>,
    pub(crate) enclosing: Enclosing,
}

/// What nested calls report to the one that encloses them.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Feedback {
    /// One of them failed after using up its retries, so nothing further out should retry.
    pub(crate) spent: bool,
    /// The next layer is keeping the request in a queue, so the dependency does not have it yet.
    pub(crate) held_back: bool,
}

/// The scope and the feedback, with a cell for each field. Copied as a whole they would be read in
/// wider pieces than they were written, which stalls the processor.
struct Installed {
    next: Cell<Due>,
    fixed: Cell<Due>,
    configured_timeout: Cell<Nanos>,
    now: Cell<Option<Time>>,
    enclosing: Cell<Enclosing>,
    spent: Cell<bool>,
    held_back: Cell<bool>,
    /// The latest progress of a nested transfer. Whoever installed the scope takes it.
    moved_at: Cell<Option<Time>>,
}

thread_local! {
    static CURRENT: Installed = const {
        Installed {
            next: Cell::new(Due::NEVER),
            fixed: Cell::new(Due::NEVER),
            configured_timeout: Cell::new(Nanos::MAX),
            now: Cell::new(None),
            enclosing: Cell::new(Enclosing::Nothing),
            spent: Cell::new(false),
            held_back: Cell::new(false),
            moved_at: Cell::new(None),
        }
    };
}

impl Scope {
    pub(crate) const EMPTY: Self = Self {
        deadlines: Deadlines::NONE,
        configured_timeout: Nanos::MAX,
        now: None,
        enclosing: Enclosing::Nothing,
    };

    #[inline]
    pub(crate) fn current() -> Self {
        CURRENT.with(|current| Self {
            deadlines: Deadlines { next: current.next.get(), fixed: current.fixed.get() },
            configured_timeout: current.configured_timeout.get(),
            now: current.now.get(),
            enclosing: current.enclosing.get(),
        })
    }

    /// Whether the running code is beneath a call.
    pub(crate) fn is_in_call() -> bool {
        Self::current().enclosing != Enclosing::Nothing
    }

    /// Installs this scope for the code that runs until the guard is left or dropped.
    #[inline(always)]
    pub(crate) fn enter(self) -> Entered {
        let entered = Entered { outer: Self::current(), feedback: Feedback::current() };
        self.install(Feedback::default());
        entered
    }

    #[inline(always)]
    fn install(self, feedback: Feedback) {
        CURRENT.with(|current| {
            current.next.set(self.deadlines.next);
            current.fixed.set(self.deadlines.fixed);
            current.configured_timeout.set(self.configured_timeout);
            current.now.set(self.now);
            current.enclosing.set(self.enclosing);
            current.spent.set(feedback.spent);
            current.held_back.set(feedback.held_back);
        });
    }
}

/// Puts the outer scope back, even if the code beneath panics.
#[must_use]
pub(crate) struct Entered {
    outer: Scope,
    feedback: Feedback,
}

impl Entered {
    /// Returns what the calls in the scope reported.
    #[inline(always)]
    pub(crate) fn leave(self) -> Feedback {
        Feedback::current()
    }
}

impl Drop for Entered {
    #[inline(always)]
    fn drop(&mut self) {
        self.outer.install(self.feedback);
    }
}

impl Feedback {
    #[inline]
    fn current() -> Self {
        CURRENT.with(|now| Self { spent: now.spent.get(), held_back: now.held_back.get() })
    }

    /// Lets the enclosing call renew its deadline, since a long transfer inside it is moving.
    pub(crate) fn report_progress(moved_at: Time) {
        if Scope::is_in_call() {
            CURRENT.with(|current| current.moved_at.update(|known| known.max(Some(moved_at))));
        }
    }

    #[inline]
    pub(crate) fn take_progress() -> Option<Time> {
        CURRENT.with(|current| current.moved_at.get().inspect(|_| current.moved_at.set(None)))
    }

    pub(crate) fn report_spent() {
        CURRENT.with(|current| current.spent.set(true));
    }

    #[inline]
    pub(crate) fn report_held_back(held_back: bool) {
        CURRENT.with(|current| current.held_back.set(held_back));
    }
}
