use std::task::{Poll, Waker};

use seawall_core::limiter::{Limiter, Ticket};
use seawall_core::settings::Priority::{self, Critical, Normal, Sheddable};

use crate::at;

fn full() -> Limiter {
    let limiter = Limiter::new(1);
    assert_eq!([limiter.try_take(), limiter.try_take()], [Some(1), None]);
    limiter
}

fn join(limiter: &Limiter, priority: Priority) -> Option<Ticket> {
    limiter.join(priority, 3, Waker::noop())
}

/// The order in which the tickets are served, by index, and then those that were displaced.
fn serve(limiter: &Limiter, tickets: &[Option<Ticket>]) -> (Vec<usize>, Vec<usize>) {
    let (mut served, mut displaced) = (Vec::new(), Vec::new());
    while limiter.queued() > 0 {
        limiter.release();
        for (index, ticket) in tickets.iter().enumerate() {
            match ticket
                .as_ref()
                .filter(|_| !served.contains(&index) && !displaced.contains(&index))
                .map(|ticket| limiter.poll(ticket, Waker::noop()))
            {
                Some(Poll::Ready(true)) => served.push(index),
                Some(Poll::Ready(false)) => displaced.push(index),
                _ => {}
            }
        }
        assert_eq!(limiter.in_flight(), 1);
    }
    (served, displaced)
}

#[test]
fn higher_priorities_go_first_and_displace_the_newest_of_the_lowest() {
    let limiter = full();
    let tickets = [Sheddable, Sheddable, Normal, Sheddable, Critical]
        .map(|priority| join(&limiter, priority));
    assert!(tickets[3].is_none());
    assert_eq!(serve(&limiter, &tickets), (vec![4, 2, 0], vec![1]));
}

#[test]
fn once_a_tightened_queue_loses_a_waiter_the_newest_go_first_until_it_is_empty() {
    for (tightened, order) in [(None, [0, 1]), (Some(1), [1, 0])] {
        let limiter = full();
        limiter.tighten(tightened);
        let (leaving, tickets) =
            (join(&limiter, Normal).unwrap(), [Normal; 2].map(|priority| join(&limiter, priority)));
        limiter.leave(leaving);
        assert_eq!(serve(&limiter, &tickets).0, order);
        assert_eq!(
            serve(&limiter, &[Normal; 2].map(|priority| join(&limiter, priority))).0,
            [0, 1]
        );
    }
}

#[test]
fn lifting_the_limit_restores_the_order() {
    let limiter = full();
    limiter.tighten(Some(1));
    let (leaving, tickets) =
        (join(&limiter, Normal).unwrap(), [Normal; 2].map(|priority| join(&limiter, priority)));
    limiter.leave(leaving);
    limiter.tighten(None);
    assert_eq!(serve(&limiter, &tickets).0, [0, 1]);
}

#[test]
fn a_tightened_queue_that_is_full_drops_its_oldest() {
    let limiter = full();
    limiter.tighten(Some(1));
    let tickets =
        [Normal, Normal, Normal, Normal, Sheddable].map(|priority| join(&limiter, priority));
    assert_eq!(serve(&limiter, &tickets), (vec![3, 2, 1], vec![0]));
}

#[test]
fn the_limit_is_the_lesser_of_the_two_and_leaving_returns_what_was_granted() {
    let limiter = full();
    let tickets =
        [Sheddable, Sheddable, Sheddable, Normal].map(|priority| join(&limiter, priority).unwrap());
    limiter.tighten(Some(2));
    limiter.resize(3);
    assert_eq!((limiter.limit(), limiter.in_flight(), limiter.queued()), (2, 2, 2));
    limiter.tighten(None);
    assert_eq!((limiter.take_anyway(), limiter.queued()), (4, 1));
    tickets.into_iter().for_each(|ticket| limiter.leave(ticket));
    assert_eq!((limiter.in_flight(), limiter.queued()), (2, 0));
}

/// Fills every slot, has one call answered, and returns the limit after that.
fn fill_and_answer(limiter: &Limiter) -> u32 {
    while limiter.try_take().is_some() {}
    limiter.release_answered();
    limiter.limit()
}

#[test]
fn the_default_limit_follows_answers_up_to_its_most_and_back() {
    let limiter = Limiter::new(0);
    limiter.use_default();
    assert_eq!(limiter.limit(), 1024);
    assert_eq!([(); 5].map(|()| fill_and_answer(&limiter)), [4096, 8192, 16_384, 32_768, 32_768]);
    limiter.use_default();
    assert_eq!(limiter.limit(), 32_768);
    (0..limiter.in_flight()).for_each(|_| limiter.release_answered());
    assert_eq!(limiter.limit(), 4096);
}

#[test]
fn only_a_default_limit_grows_or_lets_a_probe_through() {
    let limiter = Limiter::new(0);
    limiter.use_default();
    let probes = |times: [u64; 4]| times.map(|now| limiter.take_probe(at(now)).is_some());
    assert_eq!(probes([0, 249, 250, 499]), [false, false, true, false]);
    limiter.resize(1024);
    assert_eq!((fill_and_answer(&limiter), probes([1000, 2000, 3000, 4000])), (1024, [false; 4]));
}

#[test]
fn spared_calls_count_against_the_configured_limit_and_not_the_tightened_one() {
    let limiter = Limiter::new(3);
    limiter.tighten(Some(1));
    assert_eq!(
        [limiter.take_spared(), limiter.try_take(), limiter.try_take()],
        [Some(1), Some(2), None]
    );
    assert_eq!([limiter.take_spared(), limiter.take_spared()], [Some(3), None]);
    for _ in 0..2 {
        limiter.unspare();
        limiter.release();
    }
    assert_eq!((limiter.limit(), limiter.in_flight()), (1, 1));
}
