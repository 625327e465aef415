//! A monotonic instant whose arithmetic saturates.

use std::ops::{Add, Sub};
use std::time::Duration;

/// A point on a monotonic clock, in nanoseconds.
///
/// Sums stop at [`Time::NEVER`] and differences at zero, so no duration can overflow it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(u64);

impl Time {
    /// Where a clock starts. It leaves a century of room for earlier readings.
    pub const ORIGIN: Self = Self(1 << 62);

    /// Later than any reading.
    pub const NEVER: Self = Self(u64::MAX);

    /// The time that has passed since `earlier`, or zero if that is later.
    #[inline]
    #[must_use]
    pub const fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }

    /// The time left until `later`, which is [`Duration::MAX`] for [`Time::NEVER`].
    #[inline]
    #[must_use]
    pub const fn until(self, later: Self) -> Duration {
        if later.0 == u64::MAX { Duration::MAX } else { later.since(self) }
    }
}

#[inline]
pub(crate) fn nanos(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

/// `duration * factor`, saturating at both ends.
pub(crate) fn scale(duration: Duration, factor: f64) -> Duration {
    // Zero times infinity is NaN, which `max` turns into zero.
    let seconds = (duration.as_secs_f64() * factor).max(0.0);
    Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
}

impl Add<Duration> for Time {
    type Output = Self;

    #[inline]
    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanos(duration)))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    #[inline]
    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(nanos(duration)))
    }
}
