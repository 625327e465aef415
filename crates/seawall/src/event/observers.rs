//! Sends events to the log and to the user's observers.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use arc_swap::ArcSwap;

use super::Event;
use super::log::Log;

/// Receives every event. Any `Fn(&Event)` is one.
///
/// It runs on the caller's task with no lock held, so it may use Seawall, but should be quick.
/// If it panics, the call goes on.
pub trait Observer: Send + Sync + 'static {
    /// Takes one event.
    fn observe(&self, event: &Event<'_>);
}

impl<F: Fn(&Event<'_>) + Send + Sync + 'static> Observer for F {
    fn observe(&self, event: &Event<'_>) {
        self(event);
    }
}

/// The observers that a `Seawall`'s dependencies share.
#[derive(Default)]
pub(crate) struct Observers {
    all: ArcSwap<Vec<Arc<dyn Observer>>>,
    /// Every call asks whether there are observers, and this flag is cheaper to read than `all`.
    has_any: AtomicBool,
}

impl Observers {
    pub(crate) fn add(&self, observer: impl Observer) {
        let observer: Arc<dyn Observer> = Arc::new(observer);
        self.has_any.store(true, Relaxed);
        self.all.rcu(|others| others.iter().chain([&observer]).cloned().collect::<Vec<_>>());
    }
}

impl fmt::Debug for Observers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} observers", self.all.load().len())
    }
}

/// Where one dependency's events go.
#[derive(Debug)]
pub(crate) struct Reporter {
    log: Log,
    observers: Arc<Observers>,
}

impl Reporter {
    pub(crate) fn new(observers: Arc<Observers>) -> Self {
        Self { log: Log::default(), observers }
    }

    #[inline]
    pub(crate) fn is_observed(&self) -> bool {
        self.observers.has_any.load(Relaxed)
    }

    pub(crate) fn emit(&self, event: &Event<'_>) {
        self.log.write(event);
        if !self.is_observed() {
            return;
        }
        for observer in self.observers.all.load().iter() {
            // The panic hook has already reported it, and this may be running in a `Drop`.
            let _ = catch_unwind(AssertUnwindSafe(|| observer.observe(event)));
        }
    }
}
