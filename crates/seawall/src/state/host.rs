//! The retry budget, bulkhead and rate limits that all the operations at one origin share.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use seawall_core::budget::Budget;
use seawall_core::limiter::Limiter;
use seawall_core::pace::Pacer;
use seawall_core::settings::{BulkheadSettings, Limit, PaceSettings};

use super::Key;
use super::OwnedKey;
use super::adaptive_limit::AdaptiveLimit;
use super::slots::SlotLimit;
use crate::{Settings, clock};

/// The rate limiter for the calls that share one `pace.rate`.
pub(crate) type Quota = Mutex<Pacer>;

#[derive(Debug)]
pub(super) struct Host {
    pub(super) budget: Budget,
    pub(super) limiter: Arc<Limiter>,
    pub(super) adaptive_limit: AdaptiveLimit,
    /// There is a limiter here for each declared operation that has had a limit of its own.
    operations: Mutex<HashMap<String, Arc<Limiter>>>,
    /// These are weak, so that a quota is freed with the last key that uses it.
    quotas: Mutex<HashMap<OwnedKey, Weak<Quota>>>,
}

impl Host {
    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            budget: Budget::new(&settings.retry.budget.get().unwrap_or_default()),
            limiter: Arc::new(Limiter::new(u32::MAX)),
            adaptive_limit: AdaptiveLimit::default(),
            operations: Mutex::default(),
            quotas: Mutex::default(),
        }
    }

    /// The concurrency limits that a call must pass: the operation's own, and then the
    /// dependency's.
    pub(super) fn limits(
        &self,
        operation: Option<&str>,
        own: &BulkheadSettings,
        shared: &BulkheadSettings,
    ) -> [Option<SlotLimit>; 2] {
        if !shared.adaptive {
            self.adaptive_limit.stand_down(&self.limiter);
        }
        let shared_limit =
            SlotLimit::new(&self.limiter, shared, own.queue, shared.adaptive && own.adaptive);
        let Some(operation) = operation else { return [None, shared_limit] };
        let mut operations = self.operations.lock();
        if own.limit == shared.limit {
            // Anyone still queued for a limit that has been lifted goes on to the shared one.
            operations.get(operation).inspect(|limiter| limiter.resize(u32::MAX));
            return [None, shared_limit];
        }
        let limiter =
            operations.entry(operation.to_owned()).or_insert_with(|| Arc::new(Limiter::new(0)));
        [
            SlotLimit::new(limiter, own, own.queue, false),
            shared_limit.filter(|_| own.limit != Some(Limit::Unlimited)),
        ]
    }

    /// Each partition has a quota, and so has an operation with a pace of its own.
    pub(super) fn quota(
        &self,
        key: &Key<'_>,
        own: &PaceSettings,
        shared: &PaceSettings,
    ) -> Option<Arc<Quota>> {
        if !own.is_on() {
            return None;
        }
        let operation = key.operation.clone().filter(|_| own != shared);
        let key =
            Key { operation, partition: key.partition.clone(), ..Key::default() }.into_owned();
        let mut quotas = self.quotas.lock();
        if quotas.len() == quotas.capacity() {
            quotas.retain(|_, quota| quota.strong_count() > 0);
            // Doubling the capacity keeps these sweeps rare, so their cost for each key is
            // constant.
            let live = quotas.len();
            quotas.reserve(live);
        }
        let known = quotas.entry(key).or_default();
        Some(known.upgrade().unwrap_or_else(|| {
            let quota = Arc::new(Mutex::new(Pacer::new(own, clock::now())));
            *known = Arc::downgrade(&quota);
            quota
        }))
    }
}
