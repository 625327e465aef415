//! The ledger's and the outbox's state as metrics, through the `metrics` facade.

use std::time::Duration;

use metrics::{counter, describe_counter, describe_gauge, gauge};
use tokio::time::sleep;

use crate::health::COUNT_INTERVAL;
use crate::outbox::LetterState;
use crate::store::with_timeout;
use crate::{Count, Ledger, Outbox};

const LETTER_STATES: [LetterState; 4] =
    [LetterState::Pending, LetterState::Delivering, LetterState::Dead, LetterState::Review];

impl Ledger {
    /// Keeps the gauges of the store and its unknown keys up to date. Install your recorder first,
    /// and spawn the future.
    pub fn record_metrics(&self) -> impl Future<Output = ()> + Send + use<> {
        describe_counter!(
            "seawall_ledger_requests_total",
            "Keyed requests, by how they were answered"
        );
        describe_gauge!("seawall_ledger_store_up", "Whether the ledger's store answers");
        describe_gauge!("seawall_ledger_unknown_keys", "Keys that may have been applied");
        describe_gauge!("seawall_ledger_oldest_unknown_seconds", "The age of the oldest of them");
        let ledger = self.clone();
        async move {
            loop {
                let counted = ledger.count_unknown().await;
                gauge!("seawall_ledger_store_up").set(u8::from(counted.is_ok()));
                if let Ok(counts) = counted {
                    let (keys, oldest) = total(&counts, |_| true);
                    gauge!("seawall_ledger_unknown_keys").set(keys);
                    gauge!("seawall_ledger_oldest_unknown_seconds").set(oldest);
                }
                sleep(COUNT_INTERVAL).await;
            }
        }
    }
}

impl Outbox {
    /// Keeps the gauges of the store and the backlog up to date. Install your recorder first, and
    /// spawn the future.
    pub fn record_metrics(&self) -> impl Future<Output = ()> + Send + use<> {
        describe_counter!(
            "seawall_outbox_deliveries_total",
            "Deliveries, by what became of the letter"
        );
        describe_gauge!("seawall_outbox_store_up", "Whether the outbox's store answers");
        describe_gauge!("seawall_outbox_capacity", "The most letters that the queue may hold");
        describe_gauge!("seawall_outbox_letters", "Letters in each state");
        describe_gauge!("seawall_outbox_oldest_seconds", "The age of the oldest letter on its way");
        let (outbox, queue) = (self.clone(), [("queue", self.queue().to_owned())]);
        async move {
            loop {
                let counted = with_timeout(outbox.count()).await;
                gauge!("seawall_outbox_store_up", &queue).set(u8::from(counted.is_ok()));
                gauge!("seawall_outbox_capacity", &queue).set(outbox.settings().capacity);
                if let Ok(counts) = counted {
                    for state in LETTER_STATES {
                        let labels = [queue[0].clone(), ("state", state.as_str().to_owned())];
                        gauge!("seawall_outbox_letters", &labels)
                            .set(total(&counts, |s| s == state).0);
                    }
                    let is_on_its_way =
                        |state| matches!(state, LetterState::Pending | LetterState::Delivering);
                    gauge!("seawall_outbox_oldest_seconds", &queue)
                        .set(total(&counts, is_on_its_way).1);
                }
                sleep(COUNT_INTERVAL).await;
            }
        }
    }
}

/// How many are in the states that pass `test`, and the age of the oldest.
fn total<State: Copy>(counts: &[Count<State>], test: impl Fn(State) -> bool) -> (f64, Duration) {
    let chosen = counts.iter().filter(|count| test(count.state));
    chosen.fold((0.0, Duration::ZERO), |(sum, oldest), count| {
        (sum + count.count as f64, oldest.max(count.oldest))
    })
}

pub(crate) fn count_request(outcome: &'static str, detail: &'static str) {
    counter!("seawall_ledger_requests_total", "outcome" => outcome, "detail" => detail)
        .increment(1);
}

/// `state` is what became of a letter that was not delivered.
pub(crate) fn count_delivery(queue: &str, state: Option<LetterState>) {
    let outcome = state.map_or("delivered", LetterState::as_str);
    counter!("seawall_outbox_deliveries_total", "queue" => queue.to_owned(), "outcome" => outcome)
        .increment(1);
}
