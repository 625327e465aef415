//! Times contenders in turn, many times over, and keeps each one's best.

use std::alloc::System;
use std::fmt::Debug;
use std::hint::black_box;
use std::sync::Barrier;
use std::time::{Duration, Instant};

use comfy_table::{Table, presets};
use stats_alloc::StatsAlloc;
use tokio::runtime::Runtime;
use tower::{Service, ServiceExt};

/// Counting costs four atomic operations an allocation, so only the benchmark that counts installs it.
pub static COUNTER: &StatsAlloc<System> = &stats_alloc::INSTRUMENTED_SYSTEM;

const CALLS: u32 = 2_000;
const ROUNDS: u32 = 100;

/// How the calls are made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// One after another, on one instance.
    InTurn,
    /// Each on a clone.
    Cloned,
    /// Each on a clone, in a task of its own.
    Spawned,
    /// On two threads at once.
    TwoThreads,
}

/// Makes so many calls, and says how long they took.
pub type Contender<'r> = Box<dyn FnMut(u32) -> Duration + 'r>;

/// The runtime that services use.
pub fn runtime() -> Runtime {
    tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap()
}

/// Calls `service` with what `request` makes, and gives each result to `finish`.
pub fn contender<'r, S, Req, Fut>(
    runtime: &'r Runtime,
    mode: Mode,
    service: S,
    request: impl Fn(u32) -> Req + Clone + Send + Sync + 'static,
    finish: impl Fn(Result<S::Response, S::Error>) -> Fut + Copy + Send + Sync + 'static,
) -> Contender<'r>
where
    S: Service<Req, Response: Send, Error: Debug + Send, Future: Send> + Clone + Send + 'static,
    Req: Send + 'static,
    Fut: Future<Output = ()> + Send,
{
    let batch = move |mut service: S, calls| {
        let request = request.clone();
        async move {
            let began = Instant::now();
            for index in 0..calls {
                let request = black_box(request(index));
                match mode {
                    Mode::InTurn | Mode::TwoThreads => {
                        let ready = service.ready().await.unwrap();
                        let result = ready.call(request).await;
                        finish(black_box(result)).await;
                    }
                    Mode::Cloned => finish(black_box(service.clone().oneshot(request).await)).await,
                    Mode::Spawned => {
                        let call = service.clone().oneshot(request);
                        tokio::spawn(async move { finish(black_box(call.await)).await })
                            .await
                            .unwrap();
                    }
                }
            }
            began.elapsed()
        }
    };
    Box::new(move |calls| {
        match mode {
            // In a task, each wake would rouse the other worker, at a cost that drowns the rest.
            Mode::InTurn | Mode::Cloned => return runtime.block_on(batch(service.clone(), calls)),
            Mode::Spawned => {
                return runtime.block_on(runtime.spawn(batch(service.clone(), calls))).unwrap();
            }
            Mode::TwoThreads => {}
        }
        let start = &Barrier::new(2);
        std::thread::scope(|scope| {
            let threads = [(); 2].map(|()| batch(service.clone(), calls * 5)).map(|batch| {
                scope.spawn(move || {
                    start.wait();
                    runtime.block_on(batch)
                })
            });
            threads.map(|thread| thread.join().unwrap()).into_iter().max().unwrap() / 5
        })
    })
}

/// Nanoseconds a call: the least of many interleaved rounds, or their median where threads must
/// overlap, since the least would be a round in which they did not.
pub fn times(contenders: &mut [Contender<'_>], mode: Mode) -> Vec<f64> {
    let mut samples = vec![Vec::new(); contenders.len()];
    for _ in 0..if mode == Mode::TwoThreads { ROUNDS / 4 } else { ROUNDS } {
        for (contender, samples) in contenders.iter_mut().zip(&mut samples) {
            samples.push(contender(CALLS).as_secs_f64() * 1e9 / f64::from(CALLS));
        }
    }
    let pick = |samples: Vec<f64>| {
        if mode == Mode::TwoThreads {
            median(samples)
        } else {
            samples.into_iter().fold(f64::MAX, f64::min)
        }
    };
    samples.into_iter().map(pick).collect()
}

/// Allocations a call, if [`COUNTER`] is the global allocator.
pub fn allocations(contender: &mut Contender<'_>) -> f64 {
    contender(CALLS);
    let before = COUNTER.stats();
    contender(CALLS);
    let change = COUNTER.stats() - before;
    (change.allocations + change.reallocations) as f64 / f64::from(CALLS)
}

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// An empty Markdown table.
pub fn table<'h>(header: impl IntoIterator<Item = &'h str>) -> Table {
    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN).set_header(header.into_iter().collect::<Vec<_>>());
    table
}

/// Whether the command line asks for `name`. With no words, it asks for everything.
pub fn is_wanted(name: &str) -> bool {
    let mut words = std::env::args().skip(1).filter(|word| !word.starts_with('-')).peekable();
    words.peek().is_none() || words.any(|word| name.contains(&word))
}
