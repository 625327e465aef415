//! What a call costs, in nanoseconds over the bare service, beside the peers.

use seawall_benches::race::{is_wanted, runtime, table, times};
use seawall_benches::workloads::{self, CONTENDERS};

fn main() {
    let runtime = runtime();
    let mut table =
        table(["Workload"].into_iter().chain(CONTENDERS).chain(["Best peer / Seawall"]));
    for workload in workloads::all(&runtime).into_iter().filter(|workload| is_wanted(workload.name))
    {
        let (indices, mut contenders): (Vec<_>, Vec<_>) = workload.contenders.into_iter().unzip();
        let mut costs = [None; CONTENDERS.len()];
        for (index, time) in indices.into_iter().zip(times(&mut contenders, workload.mode)) {
            costs[index] = Some(time - costs[0].unwrap_or(0.0));
        }
        let best_peer = costs[2..].iter().flatten().fold(f64::MAX, |best, cost| best.min(*cost));
        let cells = costs.map(|cost| cost.map_or("-".to_owned(), |cost| format!("{cost:.0}")));
        let ratio = format!("{:.2}x", best_peer / costs[1].unwrap());
        table.add_row([workload.name.to_owned()].into_iter().chain(cells).chain([ratio]));
    }
    println!("{table}");
}
