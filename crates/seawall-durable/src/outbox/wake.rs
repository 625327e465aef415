//! Wakes this process's idle workers when it stores a letter.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::watch;

/// It is by name alone, so that a queue that is opened twice is still one. Two stores with a queue
/// of the same name cost each other's workers only a needless look.
static QUEUES: Mutex<BTreeMap<String, Weak<Wake>>> = Mutex::new(BTreeMap::new());

/// Its value changes whenever a letter is written in a transaction of the user's.
pub(super) struct Wake {
    queue: String,
    signal: watch::Sender<u64>,
}

impl Wake {
    pub(super) fn of(queue: &str) -> Arc<Self> {
        let mut queues = QUEUES.lock();
        queues.get(queue).and_then(Weak::upgrade).unwrap_or_else(|| {
            let wake = Arc::new(Self { queue: queue.to_owned(), signal: watch::Sender::new(0) });
            queues.insert(queue.to_owned(), Arc::downgrade(&wake));
            wake
        })
    }

    /// A letter has been committed.
    pub(super) fn committed(&self) {
        self.signal.send_modify(|_| {});
    }

    /// A letter has been written, and only its transaction's owner will know when it commits.
    #[cfg(any(feature = "postgres", feature = "sqlite"))]
    pub(super) fn uncommitted(&self) {
        self.signal.send_modify(|written| *written = written.wrapping_add(1));
    }

    pub(super) fn subscribe(&self) -> watch::Receiver<u64> {
        self.signal.subscribe()
    }
}

impl Drop for Wake {
    fn drop(&mut self) {
        let mut queues = QUEUES.lock();
        if queues.get(&self.queue).is_some_and(|wake| wake.strong_count() == 0) {
            queues.remove(&self.queue);
        }
    }
}
