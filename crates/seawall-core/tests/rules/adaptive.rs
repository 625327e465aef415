//! Callers allow a second throughout.

use std::time::Duration;

use seawall_core::Nanos;
use seawall_core::adaptive::{Adaptive, Finished, Standing, Waiter};

use crate::{at, ms};

#[derive(Default)]
struct Rig {
    adaptive: Adaptive,
    key: Standing,
    now: u64,
}

impl Rig {
    fn finish(&mut self, concurrency: u32, waited: u64, latency: u64, answered: bool, queued: u32) {
        let (waited, latency) = (ms(waited).into(), ms(latency).into());
        self.adaptive.observe(
            Finished { concurrency, allowed: ms(1000).into(), waited, latency, answered },
            &mut self.key,
            concurrency,
            queued,
            at(self.now),
        );
    }

    /// Lets the concurrency grow to `most`, and returns how large it was when a limit was set.
    fn surge(&mut self, most: u32, latency: impl Fn(u64) -> u64) -> Option<u32> {
        (1..=most).find(|&concurrency| {
            self.now += 2;
            self.finish(concurrency, 0, latency(concurrency.into()), true, 0);
            self.adaptive.limit().is_some()
        })
    }

    /// Keeps the limit full for some rounds, and returns the limit after each.
    fn press(&mut self, rounds: usize, latency: impl Fn(u64) -> u64) -> Vec<u32> {
        let mut round = || {
            let limit = self.adaptive.limit().unwrap();
            self.now += latency(limit.into());
            (0..limit.max(10)).for_each(|_| {
                self.finish(limit, 0, latency(limit.into()), latency(limit.into()) < 1000, 1)
            });
            self.adaptive.limit().unwrap()
        };
        (0..rounds).map(|_| round()).collect()
    }

    fn allowance(&mut self, waited: u64, is_critical: bool) -> Option<Duration> {
        self.adaptive.allowance(
            Waiter { waited: ms(waited), remaining: ms(1000 - waited), is_critical },
            at(self.now),
        )
    }
}

fn tightened() -> Rig {
    let mut rig = Rig::default();
    assert!((500..520).contains(&rig.surge(600, |concurrency| 2 * concurrency).unwrap()));
    assert_eq!(rig.adaptive.limit().map(|limit| limit / 10), Some(26));
    rig
}

#[test]
fn a_call_is_slow_from_an_eighth_of_its_time() {
    let is_slow = |waited, latency| {
        Finished {
            concurrency: 1,
            allowed: ms(800).into(),
            waited: ms(waited).into(),
            latency: ms(latency).into(),
            answered: true,
        }
        .is_slow()
    };
    assert_eq!([is_slow(0, 99), is_slow(0, 100), is_slow(60, 40)], [false, true, true]);
    assert!(
        !Finished {
            concurrency: 1,
            allowed: Nanos::MAX,
            waited: Nanos::ZERO,
            latency: ms(9000).into(),
            answered: true
        }
        .is_slow()
    );
}

#[test]
fn slowness_that_is_not_a_queue_sets_no_limit() {
    let shapes: [fn(u64) -> u64; 4] = [
        |_| 980,
        |concurrency| 700 + concurrency * 7919 % 300,
        |concurrency| 930 + concurrency / 10,
        |concurrency| concurrency * 3 / 2,
    ];
    for latency in shapes {
        let mut rig = Rig::default();
        assert!(
            rig.surge(600, latency).is_none()
                && !rig.adaptive.is_at_rest()
                && rig.allowance(0, false).is_none()
        );
        rig.surge(600, |_| 5);
        assert!(rig.adaptive.is_at_rest());
    }
}

#[test]
fn the_limit_falls_to_a_short_queue_and_rises_when_the_dependency_speeds_up() {
    let mut rig = tightened();
    assert_eq!(rig.press(8, |concurrency| 2 * concurrency)[3..], [35, 25, 25, 25, 25]);
    assert_eq!(rig.press(4, |concurrency| concurrency / 5)[1..], [50, 100, 199]);
}

