//! Deadlines, and how they follow a call from hop to hop.
//!
//! A server layer makes the caller's deadline the *current* one while the handler runs. Every
//! Seawall call that the handler makes keeps to it and passes on what is left, with no code.
//!
//! The current deadline belongs to a task. Use [`carry`] to take it into a spawned one, and
//! [`detach`] for work that should outlive the request.
//!
//! ```
//! use std::time::Duration;
//! use seawall::deadline::{self, Deadline};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
//! let second = Duration::from_secs(1);
//! Deadline::after(second).scope(async {
//!     assert_eq!(deadline::remaining(), Some(second));
//!
//!     let carried = tokio::spawn(deadline::carry(async { deadline::remaining() }));
//!     assert_eq!(carried.await.ok(), Some(Some(second)));
//!
//!     assert_eq!(deadline::detach(async { deadline::remaining() }).await, None);
//! }).await;
//! # }
//! ```

mod current;
mod due;
mod scope;
pub(crate) mod situation;

pub use self::current::{Deadline, Scoped, carry, detach, remaining};
pub(crate) use self::due::{Deadlines, Due};
pub(crate) use self::scope::{Enclosing, Entered, Feedback, Scope};
