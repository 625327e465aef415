//! What a ledger and an outbox add to a service's readiness.
//!
//! None of their checks is critical. Every replica shares the store, so taking them all out of
//! service would only stop the requests that do not need it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use seawall::ops::Probes;
use tokio::time::Instant;

use crate::ledger::KeyState;
use crate::outbox::LetterState;
use crate::store::with_timeout;
use crate::{Count, Ledger, Outbox, Page, StoreError};

/// A check waits this long for the store.
const CHECK_TIMEOUT: Duration = Duration::from_millis(900);

/// How often the keys and the letters are counted, for probes and for metrics.
pub(crate) const COUNT_INTERVAL: Duration = Duration::from_secs(10);

/// A key that has been unknown for this long is not going to be recovered by its client's retries,
/// and a letter that has been pending for this long is late.
const TOO_LONG: Duration = Duration::from_secs(15 * 60);

impl Ledger {
    /// Checks that the store answers. Give it to [`Probes::critical_check`] if the service is of no
    /// use without its ledger.
    ///
    /// # Errors
    /// If it does not.
    pub async fn ping(&self) -> Result<(), StoreError> {
        self.record("").await.map(drop)
    }

    /// Adds checks that show the service as degraded while the store is down (`ledger store`), or
    /// has an unknown key that is over 15 minutes old (`ledger unknown keys`).
    pub fn add_checks(&self, probes: Probes) -> Probes {
        let (pinged, counted) = (self.clone(), self.clone());
        let counts = Counts::of(move || {
            let ledger = counted.clone();
            async move { ledger.count_unknown().await }.boxed()
        });
        let ping = move || {
            let ledger = pinged.clone();
            async move { ledger.ping().await }
        };
        probes.check("ledger store", CHECK_TIMEOUT, ping).check(
            "ledger unknown keys",
            CHECK_TIMEOUT,
            counts.check(|counts| counts.iter().all(|count| count.oldest < TOO_LONG)),
        )
    }

    pub(crate) async fn count_unknown(&self) -> Result<Vec<Count<KeyState>>, StoreError> {
        with_timeout(self.count(Page { state: Some(KeyState::Unknown), ..Page::default() })).await
    }
}

impl Outbox {
    /// Checks that the store answers.
    ///
    /// # Errors
    /// If it does not.
    pub async fn ping(&self) -> Result<(), StoreError> {
        with_timeout(self.store().letter("")).await.map(drop)
    }

    /// Adds checks that show the service as degraded while the store is down (`outbox QUEUE store`),
    /// the queue is nine tenths full (`.. depth`), a letter has been on its way for over 15 minutes
    /// (`.. age`), or one is dead or in review (`.. parked letters`).
    pub fn add_checks(&self, probes: Probes) -> Probes {
        let (pinged, counted) = (self.clone(), self.clone());
        let counts = Counts::of(move || {
            let outbox = counted.clone();
            async move { with_timeout(outbox.count()).await }.boxed()
        });
        let ping = move || {
            let outbox = pinged.clone();
            async move { outbox.ping().await }
        };
        let nearly_full = u64::from(self.settings().capacity) * 9;
        let is_parked =
            |count: &Count<_>| matches!(count.state, LetterState::Dead | LetterState::Review);
        let depth = counts.check(move |counts| {
            counts.iter().map(|count| count.count * 10).sum::<u64>() < nearly_full
        });
        let age = counts.check(move |counts| {
            counts.iter().all(|count| is_parked(count) || count.oldest < TOO_LONG)
        });
        let parked = counts.check(move |counts| !counts.iter().any(is_parked));
        let name = |what: &str| format!("outbox {} {what}", self.queue());
        probes
            .check(&name("store"), CHECK_TIMEOUT, ping)
            .check(&name("depth"), CHECK_TIMEOUT, depth)
            .check(&name("age"), CHECK_TIMEOUT, age)
            .check(&name("parked letters"), CHECK_TIMEOUT, parked)
    }
}

type Counting<State> = BoxFuture<'static, Result<Vec<Count<State>>, StoreError>>;
type SharedCount<State> = Shared<BoxFuture<'static, Option<Arc<[Count<State>]>>>>;

/// The latest count, which several checks share so that probes do not load the store.
struct Counts<State> {
    count: Box<dyn Fn() -> Counting<State> + Send + Sync>,
    latest: Mutex<Option<(Instant, SharedCount<State>)>>,
}

impl<State: Send + Sync + 'static> Counts<State> {
    fn of(count: impl Fn() -> Counting<State> + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { count: Box::new(count), latest: Mutex::default() })
    }

    fn latest(&self) -> SharedCount<State> {
        let mut latest = self.latest.lock();
        latest.take_if(|(began, _)| began.elapsed() >= COUNT_INTERVAL);
        let (_, count) = latest.get_or_insert_with(|| {
            // It has its own task, so that a count that outlasts one check serves the next.
            let counting = tokio::spawn((self.count)());
            (
                Instant::now(),
                counting.map(|counted| Some(counted.ok()?.ok()?.into())).boxed().shared(),
            )
        });
        count.clone()
    }

    /// A check that passes if `is_well` holds. It also passes if the store cannot count, since the
    /// check of the store reports that.
    fn check<F>(
        self: &Arc<Self>,
        is_well: F,
    ) -> impl Fn() -> BoxFuture<'static, Result<(), ()>> + Send + Sync + use<State, F>
    where
        F: Fn(&[Count<State>]) -> bool + Copy + Send + Sync + 'static,
    {
        let counts = self.clone();
        move || {
            let latest = counts.latest();
            async move { latest.await.is_none_or(|counts| is_well(&counts)).then_some(()).ok_or(()) }
                .boxed()
        }
    }
}
