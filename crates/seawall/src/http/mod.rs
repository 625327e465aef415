//! The protocols for HTTP and gRPC clients and servers.
//!
//! One protocol serves both: a request whose content type is `application/grpc` is read by gRPC's
//! rules. The `::http()` constructor of each layer uses [`Http`], and `::server()` uses [`Inbound`].

pub(crate) mod body;
mod classifier;
mod client;
mod conflict;
pub(crate) mod grpc;
mod handover;
pub(crate) mod headers;
mod health_check;
mod problem;
mod render;
mod request;
mod response;
mod rules;
mod saved;
mod server;
#[cfg(feature = "stale")]
pub(crate) mod stale;
mod status;
mod upload;
mod validation;

pub use self::body::ReplayBody;
pub use self::client::Http;
pub use self::problem::{problem, state_effect, stated_effect};
pub use self::rules::{Redirected, is_grpc, is_harmless_header, verdict, verdict_on_error};
pub use self::server::Inbound;
#[cfg(feature = "stale")]
pub use self::stale::{Witness, WitnessLayer, witness};
