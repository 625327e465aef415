//! What the integration tests share.

pub mod echo;
pub mod loopback;
pub mod mock;
pub mod postgres;
pub mod prelude;

/// Compiles every example in the README and the manual.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
mod manual {
    include!(concat!(env!("OUT_DIR"), "/pages.rs"));
}
