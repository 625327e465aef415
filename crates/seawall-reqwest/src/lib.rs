//! A reqwest client under a [Seawall](seawall) policy.
//!
//! [`Client`] has reqwest's builder methods, and sends every request through the standard stack
//! of one dependency.
//!
//! ```no_run
//! # async fn charge(id: u64, order: &[u32]) -> Result<(), seawall::BoxError> {
//! let wall = seawall::Seawall::default();
//! let payments = seawall_reqwest::Client::new(wall.dependency("payments"))?;
//!
//! let request = payments.post("https://payments.internal/charges").json(&order);
//! let response = request.operation("charge").idempotency_key(id).send().await?;
//! println!("attempts: {}", seawall::Report::of(response.extensions()).attempts);
//! # Ok(()) }
//! ```
//!
//! To stack layers by hand, put them around a [`Transport`].
//!
//! TLS is rustls unless the default features are turned off. The other features are reqwest's own.

mod builder;
mod client;
mod convert;
mod error;
mod redirect;
mod relay;
mod request;
mod transport;

pub use reqwest;

pub use self::builder::ClientBuilder;
pub use self::client::Client;
pub use self::error::{error_for_status, response_error};
pub use self::request::RequestBuilder;
pub use self::transport::{Transport, TransportFuture};
