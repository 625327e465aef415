//! The `deadline` table.

use std::time::Duration;

use super::Limit;
use super::described;
use super::error::{Checked, require, require_timeout};

described! {
    /// How long calls may take, and how the time left is passed on.
    #[derive(Clone, Debug, PartialEq, Eq)]
    #[non_exhaustive]
    pub struct DeadlineSettings {
        /// The time for all attempts, the waits between them and the response body. On a server,
        /// the time until the response head.
        ///
        /// Until it is set, its 30 s bound only the wait for an answer and each silence in a body,
        /// so that a transfer which is making progress is never cut.
        pub total: Limit<Duration>,
        /// The time for one attempt.
        pub attempt: Limit<Duration>,
        /// The time to resolve a name and open a connection, on clients that Seawall builds. It is
        /// read when the client is built.
        pub connect: Limit<Duration>,
        /// The longest silence in a stream.
        pub idle: Limit<Duration>,
        /// Whether requests tell the dependency how much time is left.
        pub propagate: bool,
        /// The HTTP header that carries the time left. A server reads this one too. gRPC always
        /// uses `grpc-timeout`.
        pub header: String,
        /// How `deadline.header` is written: `grpc` or `millis`.
        pub format: HeaderFormat,
    }
}

/// How a deadline header is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum HeaderFormat {
    /// Up to eight digits and a unit, as in `250m`.
    Grpc,
    /// Whole milliseconds, as in `250`.
    Millis,
}

impl Default for DeadlineSettings {
    fn default() -> Self {
        Self {
            total: Limit::Of(Duration::from_secs(30)),
            attempt: Limit::Unlimited,
            // A dead first name server costs 5 s, and three attempts must fit in the total, so
            // that a write which never connected is still known to be unsent.
            connect: Limit::Of(Duration::from_secs(9)),
            idle: Limit::Of(Duration::from_secs(5 * 60)),
            propagate: true,
            header: "grpc-timeout".to_owned(),
            format: HeaderFormat::Grpc,
        }
    }
}

impl DeadlineSettings {
    pub(super) fn validate(&self) -> Checked {
        require_timeout("deadline.total", self.total)?;
        require_timeout("deadline.attempt", self.attempt)?;
        require_timeout("deadline.connect", self.connect)?;
        require_timeout("deadline.idle", self.idle)?;
        require(
            self.format == HeaderFormat::Grpc || !self.header.eq_ignore_ascii_case("grpc-timeout"),
            "deadline.format",
            "must be grpc while the header is `grpc-timeout`; set `deadline.header` too",
        )
    }
}
