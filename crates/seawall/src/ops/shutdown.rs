//! Stops a service without losing the calls that it has accepted.

use std::future::{IntoFuture, pending};
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::FusedFuture;
#[cfg(unix)]
use tokio::signal::unix::{SignalKind, signal};
#[cfg(windows)]
use tokio::signal::windows::{ctrl_c, ctrl_shutdown};
use tokio::time::{sleep, sleep_until};

use super::InFlight;
use crate::event::EventKind;
use crate::lifecycle::{DETACHED, Schedule};
use crate::{Seawall, clock};

/// How long a server that has no call left is given to close its connections. One that is still
/// open after this has not sent a whole request, and hyper would wait for it without end.
const CLOSING_TIME: Duration = Duration::from_millis(500);

/// The exit status by which shells report a process that Ctrl-C ended.
const INTERRUPTED: i32 = 130;

/// A graceful shutdown, for axum's or tonic's own to follow.
///
/// Once it begins, readiness fails. After a notice, in which load balancers stop sending traffic,
/// the servers stop accepting. Calls in flight and their bodies have until the end of the grace
/// period to finish.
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
    /// The calls and response bodies that were still going when the grace period ran out, or when
    /// a second Ctrl-C ended it.
    pub cut_off: usize,
}

impl Seawall {
    /// Prepares a shutdown that takes at most `grace`, its notice included. Make it before serving,
    /// since the server stack counts calls from here on.
    pub fn shutdown(&self, grace: Duration) -> Shutdown {
        self.lifecycle().is_counting.store(true, Relaxed);
        Shutdown { wall: self.clone(), notice: Duration::from_secs(1).min(grace / 2), grace }
    }
}

impl Shutdown {
    /// Sets how long the servers go on accepting after readiness has failed. The default is 1 s.
    ///
    /// It is part of the grace period. A notice that would take up all of that is cut to half of
    /// it, with a warning.
    pub fn notice(self, notice: Duration) -> Self {
        if notice < self.grace || notice.is_zero() {
            return Self { notice, ..self };
        }
        tracing::warn!(
            ?notice,
            grace = ?self.grace,
            "the shutdown's notice is part of its grace period, and is cut to half of that; lengthen the grace period",
        );
        Self { notice: self.grace / 2, ..self }
    }

    /// Begins on SIGTERM, and with no notice on Ctrl-C. Call it inside a tokio runtime.
    ///
    /// A Ctrl-C during the shutdown makes [`drain`](Self::drain) return at once. If nothing is
    /// draining, it ends the process, as it would with no handler.
    ///
    /// # Errors
    /// If the signal handlers cannot be installed.
    pub fn on_signals(self) -> io::Result<Self> {
        #[cfg(unix)]
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        #[cfg(windows)]
        let (mut terminate, mut interrupt) = (ctrl_shutdown()?, ctrl_c()?);
        let shutdown = self.clone();
        tokio::spawn(async move {
            loop {
                // A repeated SIGTERM is not impatience: supervisors often pass on their own as well.
                tokio::select! {
                    Some(()) = terminate.recv() => shutdown.begin(),
                    Some(()) = interrupt.recv() => shutdown.interrupt(),
                    else => break,
                }
            }
        });
        Ok(self)
    }

    /// Begins it. Beginning again changes nothing.
    pub fn begin(&self) {
        let (lifecycle, began) = (self.wall.lifecycle(), clock::now());
        // A closed tracker still counts new work. Closing only lets its waiters be woken.
        lifecycle.running.close();
        lifecycle.undelivered.close();
        let schedule = Schedule { began, stops_accepting: began + self.notice };
        lifecycle.schedule.send_modify(|current| *current = current.or(Some(schedule)));
    }

    /// Has [`drain`](Self::drain) wait for work that does not pass through the server stack, or
    /// that outlasts its call, such as a WebSocket.
    pub fn hold(&self) -> InFlight {
        self.wall.lifecycle().hold()
    }

    /// Resolves when the servers should stop accepting. Give it to axum's `with_graceful_shutdown`
    /// or tonic's `serve_with_shutdown`.
    pub fn closing(&self) -> impl Future<Output = ()> + Send + use<> {
        let shutdown = self.clone();
        async move { sleep_until(clock::instant(shutdown.begun().await.stops_accepting)).await }
    }

    /// Runs `server` until the shutdown is over. That is when the calls through the server stack and
    /// all that [`hold`](Self::hold) or [`hold_shutdown`](super::hold_shutdown) was given have
    /// finished, or when the grace period ends.
    ///
    /// A connection that has not sent a whole request is not waited for. If this `Seawall` has made
    /// no server stack, its calls cannot be counted, and `server` itself is waited for.
    ///
    /// # Errors
    /// The server's own.
    pub async fn drain<E>(
        &self,
        server: impl IntoFuture<Output = Result<(), E>>,
    ) -> Result<Drained, E> {
        let lifecycle = self.wall.lifecycle();
        let mut out_of_time = std::pin::pin!(self.out_of_time().fuse());
        // It is dropped only after the count has been read, as that may end the calls in it.
        let mut server = std::pin::pin!(server.into_future());
        let cut_off = tokio::select! {
            result = &mut server => match result? {
                () if !lifecycle.is_ending() => 0,
                // The server's buffers went with it, so only work that is still running is left.
                () => tokio::select! {
                    () = lifecycle.running.wait() => 0,
                    () = &mut out_of_time => lifecycle.running.len(),
                },
            },
            () = self.nothing_left_to_serve() => 0,
            () = &mut out_of_time => lifecycle.undelivered.len(),
        };
        if lifecycle.is_ending() && !out_of_time.is_terminated() {
            tokio::select! {
                () = DETACHED.wait() => {}
                () = out_of_time => {}
            }
        }
        // Detached work whose caller is still there is in both counts.
        let cut_off = cut_off.max(DETACHED.len());
        self.wall.emit(EventKind::Drained { cut_off });
        Ok(Drained { cut_off })
    }

    fn interrupt(&self) {
        let lifecycle = self.wall.lifecycle();
        if !lifecycle.is_ending() {
            self.clone().notice(Duration::ZERO).begin();
        } else if lifecycle.interruption.send(()).is_err() {
            std::process::exit(INTERRUPTED);
        }
    }

    async fn begun(&self) -> Schedule {
        let mut schedule = self.wall.lifecycle().schedule.subscribe();
        let begun = schedule.wait_for(Option::is_some).await.ok().and_then(|schedule| *schedule);
        match begun {
            Some(schedule) => schedule,
            None => pending().await,
        }
    }

    async fn out_of_time(&self) {
        let mut interruption = self.wall.lifecycle().interruption.subscribe();
        let ends_at = clock::instant(self.begun().await.began + self.grace);
        drop(tokio::time::timeout_at(ends_at, interruption.changed()).await);
    }

    async fn nothing_left_to_serve(&self) {
        let lifecycle = self.wall.lifecycle();
        self.closing().await;
        if !lifecycle.has_server_stack.load(Relaxed) {
            return pending().await;
        }
        loop {
            lifecycle.undelivered.wait().await;
            sleep(CLOSING_TIME).await;
            if lifecycle.undelivered.is_empty() {
                return;
            }
        }
    }
}
