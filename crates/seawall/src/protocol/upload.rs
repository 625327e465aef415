//! How the caller's side of a streaming request is doing.

use parking_lot::Mutex;
use seawall_core::Time;

use crate::clock;

/// Lets a circuit tell a caller that is slow, or whose body broke, from a failing dependency.
#[derive(Debug, Default)]
pub struct Upload(Mutex<Progress>);

#[derive(Clone, Copy, Debug, Default)]
enum Progress {
    #[default]
    Flowing,
    /// The dependency wants more and the caller has none yet.
    Stalled,
    Resumed(Time),
    Broken,
}

impl Upload {
    pub(crate) fn stall(&self) {
        *self.0.lock() = Progress::Stalled;
    }

    pub(crate) fn resume(&self) {
        *self.0.lock() = Progress::Resumed(clock::now());
    }

    pub(crate) fn fail(&self) {
        *self.0.lock() = Progress::Broken;
    }

    pub(crate) fn is_broken(&self) -> bool {
        matches!(*self.0.lock(), Progress::Broken)
    }

    /// Since when a request sent at `sent_at` has been waiting on the dependency alone.
    pub(crate) fn unhindered_since(&self, sent_at: Time) -> Time {
        match *self.0.lock() {
            Progress::Flowing => sent_at,
            Progress::Resumed(at) => at.max(sent_at),
            Progress::Stalled | Progress::Broken => Time::NEVER,
        }
    }
}
