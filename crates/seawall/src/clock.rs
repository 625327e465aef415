//! tokio's clock and timer, which follow paused time in tests.

use std::pin::{Pin, pin};
use std::sync::LazyLock;
use std::task::{Context, Poll};
use std::time::Duration;

use seawall_core::Time;
use tokio::time::{Instant, Sleep};

/// The instant that [`Time::ORIGIN`] stands for. A paused clock may read earlier than this.
static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Timers further off than this are never reached, and could overflow an [`Instant`].
const HORIZON: Duration = Duration::from_secs(30 * 365 * 24 * 60 * 60);

#[inline]
pub(crate) fn now() -> Time {
    let (epoch, now) = (*EPOCH, Instant::now());
    match now.checked_duration_since(epoch) {
        Some(elapsed) => Time::ORIGIN + elapsed,
        None => Time::ORIGIN - epoch.duration_since(now),
    }
}

pub(crate) fn instant(time: Time) -> Instant {
    if time >= Time::ORIGIN {
        *EPOCH + time.since(Time::ORIGIN).min(HORIZON)
    } else {
        EPOCH.checked_sub(Time::ORIGIN.since(time)).unwrap_or_else(Instant::now)
    }
}

/// A timer that costs nothing until something has to wait.
#[derive(Debug, Default)]
pub(crate) struct Timer(Option<(Time, Pin<Box<Sleep>>)>);

impl Timer {
    /// Ready once it is `time`.
    pub(crate) fn poll_until(&mut self, time: Time, cx: &mut Context<'_>) -> Poll<()> {
        if time == Time::NEVER {
            self.0 = None;
            return Poll::Pending;
        }
        let (armed_for, sleep) =
            self.0.get_or_insert_with(|| (time, Box::pin(tokio::time::sleep_until(instant(time)))));
        if *armed_for != time {
            *armed_for = time;
            sleep.as_mut().reset(instant(time));
        }
        // A busy inner future may have used up the task's budget, and must not hide the deadline.
        pin!(tokio::task::coop::unconstrained(sleep.as_mut())).poll(cx)
    }
}
