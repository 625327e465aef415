//! Policies from TOML files and the environment.
//!
//! ```no_run
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), seawall::BoxError> {
//! use seawall::{Seawall, file::PolicyFiles};
//!
//! let wall = Seawall::from_files(PolicyFiles::new(["platform.toml", "service.toml"]))?;
//! tokio::spawn(wall.watch_files());
//! # Ok(()) }
//! ```

mod document;
mod environment;
mod error;
mod explain;
mod idle_keys;
mod load;
mod reload;
#[cfg(feature = "schema")]
mod schema;

pub use self::error::LoadError;
pub use self::explain::{Explained, ExplainedValue};
pub use self::load::{LoadedPolicy, PolicyFiles};
#[cfg(feature = "schema")]
pub use self::schema::json_schema;