#[test]
fn a_cut_that_does_not_help_is_undone_and_the_limit_stays_above_the_workers() {
    let limits = tightened().press(40, |concurrency| 200.max(2 * concurrency));
    let lowest = limits.iter().min().unwrap();
    assert!(
        (50..100).contains(lowest) && limits[15..].iter().all(|limit| (100..200).contains(limit)),
        "{limits:?}"
    );
}

#[test]
fn timeouts_alone_cut_the_limit_down_to_two() {
    assert_eq!(
        tightened().press(14, |_| 1000)[..],
        [161, 97, 58, 35, 21, 13, 8, 5, 3, 2, 2, 2, 2, 2]
    );
}

#[test]
fn a_long_run_of_timeouts_is_harm_and_so_is_one_of_callers_who_leave() {
    for (waited, latency, gap, timeouts) in [
        (0, 1000, 10, Some(101)),
        (800, 200, 1, Some(20)),
        (0, 400, 10, Some(44)),
        (0, 400, 0, None),
    ] {
        let mut rig = Rig::default();
        rig.finish(100, 0, 500, true, 0);
        let is_limited = |_: &u32| {
            rig.now += gap;
            rig.finish(100, waited, latency, false, 0);
            rig.adaptive.limit() == Some(50)
        };
        assert_eq!((1..500).find(is_limited), timeouts);
    }
}

#[test]
fn waits_end_while_there_is_time_to_finish_and_are_short_in_an_overload() {
    let mut rig = tightened();
    let millis = |rig: &mut Rig, waited, is_critical| {
        (rig.allowance(waited, is_critical).unwrap().as_secs_f64() * 1000.0).round()
    };
    rig.press(8, |concurrency| 2 * concurrency);
    assert_eq!(
        [
            millis(&mut rig, 0, false),
            millis(&mut rig, 960, false),
            // It was waiting before the overload began, and keeps its place.
            millis(&mut rig, 5, false),
        ],
        [950.0, 0.0, 945.0]
    );
    rig.now += 5;
    assert_eq!([millis(&mut rig, 5, false), millis(&mut rig, 5, true)], [15.0, 945.0]);
    rig.press(201, |concurrency| 2 * concurrency);
    assert_eq!(millis(&mut rig, 5, false), 945.0);
}

#[test]
fn the_limit_is_lifted_when_nobody_has_waited_for_two_deadlines() {
    let mut rig = tightened();
    for (pause, is_limited) in [(1999, true), (1, false)] {
        rig.now += pause;
        (0..300).for_each(|_| rig.finish(5, 0, 10, true, 0));
        assert_eq!(
            (rig.adaptive.limit() > Some(200), rig.adaptive.is_at_rest()),
            (is_limited, !is_limited)
        );
    }
}

#[test]
fn a_loose_or_brief_resemblance_to_a_queue_is_no_evidence() {
    // Latency grows with the concurrency, but scatters too widely to be explained by it.
    let mut rig = Rig::default();
    assert!(rig.surge(600, |concurrency| 400 + concurrency + concurrency * 7919 % 700).is_none());

    let calls_needed = |scatter: u32| {
        let mut rig = Rig::default();
        (1..200).find(|call| {
            let concurrency = 600 + 10 * call;
            rig.finish(concurrency, 0, u64::from(2 * concurrency + call % 2 * scatter), true, 0);
            rig.adaptive.limit().is_some()
        })
    };
    assert_eq!(calls_needed(0), Some(10));
    assert!((15..40).contains(&calls_needed(200).unwrap()));
}

#[test]
fn the_time_that_a_call_needs_allows_for_how_much_latency_varies() {
    let mut rig = tightened();
    rig.now += 500;
    (0..rig.adaptive.limit().unwrap() + 1)
        .for_each(|call| rig.finish(260, 0, 150 + 100 * u64::from(call % 2), true, 1));
    assert!((ms(695)..ms(705)).contains(&rig.allowance(0, true).unwrap()));
}

