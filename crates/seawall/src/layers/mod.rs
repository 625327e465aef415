//! The public layers, their services and their futures. Each names the steps that it runs.

mod alone;
mod bulkhead;
mod circuit;
mod client;
mod deadline;
mod fallback;
mod operation;
mod retry;
mod server;
mod service;

pub use self::bulkhead::{Bulkhead, BulkheadFuture, BulkheadLayer};
pub use self::circuit::{Circuit, CircuitFuture, CircuitLayer};
pub use self::client::{Client, ClientFallback, ClientFallbackLayer, ClientFuture, ClientLayer};
pub use self::deadline::{DeadlineLayer, Timed, TimedFuture};
pub use self::fallback::{Fallback, FallbackFuture, FallbackLayer};
pub use self::operation::{Operation, Run, Runner};
pub use self::retry::{Retry, RetryFuture, RetryLayer};
pub use self::server::{
    Server, ServerFallback, ServerFallbackFuture, ServerFallbackLayer, ServerFuture, ServerLayer,
};
