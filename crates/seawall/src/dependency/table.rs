//! A dependency's lanes, by key and bounded in number.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use seawall_core::Time;

use super::existence::SharedExistence;
use super::host::Host;
use super::key::OwnedKey;
use super::lane::{Lasting, Watcher};
use super::shared_circuit::SharedCircuit;
use super::{Common, Existence, Key, Lane, LaneRef, Names, Origin, Target};
use crate::clock;
use crate::event::EventKind;
use crate::policy::{RequestLine, Rules};

/// A key that is unused for this long is forgotten, even with its circuit open.
const IDLE_LIFETIME: Duration = Duration::from_secs(10 * 60);

/// How many keys each new key looks at for eviction, which keeps its cost constant.
const SWEEP: usize = 32;

/// The most text in a key that gets a lane of its own.
const MAX_KEY_BYTES: usize = 1024;

pub(super) struct Table {
    /// Read without a lock, and written only under `upkeep`.
    lanes: papaya::HashMap<OwnedKey, Arc<Lane>, foldhash::fast::RandomState>,
    has_routes: AtomicBool,
    rules: ArcSwap<Rules>,
    name: Option<Arc<str>>,
    pub(super) common: Arc<Common>,
    upkeep: Mutex<Upkeep>,
}

#[derive(Default)]
struct Upkeep {
    /// Every key, with when it was last known to be in use. Sweeps take from the front.
    ring: VecDeque<(OwnedKey, Time)>,
    /// Weak, so that a call which outlives its lane's eviction still counts against the limit.
    hosts: HashMap<Option<Origin<'static>>, Weak<Host>>,
    /// For keys that found no room: a lane for each declared operation, and one for the rest.
    overflow: HashMap<OwnedKey, Arc<Lane>>,
    /// The operations that an operator holds open. `None` stands for all.
    quarantined: HashSet<Option<String>>,
}

impl Table {
    pub(super) fn new(name: Option<Arc<str>>, rules: Arc<Rules>, common: Common) -> Self {
        Self {
            lanes: papaya::HashMap::default(),
            has_routes: AtomicBool::new(!rules.routes.is_empty()),
            rules: ArcSwap::new(rules),
            name,
            common: Arc::new(common),
            upkeep: Mutex::default(),
        }
    }

    pub(super) fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    pub(super) fn rules(&self) -> Arc<Rules> {
        self.rules.load_full()
    }

    pub(super) fn lanes(&self) -> Vec<Arc<Lane>> {
        self.all_lanes(&self.upkeep.lock())
    }

    #[inline(always)]
    pub(super) fn lane(&self, Target { key, line, existence }: Target<'_>) -> LaneRef {
        let routed =
            line.filter(|_| self.has_routes.load(Relaxed)).and_then(|line| self.routed(&key, line));
        routed.unwrap_or_else(|| self.lane_for(&key, existence))
    }

    fn routed(&self, key: &Key<'_>, line: RequestLine<'_>) -> Option<LaneRef> {
        let rules = self.rules.load();
        Some(self.lane_for(
            &Key { operation: Some(Cow::Borrowed(rules.routes.operation(line)?)), ..key.clone() },
            Existence::Certain,
        ))
    }

    pub(super) fn set_rules(&self, rules: Arc<Rules>) {
        let mut upkeep = self.upkeep.lock();
        let renew = |lane: &Arc<Lane>| Arc::new(lane.renewed(&rules));
        let lanes = self.lanes.pin();
        for (key, _) in &upkeep.ring {
            let Some(old) = lanes.get(key) else { continue };
            lanes.insert(key.clone(), renew(old));
            old.retire();
        }
        upkeep.overflow.values_mut().for_each(|lane| *lane = renew(lane));
        self.has_routes.store(!rules.routes.is_empty(), Relaxed);
        self.rules.store(rules);
    }

    pub(super) fn quarantine(&self, operation: Option<&str>) {
        self.upkeep.lock().quarantined.insert(operation.map(str::to_owned));
        // No lock is held, since observers hear of each change and may call back in.
        for lane in self.lanes() {
            if operation.is_none() || lane.names().operation.as_deref() == operation {
                lane.change_circuit(|circuit, moment| circuit.quarantine(moment.now));
            }
        }
    }

    pub(super) fn reset(&self) {
        self.upkeep.lock().quarantined.clear();
        for lane in self.lanes() {
            lane.change_circuit(|circuit, _| circuit.reset());
        }
    }

    /// Drops the key of an operation that has turned out not to exist. Calls in flight keep its state.
    pub(super) fn forget(&self, lane: &Lane) {
        let key = &lane.lasting.key;
        // An origin's budget and pace last only while some key uses them, and must not start afresh.
        self.look_up(&Key { operation: None, ..key.0.clone() }, Existence::Certain);

        let mut upkeep = self.upkeep.lock();
        let lanes = self.lanes.pin();
        if let Ok(Some((_, forgotten))) = lanes.remove_if(key, |_, current| current.is_doubted()) {
            forgotten.retire();
            // The key was added a moment ago, so the search from the back is short.
            if let Some(index) = upkeep.ring.iter().rposition(|(other, _)| other == key) {
                upkeep.ring.remove(index);
            }
        }
    }

