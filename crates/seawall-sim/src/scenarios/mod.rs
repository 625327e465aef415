//! The scenarios.
//!
//! Unless its name says otherwise, each has 200 calls a second from callers who wait 1 s, to a
//! server that takes about 20 ms. Ten seconds of health are followed by sixty that are measured.

mod faults;
mod healthy;

use http::Method;

pub use self::faults::faults;
pub use self::healthy::healthy;
use crate::backend::Backend;
use crate::scenario::Layout;
use crate::traffic::Traffic;
use crate::{Measure, Needs, Scenario, Target};

const END: f64 = 60.0;

impl Scenario {
    fn new(name: &'static str, backend: Backend) -> Self {
        let traffic = Traffic {
            rate: |_| 200.0,
            peak: 200.0,
            batch: 0,
            period: -10.0..END,
            patience: 1.0,
            method: Method::GET,
            operations: 1,
            sends_deadline: false,
            pause: 0.0,
        };
        Self {
            name,
            traffic,
            backend,
            layout: Layout::Client,
            needs: Needs::default(),
            targets: Vec::new(),
        }
    }

    fn rate(self, peak: f64, rate: fn(f64) -> f64) -> Self {
        self.with(|scenario| (scenario.traffic.peak, scenario.traffic.rate) = (peak, rate))
    }

    fn patience(self, seconds: f64) -> Self {
        self.with(|scenario| scenario.traffic.patience = seconds)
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
