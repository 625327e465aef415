//! Whether a service should be sent traffic.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use serde::Serialize;

use super::check::Check;
use crate::Seawall;
use crate::state::Condition;

/// Answers readiness probes from the circuits, from shutdown and from checks of your own.
///
/// Each check runs in the background, a second after its last run ended, for as long as a clone of
/// this is kept. A probe reads the latest results, so a check that hangs cannot delay it.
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
    checks: Vec<Arc<NamedCheck>>,
}

struct NamedCheck {
    name: String,
    /// How the service stands while the check fails.
    severity: Standing,
    check: Check,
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
    /// Everything that is wrong.
    pub findings: Vec<Finding>,
}

/// One thing that is wrong. It never quotes an error, which could hold a secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The dependency or the check.
    pub name: String,
    /// How the service stands because of it.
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
        self.with_check(name, Standing::Degraded, timeout, check)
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
        self.with_check(name, Standing::NotReady, timeout, check)
    }

    /// Looks at the circuits and at the latest result of each check.
    ///
    /// It answers at once, except in a check's first 100 ms, when it waits for the first result. A
    /// check that has had no result by then counts as failed.
    pub async fn readiness(&self) -> Readiness {
        let checked = join_all(self.checks.iter().map(|check| check.finding())).await;
        let mut findings: Vec<_> = checked.into_iter().flatten().collect();
        let mut add = |name: &str, status, problem| {
            findings.push(Finding { name: name.to_owned(), status, problem })
        };
        for dependency in self.wall.dependencies() {
            let (name, settings) =
                (dependency.name().unwrap_or_default(), dependency.settings(None));
            let is_critical = settings.critical && !settings.observe_only;
            let severity = if is_critical { Standing::NotReady } else { Standing::Degraded };
            match dependency.condition() {
                Condition::Working => {}
                Condition::Impaired => add(name, Standing::Degraded, "a circuit is open"),
                Condition::Down => add(name, severity, "every circuit in use is open"),
            }
        }
        if self.is_shutting_down() {
            add("server", Standing::NotReady, "shutting down");
        }
        let status = findings.iter().map(|finding| finding.status).max().unwrap_or(Standing::Ready);
        Readiness { status, findings }
    }

    /// Whether shutdown has begun.
    #[must_use]
    pub fn is_shutting_down(&self) -> bool {
        self.wall.lifecycle().is_ending()
    }

    fn with_check<F, E>(
        mut self,
        name: &str,
        severity: Standing,
        timeout: Duration,
        check: impl Fn() -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
    {
        let run = Arc::new(move || check().map(|result| result.is_ok()).boxed());
        let check = Check::new(run, timeout);
        self.checks.push(Arc::new(NamedCheck { name: name.to_owned(), severity, check }));
        self
    }
}

impl NamedCheck {
    async fn finding(&self) -> Option<Finding> {
        let problem = self.check.problem().await?;
        Some(Finding { name: self.name.clone(), status: self.severity, problem })
    }
}

impl fmt::Debug for Probes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.checks.iter().map(|check| &check.name)).finish()
    }
}
