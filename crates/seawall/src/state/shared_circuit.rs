//! A key state's circuit, shared between threads.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use parking_lot::Mutex;
use seawall_core::circuit::{
    Admission, Circuit, Moment, Outage, Permit, Sample, State, Transition, Waiter,
};
use seawall_core::hedge::Quantile;
use seawall_core::latency::UsualLatency;
use seawall_core::{Health, Time};

use super::KeyState;
use super::shared_outlook::SharedOutlook;
use super::waiting::WaitingRoom;
use crate::event::EventKind;
use crate::{clock, random};

const CLOSED: u64 = 0b01;
const CLEAN: u64 = 0b10;
const QUARANTINED: u64 = 0b100;
const FLAG_BITS: u32 = 3;

#[derive(Debug)]
pub(super) struct SharedCircuit {
    /// The generation and the flags above. A healthy call reads this and never takes the lock.
    summary: AtomicU64,
    circuit: Mutex<Circuit>,
    pub(super) waiting: WaitingRoom,
    pub(super) outlook: SharedOutlook,
    pub(super) usual: UsualLatency,
    pub(super) hedge_delay: Quantile,
    /// When a readiness probe last found that the key had been used.
    pub(super) last_known_use: Mutex<Time>,
}

impl SharedCircuit {
    pub(super) fn new(quarantined: bool) -> Self {
        let (mut circuit, now) = (Circuit::default(), clock::now());
        if quarantined {
            circuit.quarantine(now);
        }
        Self {
            summary: AtomicU64::new(summarise(&circuit)),
            circuit: Mutex::new(circuit),
            waiting: WaitingRoom::default(),
            outlook: SharedOutlook::default(),
            usual: UsualLatency::default(),
            hedge_delay: Quantile::default(),
            last_known_use: Mutex::new(now),
        }
    }

    pub(super) fn is_calm(&self) -> bool {
        self.summary.load(Acquire) & CLEAN != 0 || self.circuit.lock().is_calm()
    }

    pub(super) fn outage(&self) -> Option<Outage> {
        self.circuit.lock().outage()
    }

    pub(super) fn state(&self) -> State {
        self.circuit.lock().state()
    }
}

fn summarise(circuit: &Circuit) -> u64 {
    let state = match circuit.state() {
        State::Closed => CLOSED,
        State::Quarantined => QUARANTINED,
        State::Open | State::HalfOpen => 0,
    };
    let clean = if circuit.is_clean() { CLEAN } else { 0 };
    circuit.generation() << FLAG_BITS | state | clean
}

impl KeyState {
    #[inline(always)]
    pub(crate) fn circuit_is_closed(&self) -> bool {
        self.summary() & CLOSED != 0
    }

    pub(crate) fn is_quarantined(&self) -> bool {
        self.summary() & QUARANTINED != 0
    }

    /// A permit, if the circuit is closed.
    #[inline(always)]
    pub(crate) fn try_admit(&self) -> Option<Permit> {
        let summary = self.summary();
        (summary & CLOSED != 0).then_some(Permit::ordinary(summary >> FLAG_BITS))
    }

    pub(crate) fn admit(&self, waiter: Option<&Waiter>) -> Admission {
        self.change_circuit(|circuit, moment| circuit.admit(waiter, moment))
    }

    pub(crate) fn circuit_holds(&self, waiter: &Waiter, now: Time) -> bool {
        self.shared.circuit.circuit.lock().holds(waiter, now)
    }

    pub(crate) fn waiter_left(&self, since: Time) {
        self.change_circuit(|circuit, moment| circuit.waiter_left(moment.now.since(since)));
    }

    #[inline(always)]
    pub(super) fn good_head(&self, permit: &Permit) {
        if self.summary() & CLEAN == 0 {
            self.change_circuit(|circuit, _| circuit.good_head(permit));
        }
    }

    #[inline(always)]
    pub(super) fn settle(&self, permit: Permit, sample: Sample) {
        let changes_nothing = match sample.health {
            Health::Success => self.summary() & CLEAN != 0 && !self.settings().circuit.has_window(),
            Health::Neutral => !permit.is_probe(),
            Health::Failure => false,
        };
        if !changes_nothing && self.shared.has_circuit {
            self.change_circuit(|circuit, moment| circuit.settle(permit, sample, moment));
        }
    }

    #[inline(always)]
    fn summary(&self) -> u64 {
        self.shared.circuit.summary.load(Acquire)
    }

    /// Works on the circuit under its lock, then reports any transitions with the lock released.
    #[inline(never)]
    pub(super) fn change_circuit<T>(
        &self,
        change: impl FnOnce(&mut Circuit, Moment<'_>) -> T,
    ) -> T {
        let shared = &self.shared.circuit;
        let moment = Moment {
            settings: &self.settings().circuit,
            now: clock::now(),
            random: random::unit(),
            usual: shared.usual.get(),
            well_past: shared.usual.well_past(),
        };
        let mut circuit = shared.circuit.lock();
        let result = change(&mut circuit, moment);
        shared.summary.store(summarise(&circuit), Release);
        let (transitions, has_news) = (circuit.take_transitions(), circuit.take_news());
        drop(circuit);

        if has_news {
            shared.waiting.wake_all();
        }
        for Transition { from, to, sequence } in transitions {
            self.emit(EventKind::Circuit { from, to, sequence });
        }
        result
    }
}
