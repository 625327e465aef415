//! The tokens that keep retries a small share of a dependency's traffic.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::Time;
use crate::settings::BudgetSettings;
use crate::sync::{AtomicU64, Mutex};

/// Tokens are counted in millionths, so that fractions add up exactly.
const TOKEN: u64 = 1_000_000;

/// An empty budget allows one retry in this time, since otherwise nothing might ever refill it.
const TRICKLE: Duration = Duration::from_secs(1);

/// A dependency's retry tokens. Successes earn them and retries spend them.
#[derive(Debug)]
pub struct Budget {
    balance: AtomicU64,
    last_retry: Mutex<Option<Time>>,
}

impl Budget {
    /// A budget holding its initial tokens.
    #[must_use]
    pub fn new(settings: &BudgetSettings) -> Self {
        Self {
            balance: AtomicU64::new(u64::from(settings.initial) * TOKEN),
            last_retry: Mutex::new(None),
        }
    }

    /// Takes one token, if there is one.
    pub fn withdraw(&self) -> bool {
        self.balance.fetch_update(Relaxed, Relaxed, |balance| balance.checked_sub(TOKEN)).is_ok()
    }

    /// Takes a token for a retry. Without one, it lets a retry go if none has for a second.
    pub fn withdraw_or_trickle(&self, now: Time) -> bool {
        let mut last_retry = self.last_retry.lock();
        let is_allowed = self.withdraw() || now.since(*last_retry.get_or_insert(now)) >= TRICKLE;
        if is_allowed {
            *last_retry = Some(now);
        }
        is_allowed
    }

    /// Gives back the token of a retry that succeeded or was never sent.
    pub fn refund(&self, settings: &BudgetSettings) {
        self.deposit(settings, || TOKEN);
    }

    /// Credits one success.
    #[inline]
    pub fn earn(&self, settings: &BudgetSettings) {
        self.deposit(settings, || (settings.per_success * TOKEN as f64).round() as u64);
    }

    /// The tokens held.
    pub fn balance(&self) -> f64 {
        self.balance.load(Relaxed) as f64 / TOKEN as f64
    }

    #[inline]
    fn deposit(&self, settings: &BudgetSettings, amount: impl Fn() -> u64) {
        let full = u64::from(settings.max) * TOKEN;
        // A full budget is only read, so healthy calls on different cores do not contend.
        if self.balance.load(Relaxed) != full {
            self.add(amount(), full);
        }
    }

    fn add(&self, amount: u64, full: u64) {
        let _ = self.balance.fetch_update(Relaxed, Relaxed, |balance| {
            Some(balance.saturating_add(amount).min(full))
        });
    }
}
