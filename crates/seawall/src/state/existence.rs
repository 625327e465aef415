//! Keeps gRPC methods that do not exist from using up keys and metric labels.
//!
//! A gRPC operation is named by the request's path, which whoever calls a server or a proxy is free
//! to invent. Such a name is therefore provisional until a response shows that the method exists.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use seawall_core::Health;

use super::KeyState;
use crate::request::Existence;

/// An [`Existence`] that the calls under one key share.
#[derive(Debug)]
pub(super) struct SharedExistence(AtomicU8);

impl SharedExistence {
    pub(super) fn new(existence: Existence) -> Self {
        Self(AtomicU8::new(existence as u8))
    }

    #[inline]
    fn is(&self, existence: Existence) -> bool {
        self.0.load(Relaxed) == existence as u8
    }
}

impl KeyState {
    #[inline]
    pub(crate) fn is_known_to_exist(&self) -> bool {
        self.shared.existence.is(Existence::Certain)
    }

    pub(super) fn is_doubted(&self) -> bool {
        self.shared.existence.is(Existence::Doubted)
    }

    /// Learns from a call that has ended. `exists` is what its answer showed, if it showed anything.
    #[cold]
    pub(crate) fn learn_existence(&self, exists: Option<bool>, health: Health) {
        let existence = &self.shared.existence.0;
        match exists {
            Some(true) => existence.store(Existence::Certain as u8, Relaxed),
            // This fails if another call has meanwhile made it certain, which then stands.
            Some(false) => drop(existence.compare_exchange(
                Existence::Assumed as u8,
                Existence::Doubted as u8,
                Relaxed,
                Relaxed,
            )),
            None => {}
        }
        // The circuit of a method that only ever fails still has to count those failures.
        let is_failing = health == Health::Failure || !self.circuit_is_closed();
        if self.is_doubted()
            && !is_failing
            && let Some(table) = self.common().table.upgrade()
        {
            table.forget(self);
        }
    }
}
