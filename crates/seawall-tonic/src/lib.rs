//! [Seawall](seawall) for tonic.
//!
//! A client wraps its `Channel` with [`client`]. Each method gets its own circuit, and errors
//! reach the caller as a `Status` with the right code.
//!
//! ```
//! use seawall::{Policy, Seawall};
//! use tonic::transport::Channel;
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), seawall::BoxError> {
//! // gRPC does not say which methods are safe to repeat, so the policy does.
//! let policy = Policy::new().operation("inventory", "shop.Inventory/Count", |count| count.read_only = true);
//! let wall = Seawall::new(policy)?;
//!
//! let channel = Channel::from_static("http://inventory:50051").connect_lazy();
//! let channel = seawall_tonic::client(wall.dependency("inventory"), channel);
//! // InventoryClient::new(channel)
//! # Ok(()) }
//! ```
//!
//! A server needs nothing from here but the `tonic` feature of `seawall`, which this crate turns
//! on: `Server::builder().layer(wall.server())`. In a handler, `?` turns a [`seawall::Error`] into
//! a `Status`.

mod health;

use seawall::{Client, Dependency};
use tonic::transport::Channel;
use tower_layer::Layer;

pub use self::health::{ProbedHealth, health};

/// A channel under a dependency's policy, to give to a generated client.
pub type ProtectedChannel<S = Channel> = Client<S>;

/// Puts `channel` under the standard stack of `dependency`.
///
/// Layers that must run on every attempt go around `channel` before it is passed here.
pub fn client<S>(dependency: Dependency, channel: S) -> ProtectedChannel<S> {
    dependency.http().layer(channel)
}
