//! Counts what became of the calls, prints that, and holds Seawall to the rules.
//!
//! Which calls a bare client loses is a matter of chance, so Seawall is held to more than matching
//! it. Every call must succeed, except a write that fails as `Unknown`, and the rare read whose every
//! attempt meets a closing connection.

use std::collections::{BTreeMap, HashMap};

use seawall_tests::prelude::*;

use crate::clients::Kind;
use crate::servers::Server;
use crate::traffic::Run;

/// How long a write whose call has failed is given to reach the application all the same.
const STRAGGLERS: u64 = 300;

#[derive(Debug, Default)]
pub struct Tally {
    calls: usize,
    /// Writes that failed, and were said to have an unknown effect.
    pub unknown: usize,
    /// Those of them that had in fact run.
    unknown_but_ran: usize,
    /// All the other calls that failed.
    lost: usize,
    /// The reads among them.
    lost_reads: usize,
    ran_twice: usize,
    /// Writes that ran although they were reported as not applied, or succeeded without running.
    misreported: usize,
    opened_circuits: usize,
    /// How often each cause of failure was seen.
    causes: BTreeMap<String, usize>,
}

impl Tally {
    /// Returns the totals of the runs through Seawall, once they have been found in order.
    pub async fn check(server: Server, runs: &[Run]) -> Self {
        wait(STRAGGLERS).await;
        let record = server.record.lock();
        let mut times_run = HashMap::new();
        record.writes.iter().for_each(|id| *times_run.entry(&**id).or_default() += 1);

        let (mut rows, mut totals) = (BTreeMap::<_, [Self; 2]>::new(), <[Self; 2]>::default());
        for run in runs {
            let side = usize::from(run.is_protected);
            rows.entry((run.library, run.kind)).or_default()[side].add(run, &times_run);
            totals[side].add(run, &times_run);
        }
        println!("{}: {} connections or workers", server.name, record.retirements.len());
        for ((library, kind), [bare, protected]) in &rows {
            print_row(&format!("{library:?} {kind:?}"), bare, protected);
        }
        let [bare, protected] = totals;
        print_row("all", &bare, &protected);
        protected.causes.iter().for_each(|(cause, count)| println!("  {count} x {cause}"));

        assert!(record.retirements.len() > 4, "the server retired nothing, so nothing was tested");
        assert!(bare.lost < bare.calls / 2, "the server is not healthy: {:#?}", bare.causes);
        // A server that drops one request in eight drops all three of a read's once in 512 reads.
        let unlucky = if server.drops_often { bare.lost / 40 } else { 0 };
        assert!(protected.lost_reads <= unlucky, "reads were lost");
        assert_eq!(protected.lost, protected.lost_reads, "writes were lost");
        assert_eq!(protected.opened_circuits, 0, "circuits opened");
        assert_eq!(protected.ran_twice, 0, "writes ran twice");
        assert_eq!(protected.misreported, 0, "writes were misreported");
        // Calling every write `Unknown` would keep the rules above. The bound is wide because both
        // counts are a matter of chance.
        assert!(
            protected.unknown <= 2 * bare.lost + protected.calls / 20,
            "too many writes are unknown"
        );
        protected
    }

    fn add(&mut self, run: &Run, times_run: &HashMap<&str, usize>) {
        self.opened_circuits += usize::from(run.has_opened_a_circuit);
        for (id, result) in &run.calls {
            let times = times_run.get(&**id).copied().unwrap_or_default();
            let is_write = run.kind != Kind::Read;
            self.calls += 1;
            self.ran_twice += usize::from(times > 1);
            let Err(failure) = result else {
                self.misreported += usize::from(is_write && times == 0);
                continue;
            };
            match failure.effect {
                Some(Effect::Unknown) if is_write => {
                    self.unknown += 1;
                    self.unknown_but_ran += usize::from(times > 0);
                }
                _ => self.lost += 1,
            }
            self.lost_reads += usize::from(!is_write);
            self.misreported +=
                usize::from(failure.effect == Some(Effect::NotApplied) && times > 0);
            let cause =
                format!("{:?} {:?} {:?}: {}", run.library, run.kind, failure.effect, failure.cause);
            *self.causes.entry(cause).or_default() += 1;
        }
    }
}

fn print_row(name: &str, bare: &Tally, protected: &Tally) {
    let Tally { calls, unknown, lost, ran_twice, misreported, opened_circuits, .. } = protected;
    let ran = protected.unknown_but_ran;
    println!(
        "  {name:<26} bare: {:>5} calls {:>4} lost {:>2} twice | seawall: {calls:>5} calls \
         {lost:>4} lost {unknown:>4} unknown ({ran} ran) {ran_twice:>2} twice {misreported} misreported \
         {opened_circuits} circuits",
        bare.calls, bare.lost, bare.ran_twice,
    );
}
