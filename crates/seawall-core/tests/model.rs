//! Every interleaving of the shared state. Run with `RUSTFLAGS="--cfg seawall_loom"`.

#![cfg(seawall_loom)]

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Poll, Wake, Waker};

use loom::thread;
use seawall_core::budget::Budget;
use seawall_core::limiter::Limiter;
use seawall_core::settings::{BudgetSettings, Priority};

#[derive(Default)]
struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

fn full() -> Arc<Limiter> {
    let limiter = Arc::new(Limiter::new(1));
    assert_eq!(limiter.try_take(), Some(1));
    limiter
}

fn beside<T: 'static>(limiter: &Arc<Limiter>, work: fn(&Limiter) -> T) -> thread::JoinHandle<T> {
    let limiter = limiter.clone();
    thread::spawn(move || work(&limiter))
}

#[test]
fn a_slot_that_comes_free_as_a_caller_joins_the_queue_wakes_it() {
    let openings: [fn(&Limiter); 2] = [Limiter::release, |limiter| limiter.resize(2)];
    for open in openings {
        loom::model(move || {
            let (limiter, flag) = (full(), Arc::<Flag>::default());
            let opening = beside(&limiter, open);
            let ticket = limiter.join(Priority::Normal, 1, &flag.clone().into()).unwrap();
            opening.join().unwrap();
            assert!(flag.0.load(SeqCst));
            assert_eq!(
                (limiter.poll(&ticket, Waker::noop()), limiter.queued()),
                (Poll::Ready(true), 0)
            );
        });
    }
}

#[test]
fn a_waiter_that_leaves_as_it_is_granted_or_displaced_leaks_nothing() {
    loom::model(|| {
        let limiter = full();
        let ticket = limiter.join(Priority::Normal, 1, Waker::noop()).unwrap();
        let releasing = beside(&limiter, Limiter::release);
        let critical =
            beside(&limiter, |limiter| limiter.join(Priority::Critical, 1, Waker::noop()));
        limiter.leave(ticket);
        releasing.join().unwrap();
        let critical = critical.join().unwrap().unwrap();
        assert_eq!(limiter.poll(&critical, Waker::noop()), Poll::Ready(true));
        assert_eq!((limiter.in_flight(), limiter.queued()), (1, 0));
    });
}

#[test]
fn a_newcomer_and_a_waiter_never_both_get_the_last_slot() {
    loom::model(|| {
        let limiter = full();
        let (releasing, newcomer) =
            (beside(&limiter, Limiter::release), beside(&limiter, Limiter::try_take));
        let ticket = limiter.join(Priority::Normal, 1, Waker::noop()).unwrap();
        releasing.join().unwrap();
        let newcomer_won = newcomer.join().unwrap().is_some();
        assert_eq!(
            (limiter.poll(&ticket, Waker::noop()).is_pending(), limiter.in_flight()),
            (newcomer_won, 1)
        );
    });
}

#[test]
fn a_token_is_spent_once_and_no_deposit_is_lost() {
    loom::model(|| {
        let settings = BudgetSettings::new(1, 0.5, 2);
        let budget = Arc::new(Budget::new(&settings));
        let shared = budget.clone();
        let other = thread::spawn(move || {
            shared.earn(&settings);
            shared.withdraw()
        });
        assert_ne!(budget.withdraw(), other.join().unwrap());
        assert_eq!(budget.balance(), 0.5);
    });
}
