//! Running a service: readiness, a view of all state, metrics and shutdown.

mod check;
mod lifecycle;
#[cfg(feature = "metrics")]
mod metrics;
mod probes;
mod shutdown;
mod snapshot;

pub use self::lifecycle::InFlight;
pub(crate) use self::lifecycle::Lifecycle;
pub use self::probes::{Finding, Probes, Readiness, Standing};
pub use self::shutdown::{Drained, Shutdown};
pub use self::snapshot::{DependencyStatus, Snapshot};
pub use crate::dependency::KeyStatus;
