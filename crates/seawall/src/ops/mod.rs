//! Running a service: readiness, a view of all state, metrics and shutdown.

#[cfg(feature = "metrics")]
mod metrics;
mod probes;
mod shutdown;
mod snapshot;

pub use self::probes::{Finding, Probes, Readiness, Standing};
pub use self::shutdown::{Drained, Shutdown};
pub(crate) use self::shutdown::{InFlight, Lifecycle};
pub use self::snapshot::{DependencyStatus, Snapshot};
pub use crate::dependency::KeyStatus;
