//! The calls under one key that are waiting out an outage.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use seawall_core::retry::Stop;
use tokio::sync::Notify;
use tokio::sync::futures::OwnedNotified;

use super::{KeyRef, KeyState};
use crate::event::EventKind;

#[derive(Debug, Default)]
pub(super) struct WaitingRoom {
    calls: AtomicU32,
    news: Arc<Notify>,
}

impl WaitingRoom {
    pub(super) fn wake_all(&self) {
        self.news.notify_waiters();
    }
}

/// One call's place among them, which it gives up on drop.
#[derive(Debug)]
pub(crate) struct Seat(KeyRef);

impl Seat {
    /// Takes a place, unless `retry.queue` calls are waiting already.
    pub(crate) fn take(state: &KeyRef, reason: Stop) -> Option<Self> {
        let most = state.settings().retry.queue;
        let join = |calls: u32| (calls < most).then(|| calls + 1);
        state.shared.circuit.waiting.calls.fetch_update(Relaxed, Relaxed, join).ok()?;
        let seat = Self(state.clone());
        state.emit(EventKind::Waiting { reason });
        Some(seat)
    }

    pub(crate) fn state(&self) -> &KeyState {
        &self.0
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.shared.circuit.waiting.calls.fetch_sub(1, Relaxed);
    }
}

impl KeyState {
    pub(crate) fn waiting_calls(&self) -> u32 {
        self.shared.circuit.waiting.calls.load(Relaxed)
    }

    /// Resolves when the circuit next has news for the calls that wait on it.
    pub(crate) fn circuit_news(&self) -> OwnedNotified {
        self.shared.circuit.waiting.news.clone().notified_owned()
    }
}
