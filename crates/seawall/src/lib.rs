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

// Each group of modules imports only from the groups above it, which a test checks.
mod cause;
mod clock;
pub mod deadline;
mod error;
mod error_kind;
mod event;
mod lifecycle;
mod random;
mod report;
mod request;
mod transport;
mod validity;

mod policy;
mod protocol;
mod state;

mod attempt;
mod call;

mod fallback;
mod hedge;
mod retry;
mod total;

mod custom;
pub mod http;

mod layers;
mod wall;

pub mod fault;
#[cfg(feature = "file")]
pub mod file;
pub mod ops;

pub use seawall_core::circuit::State as CircuitState;
pub use seawall_core::retry::Stop;
pub use seawall_core::settings::{Settings, SettingsError};
pub use seawall_core::{Effect, Health, Turnover, Verdict};

pub use self::attempt::attempts_on_this_thread;
pub use self::custom::Custom;
pub use self::error::Error;
pub use self::error_kind::{ErrorKind, TimeLimit};
pub use self::event::{Event, EventKind, Observer};
#[cfg(feature = "stale")]
pub use self::fallback::StaleCache;
pub use self::fallback::{Ladder, Reconciled, Rung};
pub use self::http::body::Body;
pub use self::layers::{
    Bulkhead, BulkheadLayer, Circuit, CircuitLayer, Client, ClientFallback, ClientFallbackLayer,
    ClientLayer, DeadlineLayer, Fallback, FallbackLayer, Operation, Retry, RetryLayer, Server,
    ServerFallback, ServerFallbackLayer, ServerLayer, Timed,
};
pub use self::policy::Policy;
pub use self::random::seed_jitter;
pub use self::report::{Degraded, Report, Reported};
pub use self::request::{Declared, Options};
pub use self::state::Dependency;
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

/// The futures of the services, for naming them in fields and bounds.
pub mod future {
    pub use crate::layers::{
        BulkheadFuture, CircuitFuture, ClientFuture, FallbackFuture, RetryFuture, Run,
        ServerFallbackFuture, ServerFuture, TimedFuture,
    };
}

/// The traits and helper types in the layers' signatures.
pub mod types {
    pub use crate::custom::Output;
    pub use crate::layers::Runner;
    pub use crate::protocol::{Markable, Protocol, Receive, Replay};
}

/// Any error. An inner service's error must convert into it.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
