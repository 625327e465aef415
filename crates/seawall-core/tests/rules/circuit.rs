use proptest::prelude::*;
use seawall_core::Health::{self, Failure, Neutral, Success};
use seawall_core::circuit::{Admission, Circuit, Moment, Permit, Sample, State};
use seawall_core::settings::{CircuitSettings, Window};

use crate::{at, ms, seeded};

#[derive(Default)]
struct Rig {
    circuit: Circuit,
    settings: CircuitSettings,
    now: u64,
    random: f64,
    latency: std::time::Duration,
    is_hurried: bool,
}

impl Rig {
    fn with<T>(&mut self, act: impl FnOnce(&mut Circuit, Moment<'_>) -> T) -> T {
        act(
            &mut self.circuit,
            Moment {
                settings: &self.settings,
                now: at(self.now),
                random: self.random,
                usual: Some(ms(10)),
                well_past: None,
            },
        )
    }

    fn admit(&mut self) -> Admission {
        self.with(|circuit, moment| circuit.admit(None, moment))
    }

    fn permit(&mut self) -> Option<Permit> {
        if let Admission::Granted(permit) = self.admit() { Some(permit) } else { None }
    }

    fn settle(&mut self, permit: Permit, health: Health) {
        let (latency, is_hurried) = (self.latency, self.is_hurried);
        let sample = Sample { health, latency, after_good_head: false, is_hurried };
        self.with(|circuit, moment| circuit.settle(permit, sample, moment));
    }

    fn call(&mut self, health: Health) -> bool {
        self.permit().map(|permit| self.settle(permit, health)).is_some()
    }

    /// Fails calls, `gap` ms apart, and says how many it took to open.
    fn trip(&mut self, gap: u64) -> usize {
        let mut failures = 0;
        while self.circuit.state() == State::Closed && failures < 1000 {
            self.now += gap;
            failures += usize::from(self.call(Failure));
        }
        failures
    }

    fn wait_for_probe(&mut self) -> Permit {
        let Admission::Refused { retry_after: Some(wait) } = self.admit() else {
            panic!("it is not open")
        };
        self.now += wait.as_millis() as u64;
        self.permit().unwrap()
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn probes_are_bounded_stragglers_are_ignored_and_changes_form_a_chain(steps in prop::collection::vec((0..8_u8, 0..300_u64), 0..300)) {
        let mut rig = Rig::default();
        (rig.settings.consecutive_failures, rig.settings.probes) = (Some(2), 2);
        let (mut held, mut state, mut changes) = (Vec::new(), State::Closed, 0);
        for (action, amount) in steps {
            match action {
                0..3 => held.extend(rig.permit().map(|permit| (permit, rig.circuit.generation(), rig.now))),
                3 => rig.now += amount,
                _ if held.is_empty() => {}
                _ => {
                    let (permit, generation, _) = held.swap_remove(amount as usize % held.len());
                    let (is_stale, before) = (generation != rig.circuit.generation(), format!("{:?}", rig.circuit));
                    rig.settle(permit, [Success, Failure, Failure, Neutral][usize::from(action - 4)]);
                    assert!(!is_stale || before == format!("{:?}", rig.circuit));
                }
            }
            let live = held.iter().filter(|(permit, generation, sent)| permit.is_probe() && *generation == rig.circuit.generation() && rig.now < sent + 8000);
            prop_assert!(live.count() <= 2);
            for change in rig.circuit.take_transitions() {
                changes += 1;
                prop_assert!(change.from == state && change.sequence == changes && (change.to != State::Closed || action == 4));
                state = change.to;
            }
            prop_assert_eq!(state, rig.circuit.state());
        }
    }
}

#[test]
fn the_run_that_opens_it_is_longer_where_failures_are_usual() {
    for (failures_in_a_row, runs) in [(0, 10..=10), (1, 40..=40), (3, 96..=97), (8, 234..=236)] {
        let mut rig = Rig::default();
        for _ in 0..200 {
            assert!((0..failures_in_a_row).all(|_| rig.call(Failure)) && rig.call(Success));
        }
        assert_eq!([rig.circuit.is_clean(), rig.circuit.is_calm()], [failures_in_a_row == 0; 2]);
        let run = rig.trip(0);
        assert!(runs.contains(&run), "{run}");
    }
}

#[test]
fn one_failure_is_calm_and_is_forgotten() {
    let mut rig = Rig::default();
    rig.call(Failure);
    assert!(rig.circuit.is_calm() && !rig.circuit.is_clean());
    rig.call(Failure);
    assert!(!rig.circuit.is_calm());
    rig.call(Success);
    assert!(rig.circuit.is_calm() && !rig.circuit.is_clean());
    assert!((0..60).all(|_| rig.call(Success)) && rig.circuit.is_clean());
}

#[test]
fn probes_thin_out_from_50_ms_to_a_second_less_jitter() {
    let (mut rig, mut gaps) = (Rig::default(), Vec::new());
    rig.trip(0);
    for since in [50, 400, 50_000] {
        (rig.now, rig.random) = (since, if since == 50_000 { 0.5 } else { 0.0 });
        assert!(rig.call(Failure));
        gaps.push(rig.admit());
    }
    assert_eq!(gaps, [50, 100, 900].map(|gap| Admission::Refused { retry_after: Some(ms(gap)) }));
    let outage = rig.circuit.outage().unwrap();
    assert_eq!((outage.since, outage.confirmed), (at(0), at(50_000)));
}

#[test]
fn callers_wait_for_a_probe_once_the_last_failure_is_old_unless_the_wait_is_fixed() {
    for (idle, open_for, waits) in
        [(10_000, None, false), (10_001, None, true), (10_001, Some(ms(5)), false)]
    {
        let mut rig = Rig::default();
        (rig.settings.open_for, rig.settings.probes) = (open_for, 1);
        rig.trip(0);
        rig.now = idle;
        let _probe = rig.permit().unwrap();
        assert_eq!(
            rig.admit(),
            if waits {
                Admission::Wait(at(idle + 8000))
            } else {
                Admission::Refused { retry_after: open_for.is_none().then_some(ms(1000)) }
            }
        );
    }
}

#[test]
fn a_silent_probe_lapses_and_one_that_began_well_succeeds() {
    let mut rig = Rig::default();
    (rig.settings.probes, rig.settings.successes) = (1, 1);
    rig.trip(0);
    let silent = rig.wait_for_probe();
    rig.now += 7999;
    assert!(rig.permit().is_none());
    rig.now += 1;
    let streaming = rig.permit().unwrap();
    rig.settle(silent, Success);
    rig.circuit.good_head(&streaming);
    rig.now += 999;
    assert!(rig.permit().is_none());
    rig.now += 1;
    assert!(!rig.permit().unwrap().is_probe());
}

#[test]
fn good_heads_end_a_run_unless_their_bodies_fail() {
    for (after_good_head, state) in [(false, State::Closed), (true, State::Open)] {
        let mut rig = Rig::default();
        rig.settings.consecutive_failures = Some(3);
        for _ in 0..3 {
            let permit = rig.permit().unwrap();
            rig.circuit.good_head(&permit);
            rig.with(|circuit, moment| {
                circuit.settle(
                    permit,
                    Sample { health: Failure, latency: ms(1), after_good_head, is_hurried: false },
                    moment,
                )
            });
        }
        assert_eq!(rig.circuit.state(), state);
    }
}

#[test]
fn each_false_alarm_makes_the_next_run_longer() {
    let (mut rig, mut runs) = (Rig::default(), Vec::new());
    for _ in 0..4 {
        runs.push(rig.trip(1));
        let probe = rig.wait_for_probe();
        rig.settle(probe, Success);
    }
    assert!(runs[0] == 10 && runs.windows(2).all(|pair| pair[1] > 2 * pair[0]), "{runs:?}");
    assert!((0..150).all(|_| rig.call(Success)));
    assert_eq!(rig.trip(1), 10);
}

#[test]
fn calls_that_end_together_are_one_failure() {
    let mut rig = Rig { now: 1000, latency: ms(500), ..Rig::default() };
    for index in 0..500 {
        rig.now += u64::from(index % 10 == 0);
        rig.call(Failure);
    }
    assert!(rig.circuit.is_calm());
    assert_eq!(rig.trip(20), 9);
}

#[test]
fn hurried_callers_count_only_when_nobody_is_answered() {
    let mut rig = Rig::default();
    for index in 0..4800 {
        (rig.now, rig.is_hurried) = (rig.now + 10, index % 400 != 399);
        assert!(rig.call(if rig.is_hurried { Failure } else { Success }));
    }
    rig.is_hurried = true;
    assert_eq!(rig.trip(10), 510);
}

#[test]
fn a_window_forgets_by_calls_or_by_time() {
    for (window, lull, failures) in [
        (Window::Calls(10), 0, 5),
        (Window::Time(ms(1000)), 0, 40),
        (Window::Time(ms(1000)), 1000, 4),
    ] {
        let mut rig = Rig::default();
        (rig.settings.failure_rate, rig.settings.min_calls, rig.settings.window) =
            (Some(0.5), 4, window);
        assert!((0..40).all(|_| rig.call(Success)));
        rig.now += lull;
        assert_eq!(rig.trip(1), failures);
    }
}

#[test]
fn a_slow_probe_fails_and_a_quarantine_ends_only_by_reset() {
    let mut rig = Rig::default();
    (rig.settings.slow_call_rate, rig.settings.slow_call, rig.settings.min_calls) =
        (Some(1.0), Some(ms(10)), 2);
    rig.latency = ms(10);
    assert!(rig.call(Success) && rig.call(Success));
    let probe = rig.wait_for_probe();
    rig.settle(probe, Success);
    assert_eq!(rig.circuit.state(), State::Open);
    rig.circuit.quarantine(at(99));
    rig.now += 1_000_000;
    assert!(!rig.call(Success) && rig.circuit.outage().unwrap().since == at(0));
    rig.circuit.reset();
    assert!(rig.circuit.is_clean() && rig.circuit.outage().is_none());
}

#[test]
fn a_result_from_before_a_change_of_state_is_ignored() {
    let mut rig = Rig::default();
    (rig.settings.consecutive_failures, rig.settings.successes, rig.settings.open_for) =
        (Some(1), 1, Some(ms(10)));
    let (straggler, first_generation) = (rig.permit().unwrap(), rig.circuit.generation());
    rig.trip(0);
    let (failing, late) = (rig.wait_for_probe(), rig.permit().unwrap());
    assert!(late.is_probe() && rig.circuit.state() == State::HalfOpen);
    rig.settle(failing, Failure);
    let fresh = [rig.wait_for_probe(), rig.permit().unwrap()];
    rig.settle(late, Success);
    assert_eq!(rig.circuit.state(), State::HalfOpen);
    fresh.into_iter().for_each(|probe| rig.settle(probe, Success));
    rig.settle(straggler, Failure);
    assert_eq!(
        (rig.circuit.state(), rig.circuit.generation()),
        (State::Closed, first_generation + 3)
    );
}

#[test]
fn the_usual_failure_rate_outlasts_an_outage() {
    let mut rig = Rig::default();
    assert!((0..200).all(|_| rig.call(Failure) && rig.call(Success)));
    rig.trip(0);
    rig.now += 1000;
    assert!(rig.call(Success) && rig.call(Success));
    assert!(rig.trip(0) > 15);
}
