//! Whether a service is shutting down, and the work that the shutdown must wait for.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use seawall_core::Time;
use tokio::sync::watch;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

/// The work that every shutdown in the process waits for. A closed tracker still counts new work,
/// and waiting for it ends whenever it has none.
pub(crate) static DETACHED: LazyLock<TaskTracker> = LazyLock::new(|| {
    let tracker = TaskTracker::new();
    tracker.close();
    tracker
});

/// Has every [`Shutdown::drain`](crate::ops::Shutdown::drain) in the process wait, for a library
/// whose work outlasts its caller and that has no `Shutdown` at hand.
pub fn hold_shutdown() -> InFlight {
    InFlight { _running: DETACHED.token(), undelivered: Arc::new(TaskTracker::new().token()) }
}

/// One for each [`Seawall`](crate::Seawall), shared by its server stack and its shutdown.
#[derive(Debug, Default)]
pub(crate) struct Lifecycle {
    /// Counting calls has a cost, so it starts only once a shutdown has been prepared.
    pub(crate) is_counting: AtomicBool,
    /// Without a server stack, a count of zero says nothing of what a server is doing.
    pub(crate) has_server_stack: AtomicBool,
    /// The calls whose response has not ended, and the work that the user holds.
    pub(crate) running: TaskTracker,
    /// The same, and also the responses that have ended but are still in the server's buffers.
    pub(crate) undelivered: TaskTracker,
    /// Set once, when the shutdown begins.
    pub(crate) schedule: watch::Sender<Option<Schedule>>,
    /// Tells each `drain` that is under way to stop waiting.
    pub(crate) interruption: watch::Sender<()>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Schedule {
    pub(crate) began: Time,
    pub(crate) stops_accepting: Time,
}

/// Keeps a shutdown waiting for one piece of work, for as long as it is held.
#[derive(Debug)]
#[must_use]
pub struct InFlight {
    _running: TaskTrackerToken,
    undelivered: Arc<TaskTrackerToken>,
}

/// A piece of a response body that counts as undelivered until the server drops it.
struct Undelivered {
    data: Bytes,
    _token: Arc<TaskTrackerToken>,
}

impl Lifecycle {
    pub(crate) fn is_ending(&self) -> bool {
        self.schedule.borrow().is_some()
    }

    #[inline]
    pub(crate) fn count_call(&self) -> Option<InFlight> {
        self.is_counting.load(Relaxed).then(|| self.hold())
    }

    pub(crate) fn hold(&self) -> InFlight {
        InFlight { _running: self.running.token(), undelivered: Arc::new(self.undelivered.token()) }
    }
}

impl InFlight {
    /// Keeps the shutdown waiting until `data` has been written to the socket. A server takes a
    /// body's last bytes long before a slow reader has them, and drops them once they are written.
    pub(crate) fn until_written(&self, data: Bytes) -> Bytes {
        Bytes::from_owner(Undelivered { data, _token: self.undelivered.clone() })
    }
}

impl AsRef<[u8]> for Undelivered {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}
