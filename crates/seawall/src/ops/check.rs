//! One of the user's readiness checks, which runs over and over in the background.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::task::AbortOnDropHandle;

/// The pause between the end of one run and the start of the next.
const PAUSE: Duration = Duration::from_secs(1);

/// For how long after a check has started a probe waits for its first result. Without this, a probe
/// that came right after start-up would find a healthy service not ready.
const FIRST_RESULT_WAIT: Duration = Duration::from_millis(100);

const UNFINISHED: &str = "the check has not finished yet";

/// Starts one run, which gives `true` if all is well.
type Run = dyn Fn() -> BoxFuture<'static, bool> + Send + Sync;

/// Dropping it stops its task.
pub(super) struct Check {
    run: Arc<Run>,
    timeout: Duration,
    running: Mutex<Option<Running>>,
}

struct Running {
    task: AbortOnDropHandle<()>,
    started: Instant,
    latest: watch::Receiver<Result<(), &'static str>>,
}

impl Check {
    /// Starts it now if there is a runtime, and otherwise at the first probe.
    pub(super) fn new(run: Arc<Run>, timeout: Duration) -> Self {
        let check = Self { run, timeout, running: Mutex::default() };
        *check.running.lock() = Handle::try_current().is_ok().then(|| check.start());
        check
    }

    /// What the latest run found wrong.
    pub(super) async fn problem(&self) -> Option<&'static str> {
        let (started, mut latest) = {
            let mut running = self.running.lock();
            // The task ends only if its runtime does, as one that was used just for start-up may.
            running.take_if(|running| running.task.is_finished());
            let running = running.get_or_insert_with(|| self.start());
            (running.started, running.latest.clone())
        };
        let first_result = latest.wait_for(|result| *result != Err(UNFINISHED));
        drop(timeout_at(started + FIRST_RESULT_WAIT, first_result).await);
        latest.borrow().err()
    }

    fn start(&self) -> Running {
        let (run, limit) = (self.run.clone(), self.timeout);
        let (results, latest) = watch::channel(Err(UNFINISHED));
        let task = tokio::spawn(async move {
            loop {
                let once = AssertUnwindSafe(async { run().await }).catch_unwind();
                let result = match timeout(limit, once).await {
                    Ok(Ok(true)) => Ok(()),
                    Ok(_) => Err("the check failed"),
                    Err(_) => Err("the check timed out"),
                };
                results.send_modify(|latest| *latest = result);
                sleep(PAUSE).await;
            }
        });
        Running { task: AbortOnDropHandle::new(task), started: Instant::now(), latest }
    }
}
