//! What the benchmarks share: the peers, the workloads and the stopwatch.

pub mod peers;
pub mod race;
pub mod subjects;
pub mod work;
pub mod workloads;
