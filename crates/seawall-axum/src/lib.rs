//! [Seawall](seawall) for axum.
//!
//! The server stack, and the server form of each layer, mount with a plain `Router::layer`. This
//! crate turns on the `axum` feature of `seawall`, so that matched paths name operations and `?`
//! turns a [`seawall::Error`] into a response. It adds the [`Deadline`] extractor, and the [`health`]
//! and [`status`] routes.
//!
//! ```
//! use axum::{Router, extract::State, routing::get};
//! use seawall::Seawall;
//! use seawall_axum::Deadline;
//!
//! # async fn count_stock() -> std::io::Result<u32> { Ok(3) }
//! async fn stock(State(wall): State<Seawall>, deadline: Deadline) -> Result<String, seawall::Error> {
//!     let count = wall.dependency("db").operation("count").read_only().run(count_stock).await?;
//!     Ok(format!("{count} in stock, with {:?} to spare", deadline.remaining()))
//! }
//!
//! let wall = Seawall::default();
//! let app: Router = Router::new().route("/stock", get(stock)).layer(wall.server()).with_state(wall);
//! ```

mod deadline;
mod routes;

pub use self::deadline::Deadline;
pub use self::routes::{health, status};
