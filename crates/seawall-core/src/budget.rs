//! The tokens that keep retries a small share of a dependency's traffic.

use std::sync::atomic::Ordering::Relaxed;

use crate::settings::BudgetSettings;
use crate::sync::AtomicU64;

/// Tokens are counted in millionths, so that fractions add up exactly.
const TOKEN: u64 = 1_000_000;

/// A dependency's retry tokens. Successes earn them and retries spend them.
#[derive(Debug)]
pub struct Budget(AtomicU64);

impl Budget {
    /// A budget holding its initial tokens.
    #[must_use]
    pub fn new(settings: &BudgetSettings) -> Self {
        Self(AtomicU64::new(u64::from(settings.initial) * TOKEN))
    }

    /// Takes one token, if there is one.
    pub fn withdraw(&self) -> bool {
        self.0.fetch_update(Relaxed, Relaxed, |balance| balance.checked_sub(TOKEN)).is_ok()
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
        self.0.load(Relaxed) as f64 / TOKEN as f64
    }

    #[inline]
    fn deposit(&self, settings: &BudgetSettings, amount: impl Fn() -> u64) {
        let full = u64::from(settings.max) * TOKEN;
        // A full budget is only read, so healthy calls on different cores do not contend.
        if self.0.load(Relaxed) != full {
            self.add(amount(), full);
        }
    }

    fn add(&self, amount: u64, full: u64) {
        let _ = self.0.fetch_update(Relaxed, Relaxed, |balance| {
            Some(balance.saturating_add(amount).min(full))
        });
    }
}
