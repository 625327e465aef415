//! The fixed scenarios.
//!
//! Unless its name says otherwise, each has 200 calls a second to a server that takes about 20 ms,
//! and ten seconds of health are followed by sixty that are measured. In [`faults`] and [`healthy`]
//! the deadline is 1 s, and in [`outcomes`] it is Seawall's default.

mod faults;
mod healthy;
mod outcomes;

use std::sync::Arc;

pub use self::faults::faults;
pub use self::healthy::healthy;
pub use self::outcomes::outcomes;
use crate::backend::Backend;
use crate::layout::Layout;
use crate::traffic::Traffic;
use crate::{Measure, Scenario, Target};

const END: f64 = 60.0;

/// Every fixed scenario.
#[must_use]
pub fn all() -> Vec<Scenario> {
    [faults(), healthy(), outcomes()].concat()
}

impl Scenario {
    /// 200 calls a second, with a deadline of 1 s.
    fn usual(name: &'static str, backend: Backend) -> Self {
        Self::new(name, Traffic::steady(200.0, -10.0..END), backend).deadline(1.0)
    }

    fn rate(self, peak: f64, rate: impl Fn(f64) -> f64 + Send + Sync + 'static) -> Self {
        self.with(|scenario| {
            (scenario.traffic.peak, scenario.traffic.rate) = (peak, Arc::new(rate))
        })
    }

    fn deadline(self, seconds: f64) -> Self {
        self.with(|scenario| scenario.traffic.deadline = Some(seconds))
    }

    fn layout(self, layout: Layout) -> Self {
        Self { layout, ..self }
    }

    fn target(self, measure: Measure, target: Target) -> Self {
        self.with(|scenario| scenario.targets.push((measure, target)))
    }

    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }
}
