//! Writes that happen once, and failed work that is never lost, for [Seawall](seawall).
//!
//! - A [`Ledger`] remembers each idempotency key. [`IdempotencyLayer`] puts it in front of HTTP and
//!   gRPC handlers, and [`Ledger::once`] in front of anything else.
//! - An [`Outbox`] stores work that failed, and a worker delivers it later.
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

pub mod ledger;
pub mod outbox;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
mod sql;
mod store;
mod wire;

pub use self::ledger::{IdempotencyLayer, Ledger, Receipt};
pub use self::outbox::{Message, Outbox};
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub use self::sql::{FORMAT_VERSION, SqlStore};
pub use self::store::{Millis, Page, StoreError};