    fn all_lanes(&self, upkeep: &Upkeep) -> Vec<Arc<Lane>> {
        self.lanes.pin().values().chain(upkeep.overflow.values()).cloned().collect()
    }

    #[inline(always)]
    fn lane_for(&self, key: &Key<'_>, existence: Existence) -> LaneRef {
        let lane = LaneRef::spare(self.common.number, key)
            .unwrap_or_else(|| LaneRef::new(self.look_up(key, existence)));
        lane.touch();
        lane
    }

    #[inline(never)]
    fn look_up(&self, key: &Key<'_>, existence: Existence) -> Arc<Lane> {
        let known = self.lanes.pin().get(key).cloned();
        known.unwrap_or_else(|| self.add(key, existence))
    }

    #[cold]
    fn add(&self, key: &Key<'_>, existence: Existence) -> Arc<Lane> {
        let mut upkeep = self.upkeep.lock();
        if let Some(lane) = self.lanes.pin().get(key) {
            return lane.clone();
        }
        let (rules, now) = (self.rules(), clock::now());
        let max_keys = rules.whole.settings.max_keys as usize;
        self.sweep(&mut upkeep, max_keys, now);
        if upkeep.ring.len() >= max_keys || key.size() > MAX_KEY_BYTES {
            let lane = self.overflow_lane(&mut upkeep, key, &rules);
            drop(upkeep);
            lane.emit(EventKind::KeysExhausted);
            return lane;
        }

        let key = key.clone().into_owned();
        let host = upkeep.host(key.0.origin.clone(), &rules);
        let lane = self.new_lane(&upkeep, key.clone(), host, true, existence, &rules);
        upkeep.ring.push_back((key.clone(), now));
        self.lanes.pin().insert(key, lane.clone());
        lane
    }

    fn overflow_lane(&self, upkeep: &mut Upkeep, key: &Key<'_>, rules: &Rules) -> Arc<Lane> {
        let operation = key.operation.clone().filter(|name| rules.operations.contains_key(&**name));
        let key = Key { operation, ..Key::default() }.into_owned();
        if let Some(lane) = upkeep.overflow.get(&key) {
            return lane.clone();
        }
        let host = upkeep.host(None, rules);
        let lane = self.new_lane(upkeep, key.clone(), host, false, Existence::Certain, rules);
        upkeep.overflow.insert(key, lane.clone());
        lane
    }

    fn new_lane(
        &self,
        upkeep: &Upkeep,
        key: OwnedKey,
        host: Arc<Host>,
        has_circuit: bool,
        existence: Existence,
        rules: &Rules,
    ) -> Arc<Lane> {
        let operation = key.0.operation.as_deref().map(str::to_owned);
        let is_quarantined =
            upkeep.quarantined.contains(&None) || upkeep.quarantined.contains(&operation);
        let is_declared =
            operation.as_deref().is_some_and(|name| rules.operations.contains_key(name));
        let existence = if is_declared { Existence::Certain } else { existence };
        let lasting = Lasting {
            existence: Arc::new(SharedExistence::new(existence)),
            names: Arc::new(Names::of(self.name.clone(), &key.0)),
            key,
            host,
            has_circuit,
            circuit: Arc::new(SharedCircuit::new(is_quarantined)),
            common: self.common.clone(),
        };
        Arc::new(Lane::new(lasting, rules))
    }

    /// Forgets keys that have been idle too long and, if room is needed, any that can be spared.
    /// A key that was used since the last look gets a second chance.
    fn sweep(&self, upkeep: &mut Upkeep, max_keys: usize, now: Time) {
        let lanes = self.lanes.pin();
        for _ in 0..SWEEP {
            let is_full = upkeep.ring.len() >= max_keys;
            let Some((key, last_used)) = upkeep.ring.pop_front() else { break };
            let is_stale = now.since(last_used) >= IDLE_LIFETIME;
            if !is_full && !is_stale {
                upkeep.ring.push_front((key, last_used));
                break;
            }
            let Some(lane) = lanes.get(&key) else { continue };
            if lane.was_touched(Watcher::Eviction) || Arc::strong_count(lane) > 1 {
                upkeep.ring.push_back((key, now));
            } else if is_stale || lane.circuit_is_closed() {
                lanes.remove(&key);
                lane.retire();
            } else {
                upkeep.ring.push_back((key, last_used));
            }
        }
        if upkeep.hosts.len() > 2 * upkeep.ring.len() + SWEEP {
            upkeep.hosts.retain(|_, host| host.strong_count() > 0);
        }
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        self.lanes.pin().values().for_each(|lane| lane.retire());
    }
}

impl Upkeep {
    fn host(&mut self, origin: Option<Origin<'static>>, rules: &Rules) -> Arc<Host> {
        let known = self.hosts.entry(origin).or_default();
        known.upgrade().unwrap_or_else(|| {
            let host = Arc::new(Host::new(&rules.whole.settings));
            *known = Arc::downgrade(&host);
            host
        })
    }
}
