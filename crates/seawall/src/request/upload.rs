//! How far the request body has got.

use std::time::Duration;

use parking_lot::Mutex;
use seawall_core::Time;

use crate::clock;

/// Sockets hide the progress of what they have been handed, so each piece of a body is given the
/// time to travel at this many bytes a second.
const SLOWEST_LINK: u64 = 64 * 1024;

/// More than the buffers between here and the server can hold, so anything earlier has arrived.
const MOST_IN_TRANSIT: u64 = 8 * 1024 * 1024;

/// The progress of a request body, which its reader reports and its call consults.
///
/// It lets a deadline spare an upload that is moving, and lets a circuit tell a slow or broken
/// sender from a failing dependency.
#[derive(Debug, Default)]
pub struct Upload(Mutex<Progress>);

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Progress {
    pub(crate) phase: Phase,
    /// When the latest piece was read, plus its time to travel.
    pub(crate) moved_at: Option<Time>,
    /// When all that has been read would have arrived, over the slowest link.
    arrival: Option<Time>,
    /// When the sender last ended a pause.
    resumed_at: Option<Time>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    #[default]
    Unread,
    Flowing,
    /// The reader wants more, and the sender has none yet.
    Stalled,
    Ended,
    Broken,
    /// The body is of a type that cannot be wrapped, so nothing will be reported. It can arrive in
    /// at most this many more pieces.
    Unobservable(u64),
}

impl Upload {
    /// For a body in memory, which is handed over in one piece. `None` if it is too small to matter.
    pub(crate) fn of_whole(length: u64) -> Option<Self> {
        (length >= SLOWEST_LINK).then(|| {
            let upload = Self::default();
            upload.advance(length, Phase::Ended);
            upload
        })
    }

    pub(crate) fn unobservable(length: Option<u64>) -> Self {
        let phase = Phase::Unobservable(length.unwrap_or(u64::MAX));
        Self(Mutex::new(Progress { phase, ..Progress::default() }))
    }

    /// Takes a wake-up of the call as the arrival of a piece, if the body cannot be watched.
    pub(crate) fn assume_progress(&self) {
        if let Phase::Unobservable(pieces @ 1..) = self.progress().phase {
            self.advance(0, Phase::Unobservable(pieces - 1));
        }
    }

    pub(crate) fn progress(&self) -> Progress {
        *self.0.lock()
    }

    /// Notes that `length` more bytes were read, after which the body is in `phase`.
    pub(crate) fn advance(&self, length: u64, phase: Phase) {
        let (now, mut progress) = (clock::now(), self.0.lock());
        if progress.phase == Phase::Stalled {
            progress.resumed_at = Some(now);
        }
        let travel = |bytes: u64| Duration::from_millis(bytes.saturating_mul(1000) / SLOWEST_LINK);
        let backlog = progress.arrival.map_or(Duration::ZERO, |arrival| arrival.since(now));
        let backlog = backlog.min(travel(MOST_IN_TRANSIT)).saturating_add(travel(length));
        progress.arrival = Some(now + backlog);
        // Only whole seconds count, so that a small body does not move its call's deadline at all.
        progress.moved_at =
            progress.moved_at.max(Some(now + Duration::from_secs(backlog.as_secs())));
        progress.phase = phase;
    }

    pub(crate) fn stall(&self) {
        let mut progress = self.0.lock();
        progress.phase = Phase::Stalled;
        progress.moved_at.get_or_insert_with(clock::now);
    }

    /// Notes that the reader which was waiting has gone, so that nothing waits for the sender now.
    pub(crate) fn abandon(&self) {
        let mut progress = self.0.lock();
        if progress.phase == Phase::Stalled {
            (progress.phase, progress.resumed_at) = (Phase::Flowing, Some(clock::now()));
        }
    }

    pub(crate) fn fail(&self) {
        self.0.lock().phase = Phase::Broken;
    }

    pub(crate) fn is_broken(&self) -> bool {
        self.progress().phase == Phase::Broken
    }

    /// Since when a request sent at `sent_at` has been waiting on the dependency alone.
    pub(crate) fn unhindered_since(&self, sent_at: Time) -> Time {
        match self.progress() {
            Progress { phase: Phase::Stalled | Phase::Broken, .. } => Time::NEVER,
            Progress { resumed_at, .. } => resumed_at.map_or(sent_at, |at| at.max(sent_at)),
        }
    }
}
