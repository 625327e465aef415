//! Running a service: readiness, a view of all state, metrics and shutdown.

#[cfg(feature = "metrics")]
mod metrics;
mod probes;
mod shutdown;
mod snapshot;

pub use self::probes::{Finding, Probes, Readiness, Standing};
pub(crate) use self::shutdown::Lifecycle;
pub use self::shutdown::{Drained, InFlight, Shutdown};
pub use self::snapshot::{DependencyStatus, Snapshot};
pub use crate::dependency::KeyStatus;
