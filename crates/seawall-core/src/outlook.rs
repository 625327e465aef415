//! Whether sending a request again is likely to help, judging by a key's latest attempts.

use std::time::Duration;

use crate::Time;

/// So many failed retries in a row, while other calls succeed, show that the fault is in the requests.
const FUTILE_RETRIES: u32 = 3;

/// The successes after which failed retries are forgotten.
const MEMORY: u32 = 64;

/// A failure this long after the one before is the start of a new outage.
pub(crate) const UNRELATED: Duration = Duration::from_secs(60);

/// What the retries under one key have in common.
#[derive(Debug, Default)]
pub struct Outlook {
    /// The first and the latest failure since the latest success.
    failing: Option<(Time, Time)>,
    failed_retries: u32,
    /// The calls that have succeeded since retries began to fail in a row.
    successes: u32,
    /// When the latest read to be sent twice was first sent, if no newer call has succeeded since.
    resent: Option<Time>,
}

impl Outlook {
    /// Whether it remembers nothing, so that a success would change nothing.
    #[must_use]
    pub fn is_clear(&self) -> bool {
        self.failing.is_none() && self.failed_retries == 0 && self.resent.is_none()
    }

    /// When attempts began to fail, if none has succeeded since.
    #[must_use]
    pub fn failing_since(&self) -> Option<Time> {
        self.failing.map(|(first, _)| first)
    }

    /// Whether the requests that fail go on failing while others succeed. Waiting seldom helps those.
    #[must_use]
    pub fn is_futile(&self) -> bool {
        self.failed_retries >= FUTILE_RETRIES && self.successes > 0
    }

    /// Takes in an attempt that failed.
    pub fn failed(&mut self, is_retry: bool, now: Time) {
        let outage = self.failing.filter(|&(_, latest)| now.since(latest) < UNRELATED);
        self.failing = Some((outage.map_or(now, |(first, _)| first), now));
        if is_retry {
            self.failed_retries = self.failed_retries.saturating_add(1);
            self.successes = self.successes.min(1);
        }
    }

    /// Takes in an attempt that succeeded. One that was sent before the failures began is no news.
    pub fn succeeded(&mut self, is_retry: bool, sent: Time) {
        self.resent.take_if(|late| *late < sent);
        if self.failing_since().is_some_and(|began| sent < began) {
            return;
        }
        self.failing = None;
        self.successes += 1;
        if is_retry || self.failed_retries == 0 || self.successes > MEMORY {
            (self.failed_retries, self.successes) = (0, 0);
        }
    }

    /// Asks to repeat a read that was sent at `sent` and is late. Unless newer calls are being
    /// answered, the dependency may be stalled or have a queue, so few reads get a second request.
    pub fn take_resend(&mut self, sent: Time, now: Time) -> bool {
        let is_due = self.resent.is_none_or(|late| sent.since(late) >= now.since(sent));
        if is_due {
            self.resent = Some(sent);
        }
        is_due
    }
}
