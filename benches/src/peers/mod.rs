//! The peers, each used as its own documentation shows.

pub mod by_hand;
pub mod resilience;
pub mod seatbelt;
pub mod tower;

use std::time::Duration;

pub const TIMEOUT: Duration = Duration::from_secs(30);
pub const LIMIT: usize = 1024;

/// A service that can be called from any task.
pub trait Peer<Req, Res>:
    ::tower::Service<Req, Response = Res, Error: std::fmt::Debug + Send, Future: Send + 'static>
    + Clone
    + Send
    + Sync
    + 'static
{
}

impl<S, Req, Res> Peer<Req, Res> for S where
    S: ::tower::Service<Req, Response = Res, Error: std::fmt::Debug + Send, Future: Send + 'static>
        + Clone
        + Send
        + Sync
        + 'static
{
}
