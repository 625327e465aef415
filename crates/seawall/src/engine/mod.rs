//! The one Layer, Service and Future, which run a stage or a nest of them.

mod call;
mod future;
mod layer;
mod outcome;
mod service;
mod stage;

pub(crate) use self::call::Call;
pub use self::future::ResponseFuture;
pub use self::layer::StageLayer;
pub(crate) use self::outcome::Outcome;
pub use self::service::StageService;
pub(crate) use self::stage::{Entry, Flow, Nest, Stage};
