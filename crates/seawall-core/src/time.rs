//! A monotonic instant and a length of time, each one word, whose arithmetic saturates.

use std::num::NonZeroU64;
use std::ops::{Add, Sub};
use std::time::Duration;

/// A point on a monotonic clock, in nanoseconds.
///
/// Sums stop at [`Time::NEVER`] and differences at zero, so no duration can overflow it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(NonZeroU64);

/// A length of time for the arithmetic that every call does, which is cheaper than a
/// [`Duration`]'s. It saturates at five centuries, which stands for no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Nanos(pub(crate) u64);

impl Time {
    /// Where a clock starts. It leaves a century of room for earlier readings.
    pub const ORIGIN: Self = Self(NonZeroU64::MIN.saturating_add(1 << 62));

    /// Later than any reading.
    pub const NEVER: Self = Self(NonZeroU64::MAX);

    /// The time that has passed since `earlier`, or zero if that is later.
    #[inline]
    #[must_use]
    pub const fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.nanos_since(earlier).0)
    }

    /// The time left until `later`, which is [`Duration::MAX`] for [`Time::NEVER`].
    #[inline]
    #[must_use]
    pub const fn until(self, later: Self) -> Duration {
        self.nanos_until(later).duration()
    }

    /// As [`since`](Self::since).
    #[inline]
    #[must_use]
    pub const fn nanos_since(self, earlier: Self) -> Nanos {
        Nanos(self.0.get().saturating_sub(earlier.0.get()))
    }

    /// As [`until`](Self::until).
    #[inline]
    #[must_use]
    pub const fn nanos_until(self, later: Self) -> Nanos {
        if later.0.get() == u64::MAX { Nanos::MAX } else { later.nanos_since(self) }
    }
}

impl Nanos {
    /// No time at all.
    pub const ZERO: Self = Self(0);

    /// No limit.
    pub const MAX: Self = Self(u64::MAX);

    /// The same length, with [`Duration::MAX`] for no limit.
    #[inline]
    #[must_use]
    pub const fn duration(self) -> Duration {
        if self.0 == u64::MAX { Duration::MAX } else { Duration::from_nanos(self.0) }
    }

    /// One of so many equal parts of it.
    #[inline]
    #[must_use]
    pub const fn part(self, parts: u64) -> Self {
        Self(self.0 / parts)
    }

    pub(crate) fn seconds(self) -> f64 {
        self.0 as f64 / 1e9
    }
}

impl From<Duration> for Nanos {
    #[inline]
    fn from(duration: Duration) -> Self {
        Self(nanos(duration))
    }
}

#[inline]
pub(crate) fn nanos(duration: Duration) -> u64 {
    duration.as_secs().saturating_mul(1_000_000_000).saturating_add(duration.subsec_nanos().into())
}

/// `duration * factor`, saturating at both ends.
pub(crate) fn scale(duration: Duration, factor: f64) -> Duration {
    // Zero times infinity is NaN, which `max` turns into zero.
    let seconds = (duration.as_secs_f64() * factor).max(0.0);
    Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
}

impl<T: Into<Nanos>> Add<T> for Time {
    type Output = Self;

    #[inline]
    fn add(self, length: T) -> Self {
        Self(self.0.saturating_add(length.into().0))
    }
}

impl<T: Into<Nanos>> Sub<T> for Time {
    type Output = Self;

    #[inline]
    fn sub(self, length: T) -> Self {
        Self(
            NonZeroU64::new(self.0.get().saturating_sub(length.into().0))
                .unwrap_or(NonZeroU64::MIN),
        )
    }
}
