//! The primitives behind shared state. A build with `--cfg seawall_loom` has the model checker's.

#[cfg(not(seawall_loom))]
pub(crate) use {
    parking_lot::Mutex,
    std::sync::atomic::{AtomicU32, AtomicU64},
};

#[cfg(seawall_loom)]
pub(crate) use self::modelled::{AtomicU32, AtomicU64, Mutex};

#[cfg(seawall_loom)]
mod modelled {
    use std::sync::PoisonError;

    pub(crate) use loom::sync::atomic::{AtomicU32, AtomicU64};

    #[derive(Debug)]
    pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

    impl<T> Mutex<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(loom::sync::Mutex::new(value))
        }

        pub(crate) fn lock(&self) -> loom::sync::MutexGuard<'_, T> {
            self.0.lock().unwrap_or_else(PoisonError::into_inner)
        }
    }
}
