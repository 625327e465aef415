//! Whether a service should be sent traffic.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use seawall_core::Time;
use serde::Serialize;
use tokio::sync::Mutex;

use crate::dependency::Condition;
use crate::{Seawall, clock, deadline};

/// How long the result of a check is reused, so that probes cannot overload what they check.
const CACHED_FOR: Duration = Duration::from_secs(1);

/// Answers readiness probes from the circuits, from shutdown and from checks of your own.
///
/// ```
/// # async fn ping() -> std::io::Result<()> { Ok(()) }
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// let wall = seawall::Seawall::default();
/// let probes = wall.probes().critical_check("database", std::time::Duration::from_secs(1), ping);
/// assert!(probes.readiness().await.is_ready());
/// # }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Probes {
    wall: Seawall,
    checks: Vec<Arc<Check>>,
}

struct Check {
    name: String,
    /// What its failure makes of the service.
    severity: Standing,
    timeout: Duration,
    run: Box<dyn Fn() -> BoxFuture<'static, bool> + Send + Sync>,
    /// Its problem, if it had one, and until when that stands. Locked while it runs.
    latest: Mutex<Option<(Option<&'static str>, Time)>>,
}

/// How a service, or a part of it, is doing. Worse compares as greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Standing {
    /// All is well.
    Ready,
    /// Something is wrong, but traffic is still welcome.
    Degraded,
    /// Traffic should go elsewhere.
    NotReady,
}

/// The answer to a readiness probe.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Readiness {
    /// The worst of the findings.
    pub status: Standing,
    /// All that is wrong.
    pub findings: Vec<Finding>,
}

/// One thing that is wrong. It never quotes an error, which could hold a secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The dependency or the check.
    pub name: String,
    /// What it makes of the service.
    pub status: Standing,
    /// What is wrong with it.
    pub problem: &'static str,
}

impl Readiness {
    /// Whether traffic is welcome.
    #[must_use]
    pub fn is_ready(&self) -> bool {
        self.status != Standing::NotReady
    }
}

impl Seawall {
    /// Probes that follow this service's circuits and its shutdown.
    pub fn probes(&self) -> Probes {
        Probes { wall: self.clone(), checks: Vec::new() }
    }
}

impl Probes {
    /// Adds a check whose failure shows the service as degraded.
    pub fn check<F, E>(
        self,
        name: &str,
        timeout: Duration,
        check: impl Fn() -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
    {
        self.with(name, Standing::Degraded, timeout, check)
    }

    /// Adds a check whose failure makes the service not ready.
    pub fn critical_check<F, E>(
        self,
        name: &str,
        timeout: Duration,
        check: impl Fn() -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
    {
        self.with(name, Standing::NotReady, timeout, check)
    }

    /// Runs the checks together, unless they ran within the last second, and looks at the circuits.
    pub async fn readiness(&self) -> Readiness {
        let checked = join_all(self.checks.iter().map(|check| check.finding())).await;
        let mut findings: Vec<_> = checked.into_iter().flatten().collect();
        let mut note = |name: &str, status, problem| {
            findings.push(Finding { name: name.to_owned(), status, problem })
        };
        for dependency in self.wall.dependencies() {
            let (name, settings) =
                (dependency.name().unwrap_or_default(), dependency.settings(None));
            let counts = settings.critical && !settings.observe_only;
            let severity = if counts { Standing::NotReady } else { Standing::Degraded };
            match dependency.condition() {
                Condition::Working => {}
                Condition::Impaired => note(name, Standing::Degraded, "a circuit is open"),
                Condition::Down => note(name, severity, "every circuit in use is open"),
            }
        }
        if self.is_shutting_down() {
            note("server", Standing::NotReady, "shutting down");
        }
        let status = findings.iter().map(|finding| finding.status).max().unwrap_or(Standing::Ready);
        Readiness { status, findings }
    }

    /// Whether shutdown has begun.
    #[must_use]
    pub fn is_shutting_down(&self) -> bool {
        self.wall.lifecycle().is_ending()
    }

    fn with<F, E>(
        mut self,
        name: &str,
        severity: Standing,
        timeout: Duration,
        check: impl Fn() -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
    {
        let run = Box::new(move || check().map(|result| result.is_ok()).boxed());
        self.checks.push(Arc::new(Check {
            name: name.to_owned(),
            severity,
            timeout,
            run,
            latest: Mutex::default(),
        }));
        self
    }
}

impl Check {
    async fn finding(&self) -> Option<Finding> {
        let mut latest = self.latest.lock().await;
        if latest.is_none_or(|(_, until)| clock::now() >= until) {
            // The result is shared, so one impatient prober's deadline must not decide it.
            let run =
                AssertUnwindSafe(deadline::detach(async { (self.run)().await })).catch_unwind();
            let problem = match tokio::time::timeout(self.timeout, run).await {
                Ok(Ok(true)) => None,
                Ok(_) => Some("the check failed"),
                Err(_) => Some("the check timed out"),
            };
            *latest = Some((problem, clock::now() + CACHED_FOR));
        }
        Some(Finding { problem: (*latest)?.0?, name: self.name.clone(), status: self.severity })
    }
}

impl fmt::Debug for Probes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.checks.iter().map(|check| &check.name)).finish()
    }
}
