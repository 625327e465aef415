//! How long simulated work takes. All times are in seconds of the unscaled scenario.

use std::sync::Arc;

use rand::RngExt;
use rand::rngs::SmallRng;
use rand_distr::StandardNormal;

/// Draws the latency of a call that arrives at the given time.
pub(crate) type Latency = Arc<dyn Fn(f64, &mut SmallRng) -> f64 + Send + Sync>;

pub(crate) fn lognormal(median: f64, sigma: f64, random: &mut SmallRng) -> f64 {
    median * (sigma * random.sample::<f64, _>(StandardNormal)).exp()
}

pub(crate) fn usual(_: f64, random: &mut SmallRng) -> f64 {
    lognormal(0.020, 0.25, random)
}

pub(crate) fn job(_: f64, random: &mut SmallRng) -> f64 {
    random.random_range(0.010..0.030)
}
