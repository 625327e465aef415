//! The decisions behind [Seawall](https://docs.rs/seawall): when to retry, how long to wait,
//! when a circuit opens and who gets the next slot.
//!
//! Nothing here knows of a runtime or a protocol. Time and randomness are arguments, so each
//! rule can be tested on its own. Applications use the `seawall` crate instead.

pub mod adaptive;
pub mod backoff;
pub mod budget;
pub mod circuit;
pub mod default_limit;
pub mod hedge;
pub mod latency;
pub mod limiter;
pub mod outlook;
pub mod pace;
pub mod patience;
pub mod retry;
pub mod settings;
mod sync;
mod time;
mod verdict;

pub use time::{Nanos, Time};
pub use verdict::{Effect, Health, Turnover, Verdict};
