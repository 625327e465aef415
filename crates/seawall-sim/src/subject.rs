//! What a scenario tests: the policy between the callers and the dependency.

use std::time::Duration;

use http::{Request, Response};
use seawall::{Body, BoxError};
use tower::util::BoxCloneSyncService;

/// How long callers wait when a scenario sets no deadline. It is Seawall's `deadline.total`.
pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// Anything that answers HTTP requests.
pub type Endpoint = BoxCloneSyncService<Request<Body>, Response<Body>, BoxError>;

/// A subject, and what a table calls it.
pub type Named<'s> = (&'s str, &'s dyn Subject);

/// What a scenario tells a subject. The default asks for nothing.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Needs {
    /// The timeout to configure on clients. Callers enforce it too.
    pub deadline: Option<Duration>,
    /// The timeout to configure on servers.
    pub server_deadline: Option<Duration>,
    /// The dependency has a quota, and pacing should be on.
    pub pacing: bool,
    /// Its latency has a long tail, and hedging should be on.
    pub hedging: bool,
    /// The attempts that a call may make.
    pub attempts: Option<u32>,
    /// The calls a second that a client may start.
    pub rate: Option<u32>,
    /// The calls that a client may have in flight.
    pub limit: Option<u32>,
    /// The calls that a server may have in flight.
    pub server_limit: Option<u32>,
    /// Seeds the subject's jitter.
    pub seed: u64,
}

impl Needs {
    /// The deadline, or else the 30 s that Seawall has by default.
    #[must_use]
    pub fn timeout(&self) -> Duration {
        self.deadline.unwrap_or(DEFAULT_TIMEOUT)
    }
}

/// A way of protecting calls.
///
/// In virtual time a subject must read tokio's clock only. One that reads the system's sees almost
/// no time pass, and its figures are wrong.
pub trait Subject: Sync {
    /// Wraps a client, with state of its own.
    fn client(&self, inner: Endpoint, needs: Needs) -> Endpoint;

    /// Wraps a server, with state of its own.
    fn server(&self, inner: Endpoint, _needs: Needs) -> Endpoint {
        inner
    }

    /// Describes the present state of its clients and servers, for a timeline.
    fn state(&self) -> String {
        String::new()
    }
}

/// No policy at all.
#[derive(Clone, Copy, Debug)]
pub struct Bare;

impl Subject for Bare {
    fn client(&self, inner: Endpoint, _: Needs) -> Endpoint {
        inner
    }
}
