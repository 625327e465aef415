//! Fault scenarios for [Seawall](seawall), in virtual time.
//!
//! Each [`Scenario`] sends open-loop traffic through a [`Subject`] to a simulated server, and
//! measures what callers got. The subject is the real layers, used through their public API, and
//! the same seed gives the same result.
//!
//! ```
//! use seawall_sim::{Conditions, Protected, scenarios};
//!
//! let blips = &scenarios::faults()[0];
//! let figures = blips.measure(&Protected::default(), Conditions::default(), 1..=1)?;
//! assert!(figures.iter().all(|figure| figure.meets_target(None)));
//! # Ok::<(), std::io::Error>(())
//! ```

mod backend;
mod latency;
mod measure;
mod scenario;
pub mod scenarios;
mod subject;
mod table;
mod traffic;

pub use self::measure::{Figure, Measure, Target};
pub use self::scenario::{Conditions, Scenario};
pub use self::subject::{Bare, Endpoint, Needs, Protected, Subject};
pub use self::table::{Comparison, Row};
pub use self::traffic::Trace;
