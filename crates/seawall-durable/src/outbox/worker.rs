//! Takes letters that are due, delivers them, and records how each delivery went.
//!
//! The three go on side by side: at most one order and one report are with the store at a time,
//! while the deliveries run in tasks of their own.

use std::mem;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{Fuse, FusedFuture, OptionFuture};
use seawall::{Effect, deadline};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::schedule::{BATCH, Held, Schedule};
use super::{Attempt, Failure, LetterState, Order, Outbox, Setback, Taken};
use crate::store::{until_answered, with_timeout};

/// No letters are ordered while this many outcomes wait for the store.
const MAX_UNREPORTED: usize = 2000;

/// How long a worker that is stopping waits for a store that is down, once its deliveries have ended.
const LAST_REPORT: Duration = Duration::from_secs(60);

struct Finished {
    attempt: Attempt,
    destination: String,
    took: Duration,
}

impl Finished {
    /// Frees its place in the schedule, and gives what the store must be told.
    fn leave(self, schedule: &mut Schedule) -> Attempt {
        schedule.finish(&self.destination, self.took);
        self.attempt
    }
}

impl Outbox {
    /// Delivers letters until `shutdown`, and then finishes those that it has started.
    pub(super) async fn work<F>(
        &self,
        mut deliver: impl FnMut(&Taken) -> F,
        shutdown: impl Future<Output = ()>,
    ) where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let mut schedule = Schedule::new(self.settings.clone());
        let (mut deliveries, mut unreported) = (JoinSet::new(), Vec::new());
        let mut shutdown = pin!(shutdown.fuse());
        let (mut taking, mut reporting) = (pin!(Fuse::terminated()), pin!(Fuse::terminated()));
        let mut last_report = pin!(Fuse::terminated());
        let mut wake = self.shared.wake.subscribe();
        let mut uncommitted = *wake.borrow();
        loop {
            let (now, is_stopping) = (Instant::now(), shutdown.is_terminated());
            schedule.give_up((!is_stopping).then_some(now), |held| unreported.push(unsent(held)));
            loop {
                let finished = self.start(&mut schedule, &mut deliver, &mut deliveries);
                if finished.is_empty() {
                    break;
                }
                unreported
                    .extend(finished.into_iter().map(|finished| finished.leave(&mut schedule)));
            }
            if taking.is_terminated()
                && !is_stopping
                && unreported.len() < MAX_UNREPORTED
                && let Some(order) = schedule.order(now)
            {
                taking.set(self.take(order, now).fuse());
            }
            let enough = if schedule.is_working_through_batch() { BATCH as usize } else { 1 };
            if reporting.is_terminated() && unreported.len() >= enough {
                reporting.set(self.report(mem::take(&mut unreported)).fuse());
            }
            if is_stopping && deliveries.is_empty() {
                if taking.is_terminated() && reporting.is_terminated() {
                    return;
                } else if last_report.is_terminated() {
                    last_report.set(sleep(LAST_REPORT).fuse());
                }
            }

            tokio::select! {
                biased;
                () = &mut shutdown => {}
                (order, began, taken) = &mut taking => match taken {
                    Some(letters) => schedule.receive(&order, letters, began, Instant::now()),
                    None => schedule.rest(Instant::now()),
                },
                is_any_due = &mut reporting => if is_any_due {
                    schedule.wake(true);
                },
                Some(first) = deliveries.join_next() => {
                    let others = std::iter::from_fn(|| deliveries.try_join_next());
                    // A task catches its own panic, and is cancelled only with the runtime.
                    let finished = [first].into_iter().chain(others).flatten();
                    unreported.extend(finished.map(|finished| finished.leave(&mut schedule)));
                }
                // An order that is under way may have missed the letter, so the signal is kept for later.
                Ok(()) = wake.changed(), if taking.is_terminated() => {
                    let latest = *wake.borrow_and_update();
                    schedule.wake(mem::replace(&mut uncommitted, latest) == latest);
                }
                Some(()) = OptionFuture::from(schedule.next_time(now).map(sleep_until)) => {}
                () = &mut last_report => {
                    tracing::error!(target: "seawall", queue = self.queue(), "a worker has stopped with deliveries that could not be recorded");
                    return;
                }
            }
        }
    }

    /// Starts the letters that there is room for, and returns those that needed no task of their own.
    fn start<F>(
        &self,
        schedule: &mut Schedule,
        deliver: &mut impl FnMut(&Taken) -> F,
        deliveries: &mut JoinSet<Finished>,
    ) -> Vec<Finished>
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let mut finished = Vec::new();
        schedule.start(|held, is_instant| {
            // Only deliveries that were never reported can have gone past the limit.
            let is_allowed = held.letter.deliveries <= self.settings.deliveries;
            let delivery = is_allowed.then(|| deliver(&held.letter));
            let mut task = Box::pin(deadline::detach(self.clone().see_through(held, delivery)));
            match is_instant.then(|| (&mut task).now_or_never()).flatten() {
                Some(outcome) => finished.push(outcome),
                None => drop(deliveries.spawn(task)),
            }
        });
        finished
    }

    /// The letters are `None` if the store has failed.
    async fn take(&self, order: Order, began: Instant) -> (Order, Instant, Option<Vec<Taken>>) {
        let (store, queue) = (self.store(), self.queue());
        let taken = with_timeout(store.take(queue, &order)).await;
        match &taken {
            Ok(letters) => {
                letters.iter().for_each(|letter| self.announce(&letter.id, letter.state))
            }
            Err(error) => {
                tracing::warn!(target: "seawall", queue, %error, "the outbox cannot be read");
                // Letters that it took all the same would look abandoned, though none was sent.
                if error.may_have_happened() {
                    let _ = until_answered(|| store.release(queue, order.owner)).await;
                }
            }
        }
        (order, began, taken.ok())
    }

    /// Returns whether a letter was handed back to be taken again at once.
    async fn report(&self, attempts: Vec<Attempt>) -> bool {
        if let Err(error) = until_answered(|| self.store().report(&attempts)).await {
            tracing::error!(target: "seawall", queue = self.queue(), %error, "deliveries could not be recorded");
        }
        attempts
            .iter()
            .filter_map(|attempt| attempt.setback.as_ref())
            .any(|setback| setback.wait.is_zero())
    }

    async fn see_through(
        self,
        Held { mut letter, owner, .. }: Held,
        delivery: Option<impl Future<Output = Result<(), Failure>>>,
    ) -> Finished {
        drop(mem::take(&mut letter.payload));
        let (began, lost) =
            (Instant::now(), |cause: &str| Failure::new(Effect::Unknown, cause.into()));
        let result = match delivery {
            Some(delivery) => AssertUnwindSafe(delivery)
                .catch_unwind()
                .await
                .unwrap_or_else(|_| Err(lost("the delivery panicked"))),
            None => Err(lost("its workers stopped without reporting")),
        };
        let Taken { id, destination, is_repeatable, deliveries, age, .. } = letter;
        let setback = result
            .err()
            .map(|failure| failure.setback(is_repeatable, deliveries, age, &self.settings));
        let state = setback.as_ref().map(|setback| setback.state);
        state.inspect(|&state| self.announce(&id, state));
        #[cfg(feature = "metrics")]
        crate::metrics::count_delivery(self.queue(), state);
        Finished { attempt: Attempt { id, owner, setback }, destination, took: began.elapsed() }
    }

    /// Logs a letter that now needs an operator.
    fn announce(&self, id: &str, state: LetterState) {
        if matches!(state, LetterState::Dead | LetterState::Review) {
            let (queue, state) = (self.queue(), state.as_str());
            tracing::warn!(target: "seawall", queue, id, state, "a letter needs an operator; see `seawall outbox show`");
        }
    }
}

/// Hands back a letter that was taken and never started, as it was.
fn unsent(Held { letter, owner, .. }: Held) -> Attempt {
    Attempt { id: letter.id, owner, setback: Some(Setback::default()) }
}
