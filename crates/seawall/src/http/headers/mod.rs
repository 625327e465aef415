//! The headers that Seawall reads and writes.

pub(crate) mod deadline;
pub(crate) mod degraded;
pub(crate) mod harmless;
pub(crate) mod idempotency;
pub(crate) mod rate_limit;
pub(crate) mod retry;
