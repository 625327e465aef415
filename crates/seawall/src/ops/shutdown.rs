//! Stops a service without losing the calls that it has accepted.

use std::future::IntoFuture;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use crate::event::EventKind;
use crate::{Seawall, clock};

/// Whether a service is shutting down, and how many calls it is serving.
#[derive(Debug, Default)]
pub(crate) struct Lifecycle {
    /// Calls are counted only once someone may ask.
    is_counting: AtomicBool,
    in_flight: AtomicUsize,
    /// When the servers stop accepting.
    closes_at: watch::Sender<Option<Instant>>,
}

/// Counts one piece of work for as long as it is held.
#[derive(Debug)]
#[must_use]
pub struct InFlight(Arc<Lifecycle>);

impl Lifecycle {
    pub(crate) fn is_ending(&self) -> bool {
        self.closes_at.borrow().is_some()
    }

    #[inline]
    pub(crate) fn count_call(self: &Arc<Self>) -> Option<InFlight> {
        self.is_counting.load(Relaxed).then(|| InFlight::new(self))
    }
}

impl InFlight {
    fn new(lifecycle: &Arc<Lifecycle>) -> Self {
        lifecycle.in_flight.fetch_add(1, Relaxed);
        Self(lifecycle.clone())
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.in_flight.fetch_sub(1, Relaxed);
    }
}

/// A graceful shutdown, for axum's or tonic's own to follow.
///
/// Once it begins, readiness fails. After a notice, in which load balancers can look away, the
/// servers stop accepting. Calls in flight and their bodies then have a grace period to finish.
///
/// ```no_run
/// # async fn serve(listener: tokio::net::TcpListener, app: axum::Router) -> std::io::Result<()> {
/// # let wall = seawall::Seawall::default();
/// let shutdown = wall.shutdown(std::time::Duration::from_secs(25)).on_signals()?;
/// let server = axum::serve(listener, app).with_graceful_shutdown(shutdown.closing());
/// println!("calls cut off: {}", shutdown.drain(server).await?.cut_off);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Shutdown {
    wall: Seawall,
    notice: Duration,
    grace: Duration,
}

/// How a shutdown ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Drained {
    /// The calls and response bodies that were still going when the grace period ran out.
    pub cut_off: usize,
}

impl Seawall {
    /// Prepares a shutdown that gives calls in flight `grace` to finish. Make it before serving,
    /// since the server stack counts calls from here on.
    pub fn shutdown(&self, grace: Duration) -> Shutdown {
        self.lifecycle().is_counting.store(true, Relaxed);
        Shutdown { wall: self.clone(), notice: Duration::from_secs(1), grace }
    }
}

impl Shutdown {
    /// Sets how long the servers go on accepting after readiness has failed. The default is 1 s.
    pub fn notice(self, notice: Duration) -> Self {
        Self { notice, ..self }
    }

    /// Begins on SIGTERM, and with no notice on Ctrl-C. Call it inside a tokio runtime.
    ///
    /// # Errors
    /// If the signal handler cannot be installed.
    pub fn on_signals(self) -> io::Result<Self> {
        #[cfg(unix)]
        let mut terminate =
            tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
        #[cfg(windows)]
        let mut terminate = tokio::signal::windows::ctrl_shutdown()?;
        let shutdown = self.clone();
        tokio::spawn(async move {
            tokio::select! {
                _ = terminate.recv() => shutdown.begin(),
                Ok(()) = tokio::signal::ctrl_c() => shutdown.notice(Duration::ZERO).begin(),
            }
        });
        Ok(self)
    }

    /// Begins it. Beginning again changes nothing.
    pub fn begin(&self) {
        let closes_at = clock::instant(clock::now() + self.notice);
        self.wall.lifecycle().closes_at.send_modify(|time| *time = time.or(Some(closes_at)));
    }

    /// Has [`drain`](Self::drain) wait for work that a server does not, such as a WebSocket.
    pub fn hold(&self) -> InFlight {
        InFlight::new(self.wall.lifecycle())
    }

    /// Resolves when the servers should stop accepting. Give it to axum's `with_graceful_shutdown`
    /// or tonic's `serve_with_shutdown`.
    pub fn closing(&self) -> impl Future<Output = ()> + Send + use<> {
        let wall = self.wall.clone();
        async move {
            let mut closes_at = wall.lifecycle().closes_at.subscribe();
            let closes_at = closes_at.wait_for(Option::is_some).await.ok().and_then(|time| *time);
            sleep_until(closes_at.unwrap_or_else(Instant::now)).await;
        }
    }

    /// Runs `server` until it has finished or the grace period is over.
    ///
    /// # Errors
    /// The server's own.
    pub async fn drain<E>(
        &self,
        server: impl IntoFuture<Output = Result<(), E>>,
    ) -> Result<Drained, E> {
        let grace = async {
            self.closing().await;
            sleep(self.grace).await;
        };
        let lifecycle = self.wall.lifecycle();
        let finishing = async {
            server.await?;
            while lifecycle.is_ending() && lifecycle.in_flight.load(Relaxed) > 0 {
                sleep(Duration::from_millis(10)).await;
            }
            Ok(0)
        };
        let mut finishing = std::pin::pin!(finishing);
        let cut_off = tokio::select! {
            finished = &mut finishing => finished?,
            () = grace => lifecycle.in_flight.load(Relaxed),
        };
        self.wall.emit(EventKind::Drained { cut_off });
        Ok(Drained { cut_off })
    }
}
