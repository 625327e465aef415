//! The one Layer, Service and Future, which run a stage or a nest of them.

mod attempt;
mod call;
mod ending;
mod future;
mod layer;
mod outcome;
mod race;
mod service;
mod span;
mod stage;
mod track;
mod vetting;

pub(crate) use self::call::Call;
pub use self::future::ResponseFuture;
pub use self::layer::StageLayer;
pub(crate) use self::outcome::Outcome;
pub use self::service::StageService;
pub(crate) use self::stage::{Entry, Flow, Nest, Stage};
pub(crate) use self::vetting::Vetting;
