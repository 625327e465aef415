//! The deadline that the running code is under.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use pin_project::pin_project;
use seawall_core::{Nanos, Time};

use super::{Deadlines, Feedback, Scope};
use crate::{TimeLimit, clock};

/// An instant by which work must end. An earlier one compares as less.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Deadline(Time);

impl Deadline {
    /// The deadline that the running code is under, if there is one.
    #[must_use]
    pub fn current() -> Option<Self> {
        let next = Scope::current().deadlines.next;
        next.is_set().then_some(Self(next.at))
    }

    /// The deadline that is `timeout` from now.
    #[must_use]
    pub fn after(timeout: Duration) -> Self {
        Self(clock::now() + timeout)
    }

    /// The time left, which is zero once it has passed.
    #[must_use]
    pub fn remaining(self) -> Duration {
        clock::now().until(self.0)
    }

    /// Puts the Seawall calls that `work` makes under this deadline, unless the current one is
    /// sooner. It does not interrupt `work` itself.
    pub fn scope<F: Future>(self, work: F) -> Scoped<F> {
        let mut deadlines = Deadlines::NONE;
        deadlines.fix(self.0, TimeLimit::Inherited);
        Scoped { work, carried: Some((deadlines, Nanos::MAX)) }
    }
}

impl fmt::Debug for Deadline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Deadline").field("remaining", &self.remaining()).finish()
    }
}

/// The time left until the current deadline, if there is one.
#[must_use]
pub fn remaining() -> Option<Duration> {
    Deadline::current().map(Deadline::remaining)
}

/// Keeps `work` under the current deadline wherever it runs, such as in a spawned task.
pub fn carry<F: Future>(work: F) -> Scoped<F> {
    let Scope { deadlines, configured_timeout, .. } = Scope::current();
    Scoped { work, carried: Some((deadlines, configured_timeout)) }
}

/// Frees `work` from the current deadline. Its calls still have their own timeouts.
///
/// A call starts in `Service::call`, so make it inside `work`, as an `async` block does.
pub fn detach<F: Future>(work: F) -> Scoped<F> {
    Scoped { work, carried: None }
}

/// A future that runs under a given deadline, or under none.
#[pin_project]
#[derive(Debug)]
#[must_use = "futures do nothing unless polled"]
pub struct Scoped<F> {
    #[pin]
    work: F,
    /// The deadlines and the configured timeout that it brings along. `None` if it is detached.
    carried: Option<(Deadlines, Nanos)>,
}

impl<F: Future> Future for Scoped<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let mut scope = Scope::EMPTY;
        if let Some((Deadlines { next, fixed }, configured_timeout)) = *this.carried {
            let outer = Scope::current();
            scope.deadlines = outer.deadlines;
            scope.deadlines.fix(fixed.at, fixed.limit);
            scope.deadlines.next.tighten(next.at, next.limit);
            scope.configured_timeout = outer.configured_timeout.min(configured_timeout);
        }
        let scope = scope.enter();
        let polled = this.work.poll(cx);
        if scope.leave().spent {
            Feedback::report_spent();
        }
        polled
    }
}
