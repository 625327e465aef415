//! A key's outlook for retries, shared between threads.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use seawall_core::Time;
use seawall_core::outlook::Outlook;

use super::KeyState;

#[derive(Debug, Default)]
pub(super) struct SharedOutlook {
    /// A healthy call reads this and never takes the lock.
    is_clouded: AtomicBool,
    outlook: Mutex<Outlook>,
}

impl KeyState {
    #[inline(always)]
    pub(crate) fn note_success(&self, is_retry: bool, sent: Option<Time>) {
        if self.shared.circuit.outlook.is_clouded.load(Relaxed) {
            self.with_outlook(|outlook| outlook.succeeded(is_retry, sent.unwrap_or(Time::NEVER)));
        }
    }

    #[inline(never)]
    pub(crate) fn with_outlook<T>(&self, work: impl FnOnce(&mut Outlook) -> T) -> T {
        let shared = &self.shared.circuit.outlook;
        let mut outlook = shared.outlook.lock();
        let result = work(&mut outlook);
        shared.is_clouded.store(!outlook.is_clear(), Relaxed);
        result
    }
}
