//! The record of one run.

use std::fmt;
use std::ops::Range;

use http::Response;
use seawall::{Body, BoxError, Error, Report, Stop};

use crate::clock::Clock;
use crate::server::Log;
use crate::traffic::Job;

/// All that happened in one run.
#[derive(Clone, Debug)]
pub struct Trace {
    /// In the order in which they were planned, which is the same for every subject.
    pub(crate) calls: Vec<Call>,
    /// When and why the calls that handlers made failed.
    pub(crate) handler_failures: Vec<(f64, Cause)>,
    pub(crate) server: Log,
    pub(crate) clock: Clock,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Call {
    pub(crate) job: Job,
    pub(crate) arrived: f64,
    pub(crate) ended: f64,
    pub(crate) failure: Option<Cause>,
}

/// Why a call failed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cause {
    kind: Kind,
    /// Why Seawall did not try again.
    stop: Option<Stop>,
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Status(u16),
    Other(&'static str),
}

impl Trace {
    /// The replies that arrived in time during each of these seconds. Faults begin at 0.
    #[must_use]
    pub fn replies_by_second(&self, seconds: Range<i32>) -> Vec<(i32, usize)> {
        seconds
            .map(|second| (second, self.replies(f64::from(second)..f64::from(second + 1))))
            .collect()
    }

    pub(crate) fn replies(&self, period: Range<f64>) -> usize {
        self.calls.iter().filter(|call| call.is_success() && period.contains(&call.ended)).count()
    }
}

impl Call {
    pub(crate) fn is_success(&self) -> bool {
        self.failure.is_none()
    }

    pub(crate) fn latency(&self) -> f64 {
        self.ended - self.arrived
    }
}

impl Cause {
    pub(crate) fn other(name: &'static str) -> Self {
        Self { kind: Kind::Other(name), stop: None }
    }

    pub(crate) fn of_response(response: &Response<Body>) -> Self {
        let stop = Report::of(response.extensions()).stop;
        Self { kind: Kind::Status(response.status().as_u16()), stop }
    }

    pub(crate) fn of_error(error: &BoxError) -> Self {
        match error.downcast_ref::<Error>() {
            Some(error) => Self { kind: Kind::Other(error.kind().as_str()), stop: error.stop() },
            None => Self::other("failed"),
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Kind::Status(status) => write!(f, "{status}")?,
            Kind::Other(name) => f.write_str(name)?,
        }
        self.stop.map_or(Ok(()), |stop| write!(f, "/{}", stop.as_str()))
    }
}
