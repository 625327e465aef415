//! The facts about one request: its key, whether it is safe to repeat, and its upload's progress.

mod intent;
mod key;
mod options;
mod upload;

pub(crate) use self::intent::{Intent, Overrides, Safety};
pub(crate) use self::key::{Existence, Key, Names, Origin, OwnedKey, RequestLine, Target};
pub use self::options::{Declared, Options};
pub(crate) use self::upload::{Phase, Progress, Upload};
