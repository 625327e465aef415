//! What a scenario tests: the policy between the callers and the server.

use std::time::Duration;

use http::{Request, Response};
use seawall::{Body, BoxError, Policy, Seawall, Settings, SettingsError};
use tower::util::BoxCloneSyncService;
use tower::{Layer, ServiceExt};

/// Anything that answers HTTP requests.
pub type Endpoint = BoxCloneSyncService<Request<Body>, Response<Body>, BoxError>;

/// What a scenario tells a subject.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Needs {
    /// How long callers wait.
    pub patience: Duration,
    /// The dependency has a quota, and pacing should be on.
    pub pacing: bool,
    /// Its latency has a long tail, and hedging should be on.
    pub hedging: bool,
}

/// A way of protecting calls.
pub trait Subject {
    /// Wraps a client, with state of its own.
    fn client(&self, inner: Endpoint, needs: Needs) -> Endpoint;

    /// Wraps a server, with state of its own.
    fn server(&self, inner: Endpoint, _needs: Needs) -> Endpoint {
        inner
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

/// Seawall's standard stacks. The default has the built-in settings.
#[derive(Clone, Debug)]
pub struct Protected {
    policy: Policy,
    dependency: String,
    /// Pacing and hedging are turned on where a scenario calls for them.
    follows_needs: bool,
}

impl Protected {
    /// The stacks of `policy` as it stands, for the server and for `dependency`. Only a
    /// `deadline.total` that is longer than a scenario's callers wait is shortened to that.
    ///
    /// # Errors
    /// The first setting that cannot be used.
    pub fn new(policy: Policy, dependency: &str) -> Result<Self, SettingsError> {
        Seawall::new(policy.clone())?;
        Ok(Self { policy, dependency: dependency.to_owned(), follows_needs: false })
    }
}

impl Default for Protected {
    fn default() -> Self {
        Self { policy: Policy::new(), dependency: "simulated".to_owned(), follows_needs: true }
    }
}

impl Subject for Protected {
    fn client(&self, inner: Endpoint, needs: Needs) -> Endpoint {
        let follows_needs = self.follows_needs;
        let adjust = move |settings: &mut Settings| {
            let deadline = &mut settings.deadline;
            deadline.total = if follows_needs {
                needs.patience.into()
            } else {
                deadline.total.min(needs.patience.into())
            };
            deadline.attempt = deadline
                .attempt
                .get()
                .map_or(deadline.attempt, |_| deadline.attempt.min(deadline.total));
            settings.pace.adaptive |= follows_needs && needs.pacing;
            settings.hedge.enabled |= follows_needs && needs.hedging;
        };
        let policy = self.policy.clone().dependency(&self.dependency, adjust);
        // The policy has been checked, and the adjustment keeps it valid.
        let wall = Seawall::new(policy).unwrap_or_default();
        Endpoint::new(wall.dependency(&self.dependency).http().layer(inner).map_err(BoxError::from))
    }

    fn server(&self, inner: Endpoint, needs: Needs) -> Endpoint {
        let least = if self.follows_needs { needs.patience } else { Duration::ZERO };
        let outlast_callers = move |server: &mut Settings| {
            server.deadline.total = server.deadline.total.max(least.into())
        };
        let wall = Seawall::new(self.policy.clone().server(outlast_callers)).unwrap_or_default();
        Endpoint::new(wall.server().layer(inner).map_err(BoxError::from))
    }
}
