//! The allocations that a call makes beyond those of the bare service, and the memory that state takes.

use std::alloc::System;
use std::future::pending;

use futures_util::FutureExt;
use seawall::{Custom, Seawall};
use seawall_benches::race::{COUNTER, Mode, allocations, is_wanted, runtime, table};
use seawall_benches::work::{Failed, HttpRequest, Leaf, Work, http_request};
use seawall_benches::workloads::{self, CONTENDERS};
use stats_alloc::StatsAlloc;
use tower::{Layer, Service, ServiceExt, service_fn};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = COUNTER;

fn main() {
    let runtime = runtime();
    let mut table = table(["Allocations"].into_iter().chain(CONTENDERS));
    let workloads = workloads::all(&runtime).into_iter();
    for workload in
        workloads.filter(|workload| is_wanted(workload.name) && workload.mode != Mode::TwoThreads)
    {
        let mut counts = [None; CONTENDERS.len()];
        for (index, mut contender) in workload.contenders {
            counts[index] = Some((allocations(&mut contender) - counts[0].unwrap_or(0.0)).max(0.0));
        }
        let cells = counts.map(|count| count.map_or("-".to_owned(), |count| format!("{count:.0}")));
        table.add_row([workload.name.to_owned()].into_iter().chain(cells));
    }
    println!("{table}\n");
    runtime.block_on(memory());
}

fn bytes_in_use() -> f64 {
    let stats = COUNTER.stats();
    stats.bytes_allocated as f64 - stats.bytes_deallocated as f64
}

async fn memory() {
    let wall = Seawall::default();
    for keys in [1_000, 10_000] {
        let (client, before) = (
            wall.dependency(&keys.to_string()).http().layer(Leaf { pends: false }),
            bytes_in_use(),
        );
        for key in 0..keys {
            let mut request = http_request(key);
            request
                .extensions_mut()
                .insert(seawall::Options::new().operation(format!("operation-{key}")));
            client.clone().oneshot(request).await.unwrap();
        }
        println!("bytes per key, of {keys}: {:.0}", (bytes_in_use() - before) / f64::from(keys));
    }

    let hung = service_fn(|_: u64| pending::<Result<u64, Failed>>());
    in_flight(
        "call",
        wall.dependency("calls").stack(Custom::new().idempotent()).layer(hung),
        u64::from,
    );
    let hung =
        service_fn(|_: HttpRequest| pending::<Result<<HttpRequest as Work>::Response, Failed>>());
    in_flight("HTTP call", wall.dependency("http").http().layer(hung), http_request);
}

fn in_flight<Req>(name: &str, mut client: impl Service<Req>, request: fn(u32) -> Req) {
    let before = bytes_in_use();
    let mut calls: Vec<_> = (0..1000).map(|index| Box::pin(client.call(request(index)))).collect();
    assert!(calls.iter_mut().all(|call| call.now_or_never().is_none()));
    println!("bytes per {name} in flight: {:.0}", (bytes_in_use() - before) / 1000.0);
}
