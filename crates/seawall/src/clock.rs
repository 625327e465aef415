//! tokio's clock and timer, which follow paused time in tests.

use std::cell::Cell;
use std::pin::{Pin, pin};
use std::sync::LazyLock;
use std::task::{Context, Poll};
use std::time::Duration;

use seawall_core::Time;
use tokio::runtime::{self, Handle, RuntimeFlavor};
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

thread_local! {
    /// The alarm of the last call on this thread, still registered with its runtime.
    static SPARE: Cell<Option<Box<Alarm>>> = const { Cell::new(None) };
}

#[derive(Debug)]
struct Alarm {
    sleep: Pin<Box<Sleep>>,
    set_for: Time,
    /// Its runtime, if it may be left registered there. On a runtime with one thread it may not,
    /// since time can be paused there, and would jump to it.
    reusable_on: Option<runtime::Id>,
}

/// A timer that costs nothing until something has to wait.
///
/// Registering with tokio's timer costs more than all the rest of a call, and most calls end long
/// before their deadline. So a call takes over its predecessor's alarm, and moves it only if that
/// would ring too late, or when it rings too early.
#[derive(Debug, Default)]
pub(crate) struct Timer(Option<Box<Alarm>>);

impl Timer {
    /// Ready once it is `time`.
    #[inline]
    pub(crate) fn poll_until(&mut self, time: Time, cx: &mut Context<'_>) -> Poll<()> {
        if time == Time::NEVER {
            self.stop();
            return Poll::Pending;
        }
        self.0.get_or_insert_with(|| Alarm::new(time)).poll_until(time, cx)
    }

    pub(crate) fn has_rung(&self) -> bool {
        self.0.as_ref().is_some_and(|alarm| alarm.sleep.is_elapsed())
    }

    #[inline]
    pub(crate) fn stop(&mut self) {
        if let Some(alarm) = self.0.take().filter(|alarm| alarm.reusable_on.is_some()) {
            let _ = SPARE.try_with(|spare| spare.replace(Some(alarm)));
        }
    }
}

impl Drop for Timer {
    #[inline]
    fn drop(&mut self) {
        self.stop();
    }
}

impl Alarm {
    fn new(time: Time) -> Box<Self> {
        let runtime = Handle::current();
        let reusable_on =
            (runtime.runtime_flavor() == RuntimeFlavor::MultiThread).then(|| runtime.id());
        let spare = SPARE
            .try_with(Cell::take)
            .ok()
            .flatten()
            .filter(|spare| spare.reusable_on == reusable_on);
        spare.unwrap_or_else(|| {
            Box::new(Self {
                sleep: Box::pin(tokio::time::sleep_until(instant(time))),
                set_for: time,
                reusable_on,
            })
        })
    }

    fn poll_until(&mut self, time: Time, cx: &mut Context<'_>) -> Poll<()> {
        if time < self.set_for || time > self.set_for && self.reusable_on.is_none() {
            self.set(time);
        }
        // A busy inner future may have used up the task's budget, and must not hide the deadline.
        while pin!(tokio::task::coop::unconstrained(self.sleep.as_mut())).poll(cx).is_ready() {
            if self.set_for == time {
                return Poll::Ready(());
            }
            self.set(time);
        }
        Poll::Pending
    }

    fn set(&mut self, time: Time) {
        self.set_for = time;
        self.sleep.as_mut().reset(instant(time));
    }
}
