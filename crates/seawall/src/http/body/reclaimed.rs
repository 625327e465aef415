//! A response body whose time limits hold even if nobody reads it.
//!
//! A body that keeps a bulkhead slot would otherwise shut other calls out for as long as its owner
//! kept it. A task for each body would be costly, so the timer wakes the body itself, and a task is
//! spawned only when that happens.

use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use http_body::SizeHint;
use parking_lot::Mutex;
use seawall_core::Time;
use tokio::runtime::Handle;

use super::Polled;
use super::watched::Watched;
use crate::clock::{self, Timer};

pub(super) struct Reclaimed(Arc<Shared>);

/// It is empty once the body has been dropped, as a timer that is kept for reuse may outlive it.
struct Shared(Mutex<Option<State>>);

struct State {
    body: Watched,
    timer: Timer,
    /// When the body was last known to be in use.
    read_at: Time,
    /// It has been read since then. This flag spares each read a look at the clock.
    was_read: bool,
    /// The reader that is waiting for a frame, which must hear if the body is ended under it.
    reader: Option<Waker>,
}

impl Reclaimed {
    pub(super) fn new(body: Watched, read_at: Time) -> Self {
        let state = State { body, timer: Timer::default(), read_at, was_read: false, reader: None };
        let shared = Arc::new(Shared(Mutex::new(Some(state))));
        shared.review();
        Self(shared)
    }

    pub(super) fn poll_next(&mut self, cx: &mut Context<'_>) -> Polled {
        let mut state = self.0.0.lock();
        let Some(state) = &mut *state else { return Polled::Ready(None) };
        state.was_read = true;
        let polled = state.body.poll_next(cx);
        state.reader = polled.is_pending().then(|| cx.waker().clone());
        if !state.body.needs_reclaiming() {
            state.timer.stop();
        }
        polled
    }

    pub(super) fn is_end_stream(&self) -> bool {
        self.0.0.lock().as_ref().is_none_or(|state| state.body.is_end_stream())
    }

    pub(super) fn size_hint(&self) -> SizeHint {
        self.0.0.lock().as_ref().map(|state| state.body.size_hint()).unwrap_or_default()
    }
}

impl Drop for Reclaimed {
    fn drop(&mut self) {
        *self.0.0.lock() = None;
    }
}

impl Shared {
    /// Reclaims the body if that is due, and otherwise sets the timer for when it will be.
    fn review(self: &Arc<Self>) {
        let waker = Waker::from(self.clone());
        let mut state = self.0.lock();
        let Some(state) = &mut *state else { return };
        if std::mem::take(&mut state.was_read) {
            state.read_at = clock::now();
        }
        let mut cx = Context::from_waker(&waker);
        while let due = state.body.reclaim_at(state.read_at, state.reader.is_some())
            && state.timer.poll_until(due, &mut cx).is_ready()
        {
            state.body.reclaim(due);
            state.reader.take().into_iter().for_each(Waker::wake);
        }
    }
}

impl Wake for Shared {
    fn wake(self: Arc<Self>) {
        // The timer may wake us while the lock is held, so the work cannot be done here.
        if let Ok(runtime) = Handle::try_current() {
            runtime.spawn(async move { self.review() });
        }
    }
}