#[test]
fn a_timeout_shows_an_overload_and_an_impatient_caller_does_not() {
    for (latency, allowance) in [(499, 500), (500, 20)] {
        let mut rig = tightened();
        rig.adaptive.allowance(
            Waiter { waited: ms(249), remaining: ms(1), is_critical: false },
            at(rig.now),
        );
        rig.finish(260, 0, latency, false, 1);
        assert_eq!(rig.allowance(0, false), Some(ms(allowance)));
    }
}

#[test]
fn early_refusals_stop_when_they_come_faster_than_the_backlog_explains() {
    for (per_milli, goes_on) in [(1, true), (20, false)] {
        let mut rig = tightened();
        rig.finish(260, 0, 1000, false, 1);
        rig.now += 20;
        let mut is_refusing = |_| {
            rig.now += 1;
            (0..per_milli).all(|_| rig.allowance(20, false) == Some(Duration::ZERO))
        };
        assert_eq!((0..500).all(&mut is_refusing), goes_on);
    }
}

#[test]
fn a_limit_of_two_rises_again_although_calls_are_slower_than_its_target() {
    let mut rig = tightened();
    rig.press(14, |_| 1000);
    assert_eq!(rig.press(3, |_| 150), [4, 7, 12]);
}

#[test]
fn a_limit_whose_slots_are_all_held_by_hung_calls_is_lifted() {
    let mut rig = tightened();
    for (pause, is_limited) in [(1000, true), (999, true), (1, false)] {
        rig.now += pause;
        assert_eq!(rig.allowance(0, false).is_some(), is_limited);
    }
}

#[test]
fn cheap_calls_hide_no_queue_unless_they_are_the_most() {
    for (cheap_in_ten, is_limited) in [(3, true), (7, false)] {
        let mut rig = Rig::default();
        let latency = |calls| if calls * 3 % 10 < cheap_in_ten { 1 } else { 2 * calls };
        assert_eq!(rig.surge(600, latency).is_some(), is_limited);
    }
}

#[test]
fn calls_that_hang_among_quick_ones_set_no_limit() {
    let mut rig = Rig::default();
    rig.finish(10, 0, 200, true, 0);
    for call in 0..1000 {
        rig.now += 10;
        let hangs = call % 3 < 2;
        rig.finish(10, 0, if hangs { 1000 } else { 20 }, !hangs, 0);
        assert_eq!(rig.adaptive.limit(), None);
    }
}

#[test]
fn callers_who_leave_are_forgotten_while_others_stay_for_longer() {
    let mut rig = Rig::default();
    for _ in 0..100 {
        rig.finish(10, 0, 10, false, 0);
        rig.finish(10, 0, 20, true, 0);
        assert!(rig.adaptive.is_at_rest());
    }
}

#[test]
fn callers_who_all_leave_at_one_time_show_a_queue_only_if_the_first_joined_a_crowd() {
    for (ahead_of_first, is_limited) in [(40, true), (2, false)] {
        let mut rig = Rig::default();
        for call in 0..100 {
            rig.now += 2;
            let (allowed, latency) = (ms(30_000).into(), ms(100).into());
            let concurrency = (ahead_of_first + call).min(100);
            let call =
                Finished { concurrency, allowed, waited: Nanos::ZERO, latency, answered: false };
            rig.adaptive.observe(call, &mut rig.key, 100, 0, at(rig.now));
        }
        assert_eq!(rig.adaptive.limit().is_some(), is_limited);
    }
}

#[test]
fn a_limit_set_by_timeouts_alone_rises_once_calls_are_answered_promptly() {
    let mut rig = Rig::default();
    rig.finish(100, 0, 500, true, 0);
    while rig.adaptive.limit().is_none() {
        rig.now += 10;
        rig.finish(100, 0, 1000, false, 0);
    }
    let limits = rig.press(3, |_| 200);
    assert!(limits[0] > 50 && limits.is_sorted(), "{limits:?}");
}
