use seawall_core::Time;
use seawall_core::pace::{Pacer, TooLate};
use seawall_core::settings::{PaceSettings, Rate};

use crate::{at, ms};

fn settings(rate: Option<u32>, burst: u32) -> PaceSettings {
    let mut settings = PaceSettings::default();
    (settings.rate, settings.burst, settings.adaptive) =
        (rate.map(Rate::per_second), burst, rate.is_none());
    settings
}

fn start(pacer: &mut Pacer, settings: &PaceSettings, now: u64) -> u64 {
    let turn = pacer.take_turn(settings, Time::NEVER, 99, at(now)).unwrap();
    (pacer.start_of(&turn, settings, at(now)).since(at(0)).as_secs_f64() * 1000.0).round() as u64
}

#[test]
fn turns_come_at_the_rate_and_a_lull_saves_up_no_more_than_a_burst() {
    let settings = settings(Some(10), 2);
    let mut pacer = Pacer::new(&settings, at(0));
    assert_eq!(
        [0, 0, 0, 50, 9000, 9000, 9000].map(|now| start(&mut pacer, &settings, now)),
        [0, 0, 100, 200, 9000, 9000, 9100]
    );
    let mut refused = |latest, queue| {
        pacer
            .take_turn(&settings, at(latest), queue, at(9000))
            .err()
            .map(|TooLate { wait }| wait > ms(199))
    };
    assert_eq!(
        [refused(9199, 9), refused(9200, 1), refused(9200, 2)],
        [Some(true), Some(true), None]
    );
}

#[test]
fn a_turn_that_is_given_back_is_reused_only_before_its_time() {
    for (now, expected) in [(0, 100), (150, 300)] {
        let settings = settings(Some(10), 1);
        let mut pacer = Pacer::new(&settings, at(0));
        let [_, second, _, last] =
            [(); 4].map(|()| pacer.take_turn(&settings, Time::NEVER, 9, at(0)).unwrap());
        [second, last].into_iter().for_each(|turn| pacer.give_back(turn));
        assert_eq!(start(&mut pacer, &settings, now), expected);
    }
}

#[test]
fn a_pause_moves_everyone_and_ends_without_a_burst() {
    let settings = settings(Some(10), 5);
    let mut pacer = Pacer::new(&settings, at(0));
    pacer.throttled(&settings, at(0), ms(2000), at(10));
    assert_eq!([20, 20].map(|now| start(&mut pacer, &settings, now)), [2010, 2110]);
    let mut slow = settings;
    slow.rate = Some(Rate { calls: 30, per: ms(60_000) });
    assert_eq!(pacer.rate(&slow, at(20)), Some(0.5));
}

/// A pacer that had `calls` accepted in the 50 ms before time 5000, and was then throttled.
fn throttled_after(calls: u64, pause: u64) -> (Pacer, impl Fn(&Pacer, u64) -> Option<f64>) {
    let settings = settings(None, 1);
    let mut pacer = Pacer::new(&settings, at(0));
    assert_eq!([0, 0].map(|now| start(&mut pacer, &settings, now)), [0, 0]);
    pacer.started(at(3900));
    (0..=calls).for_each(|call| pacer.started(at(4950 + call % 50)));
    pacer.throttled(&settings, at(4990), ms(pause), at(5000));
    (pacer, move |pacer: &Pacer, now| {
        pacer.rate(&settings, at(now)).map(|rate| (rate * 10.0).round() / 10.0)
    })
}

#[test]
fn a_learned_rate_resumes_just_below_what_was_accepted_then_regains_it_and_is_forgotten() {
    let (pacer, rate) = throttled_after(100, 1000);
    assert_eq!(
        [6000, 46_000, 86_000, 246_000].map(|now| rate(&pacer, now)),
        [Some(95.0), Some(100.0), Some(135.0), None]
    );
    let (pacer, rate) = throttled_after(100, 100);
    assert_eq!(rate(&pacer, 5100), Some(950.0));
    let (pacer, rate) = throttled_after(0, 2000);
    assert_eq!(rate(&pacer, 7000), Some(0.5));
}

#[test]
fn only_a_call_sent_since_the_pause_cuts_the_rate_again() {
    for (sent, now, pause, expected) in [
        (4999, 5010, 1000, 94.1),
        (6500, 7000, 1000, 85.5),
        (9500, 10_000, 1000, 90.3),
        (7500, 8000, 9000, 17.1),
    ] {
        let (mut pacer, rate) = throttled_after(100, 1000);
        pacer.throttled(&settings(None, 1), at(sent), ms(pause), at(now));
        assert_eq!(rate(&pacer, now + pause), Some(expected));
    }
}

#[test]
fn a_burst_whose_429s_come_before_any_success_teaches_the_rate_of_the_rest() {
    let settings = settings(None, 1);
    let mut pacer = Pacer::new(&settings, at(0));
    (0..1000).for_each(|_| pacer.started(at(0)));
    (0..900).for_each(|_| pacer.throttled(&settings, at(0), ms(1000), at(5)));
    assert_eq!(pacer.rate(&settings, at(1005)), Some(95.0));
}

#[test]
fn calls_that_were_held_up_after_their_turn_are_spaced_out_ahead_of_newcomers() {
    let settings = settings(Some(10), 1);
    let mut pacer = Pacer::new(&settings, at(0));
    assert_eq!(
        [(); 4].map(|()| pacer.start_late(&settings, at(900))),
        [900, 900, 1000, 1100].map(at)
    );
    assert_eq!(start(&mut pacer, &settings, 950), 1100);
}
