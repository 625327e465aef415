//! Fault scenarios for [Seawall](seawall), in virtual time.
//!
//! Each [`Scenario`] sends traffic through a [`Subject`] to a simulated server, and measures what
//! callers got. The subject is the real layers, used through their public API, and the same seed
//! gives the same result.
//!
//! ```
//! use seawall_sim::{Conditions, Protected, scenarios};
//!
//! let blips = &scenarios::faults()[0];
//! let figures = blips.measure(&Protected::default(), Conditions::default(), 1..=1)?;
//! assert!(figures.iter().all(|figure| figure.meets_target(None)));
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! A policy can be tuned to fixed scenarios, so a [`Search`] also compares subjects on scenarios
//! that are drawn at random.
//!
//! ```
//! use seawall_sim::{Draw, PlainRetries, Protected, Search};
//!
//! let subjects = [("Plain retries", &PlainRetries as _), ("Seawall", &Protected::default() as _)];
//! let search = Search::run((1..=3).map(Draw::new), &subjects)?;
//! println!("{}", search.summary_table(|_| true));
//! # Ok::<(), std::io::Error>(())
//! ```

mod backend;
mod callers;
mod clock;
mod draw;
mod latency;
mod layout;
mod measure;
mod plain;
mod protected;
mod reply;
mod scenario;
pub mod scenarios;
mod search;
mod server;
mod subject;
mod table;
mod timeline;
mod trace;
mod traffic;

pub use self::clock::Conditions;
pub use self::draw::Draw;
pub use self::measure::{Figure, Group, Measure, Target};
pub use self::plain::{PlainRetries, is_repeatable, is_transient, was_not_applied};
pub use self::protected::Protected;
pub use self::scenario::Scenario;
pub use self::search::{Search, Summary};
pub use self::subject::{Bare, Endpoint, Named, Needs, Subject};
pub use self::table::{Comparison, Row};
pub use self::timeline::Timeline;
pub use self::trace::Trace;
