//! What the integration tests share.

pub mod echo;
pub mod loopback;
