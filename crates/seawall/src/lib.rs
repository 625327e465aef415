//! One failure policy for HTTP and gRPC clients and servers, as tower Layers.
//!
//! A [`Seawall`] holds a [`Policy`], and makes the standard stacks from it: one for the
//! [server](Seawall::server), and one for each [`Dependency`].
//!
//! ```
//! use hyper_util::{client::legacy::Client, rt::TokioExecutor};
//! use tower::Layer;
//!
//! let wall = seawall::Seawall::default();
//! let hyper = Client::builder(TokioExecutor::new()).build_http::<seawall::Body>();
//!
//! // Deadlines, safe retries, circuits and a bulkhead, in the right order.
//! let payments = wall.dependency("payments").http().layer(hyper);
//! ```
//!
//! Each layer also stands alone, in any order: [`FallbackLayer`], [`DeadlineLayer`],
//! [`RetryLayer`], [`CircuitLayer`] and [`BulkheadLayer`].
//!
//! | To protect | Use |
//! |---|---|
//! | A hyper client | [`Dependency::http`] |
//! | A reqwest or tonic client | the `seawall-reqwest` or `seawall-tonic` crate |
//! | An axum, hyper or tonic server | [`Seawall::server`] |
//! | Any other `Service` | [`Dependency::stack`] with [`Custom`] |
//! | A closure | [`Dependency::operation`] |
//!
//! Calls need a tokio runtime with its timer enabled, and follow paused time in tests.

mod bulkhead;
mod cause;
mod circuit;
mod clock;
pub mod deadline;
mod dependency;
mod engine;
mod error;
mod error_kind;
mod event;
mod fallback;
pub mod fault;
#[cfg(feature = "file")]
pub mod file;
mod grpc;
mod hedge;
pub mod http;
pub mod ops;
mod options;
mod pace;
mod policy;
mod protocol;
mod random;
mod report;
mod retry;
mod scope;
mod stack;
mod validity;
mod wall;

pub use seawall_core::circuit::State as CircuitState;
pub use seawall_core::retry::Stop;
pub use seawall_core::settings::{Settings, SettingsError};
pub use seawall_core::{Effect, Health, Turnover, Verdict};

pub use self::bulkhead::{Bulkhead, BulkheadLayer};
pub use self::circuit::{Circuit, CircuitLayer};
pub use self::deadline::layer::{DeadlineLayer, Timed};
pub use self::dependency::Dependency;
pub use self::error::Error;
pub use self::error_kind::{ErrorKind, TimeLimit};
pub use self::event::{Event, EventKind, Observer};
#[cfg(feature = "stale")]
pub use self::fallback::StaleCache;
pub use self::fallback::{Fallback, FallbackLayer, Ladder, Reconciled, Rung};
pub use self::http::body::Body;
pub use self::options::{Declared, Options};
pub use self::policy::Policy;
pub use self::protocol::Custom;
pub use self::random::seed_jitter;
pub use self::report::{Degraded, Report, Reported};
pub use self::retry::{Retry, RetryLayer};
pub use self::stack::{Client, ClientLayer, Operation, Server, ServerLayer};
pub use self::validity::Validity;
pub use self::wall::Seawall;

/// The types of the fields of [`Settings`].
pub mod settings {
    pub use seawall_core::settings::{
        Backoff, BudgetSettings, BulkheadSettings, CircuitSettings, DeadlineSettings,
        FallbackSettings, HeaderFormat, HedgeSettings, Jitter, Limit, PaceSettings, Priority, Rate,
        RetrySettings, Statuses, Window,
    };
}

/// The generic types behind the layers, for naming them in fields and bounds.
pub mod types {
    pub use crate::engine::{ResponseFuture, StageLayer, StageService};
    pub use crate::protocol::{Markable, Protocol, Receive, Replay};
    pub use crate::stack::{ClientStages, Run, Runner, ServerStages, WithFallback};
}

/// Any error. An inner service's error must convert into it.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
