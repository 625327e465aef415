//! Running a service: readiness, a view of all state, metrics and shutdown.

mod check;
#[cfg(feature = "metrics")]
mod metrics;
mod probes;
mod shutdown;
mod snapshot;

pub use self::probes::{Finding, Probes, Readiness, Standing};
pub use self::shutdown::{Drained, Shutdown};
pub use self::snapshot::{DependencyStatus, Snapshot};
pub use crate::lifecycle::{InFlight, hold_shutdown};
pub use crate::state::KeyStatus;
