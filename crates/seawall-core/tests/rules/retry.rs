use std::time::Duration;

use proptest::prelude::*;
use seawall_core::budget::Budget;
use seawall_core::retry::{Failed, Passage, Payment, Retry, Stop};
use seawall_core::settings::{Backoff, BudgetSettings, Jitter, Limit, RetrySettings};
use seawall_core::{Effect, Nanos, Time, Verdict};

use crate::{at, ms, seeded};

fn duration() -> impl Strategy<Value = Duration> {
    prop_oneof![
        Just(Duration::ZERO),
        Just(Duration::MAX),
        (0..64_u32, any::<u64>()).prop_map(|(bits, nanos)| Duration::from_nanos(nanos >> bits))
    ]
}

fn backoff(jitter: Jitter) -> Backoff {
    let mut backoff = Backoff::default();
    backoff.jitter = jitter;
    backoff
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn time_saturates_and_keeps_its_order(start in any::<u32>(), length in duration()) {
        let start = at(start.into());
        let later = start + length;
        prop_assert!(later >= start && start - length <= start && start.since(later).is_zero());
        prop_assert!(later == Time::NEVER && start.until(later) == Duration::MAX || start.until(later) == length && later - length == start);
        prop_assert!(Nanos::from(length) == Nanos::MAX || Nanos::from(length).duration() == length);
    }

    #[test]
    fn no_wait_passes_the_cap_and_the_series_never_falls(
        (one, other) in (duration(), duration()),
        retry in prop_oneof![1..70_u32, Just(1100), Just(u32::MAX - 1)],
        factor in 1.0..10.0,
        random in 0.0..1.0,
    ) {
        let mut backoff = backoff(Jitter::None);
        (backoff.base, backoff.max, backoff.factor) = (one.min(other), one.max(other), factor);
        prop_assert!(backoff.delay(retry, one, random) <= backoff.delay(retry + 1, one, random));
        for jitter in [Jitter::None, Jitter::Full, Jitter::Decorrelated, Jitter::Fraction(0.0), Jitter::Fraction(1.0)] {
            backoff.jitter = jitter;
            prop_assert!(backoff.delay(retry, one, random) <= backoff.max);
        }
    }
}

#[test]
fn each_jitter_spreads_as_it_says_also_at_the_cap() {
    let cases = [
        (Jitter::None, 400, 30_000),
        (Jitter::Full, 100, 7500),
        (Jitter::Fraction(0.5), 350, 26_250),
        (Jitter::Decorrelated, 225, 7575),
    ];
    for (jitter, third, capped) in cases {
        let delay = |retry, previous| backoff(jitter).delay(retry, ms(previous), 0.25);
        assert_eq!((delay(3, 200), delay(99, 30_000)), (ms(third), ms(capped)), "{jitter:?}");
    }
}

fn decide(change: impl Fn(&mut Failed, &mut RetrySettings)) -> Result<(Duration, bool), Stop> {
    let mut failed = Failed {
        verdict: Verdict::TRANSIENT,
        attempts: 1,
        max_attempts: 2,
        repeatable: true,
        replayable: true,
        circuit: Passage::Clear,
        is_capped: false,
        patience: None,
        failing_since: None,
        is_futile: false,
        now: crate::at(0),
        hedge_was_due: false,
        remaining: ms(100_000),
        previous_wait: Duration::ZERO,
    };
    let (mut settings, budget) =
        (RetrySettings::default(), Budget::new(&BudgetSettings::default()));
    change(&mut failed, &mut settings);
    let decision = failed
        .decide(&settings, &budget, 0.5)
        .map(|Retry { wait, payment }| (wait, payment == Payment::Paid));
    assert_eq!(budget.balance(), if decision.is_ok_and(|(_, paid)| paid) { 9.0 } else { 10.0 });
    decision
}

#[test]
fn every_condition_must_hold() {
    assert_eq!(decide(|failed, _| failed.verdict.spent = true), Err(Stop::Spent));
    assert_eq!(decide(|failed, _| failed.verdict = Verdict::PERMANENT), Err(Stop::NotTransient));
    assert_eq!(decide(|failed, _| failed.repeatable = false), Err(Stop::NotRepeatable));
    assert_eq!(decide(|failed, _| failed.attempts = 2), Err(Stop::Attempts));
    assert_eq!(decide(|failed, _| failed.replayable = false), Err(Stop::NotReplayable));
    assert_eq!(decide(|failed, _| failed.verdict.hint = Some(ms(60_001))), Err(Stop::HintTooLong));
    assert_eq!(decide(|failed, _| failed.remaining = ms(50)), Err(Stop::Deadline));
    assert_eq!(decide(|failed, _| failed.circuit = Passage::Refused), Err(Stop::CircuitOpen));
    assert_eq!(
        decide(|failed, _| (failed.repeatable, failed.verdict) = (false, Verdict::UNSENT)),
        Ok((ms(50), true))
    );
}

#[test]
fn the_wait_and_the_price_follow_the_verdict() {
    let invited = Verdict::THROTTLED.with_hint(ms(1000));
    assert_eq!(
        decide(|failed, _| failed.verdict = Verdict::TRANSIENT.with_hint(ms(60_000))),
        Ok((ms(66_000), true))
    );
    assert_eq!(
        decide(|failed, _| (failed.verdict, failed.remaining) = (invited, ms(1100))),
        Ok((ms(1025), false))
    );
    assert_eq!(
        decide(|failed, _| failed.verdict = invited.with_effect(Effect::Unknown)),
        Ok((ms(1100), true))
    );
    assert_eq!(
        decide(|failed, _| (failed.verdict, failed.hedge_was_due) = (Verdict::THROTTLED, true)),
        Ok((ms(500), true))
    );
    assert_eq!(
        decide(
            |failed, settings| (failed.hedge_was_due, settings.budget) = (true, Limit::Unlimited)
        ),
        Ok((ms(0), false))
    );
}

#[test]
fn a_budget_earns_spends_and_stops_at_its_maximum() {
    let settings = BudgetSettings::new(1, 0.25, 2);
    let budget = Budget::new(&settings);
    assert!(budget.withdraw() && !budget.withdraw());
    budget.earn(&settings);
    budget.refund(&settings);
    assert_eq!(budget.balance(), 1.25);
    budget.refund(&settings);
    assert_eq!(budget.balance(), 2.0);
}
