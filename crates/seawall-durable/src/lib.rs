//! Writes that happen once, and failed work that is never lost, for [Seawall](seawall).
//!
//! - A [`Ledger`] remembers each idempotency key. [`IdempotencyLayer`] puts it in front of HTTP and
//!   gRPC handlers, and [`Ledger::once`] in front of anything else.
//! - An [`Outbox`] stores work, and a worker delivers it later.
//!
//! Both can write in a database transaction of your own, so that they commit with your data.
//!
//! ```no_run
//! # async fn charge() {}
//! # async fn app() -> Result<axum::Router, seawall::BoxError> {
//! use seawall_durable::{IdempotencyLayer, Ledger, SqlStore};
//!
//! #[derive(Clone)]
//! struct Account(String); // from your authentication layer
//!
//! let ledger = Ledger::new(SqlStore::open("sqlite://payments.db").await?);
//! let once = IdempotencyLayer::new(ledger, |request| Some(request.extensions.get::<Account>()?.0.clone()));
//! Ok(axum::Router::new().route("/charges", axum::routing::post(charge)).layer(once))
//! # }
//! ```

mod health;
pub mod ledger;
#[cfg(feature = "metrics")]
mod metrics;
pub mod outbox;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
mod sql;
mod store;
mod text;
mod wire;

pub use self::ledger::{IdempotencyLayer, Ledger, Receipt};
pub use self::outbox::{Failure, Message, Outbox};
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub use self::sql::{Database, Dialect, FORMAT_VERSION, SqlStore};
pub use self::store::{Count, Filter, Millis, Page, StoreError};
