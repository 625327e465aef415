//! The map from each of a dependency's keys to its state, which `max_keys` bounds.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use seawall_core::Time;

use super::OwnedKey;
use super::existence::SharedExistence;
use super::host::Host;
use super::key_state::{SharedState, Watcher};
use super::shared_circuit::SharedCircuit;
use super::{Common, Existence, Key, KeyRef, KeyState, Names, Origin, Target};
use crate::clock;
use crate::event::EventKind;
use crate::policy::Rules;
use crate::request::RequestLine;

/// A key that is unused for this long is forgotten, even with its circuit open.
const IDLE_LIFETIME: Duration = Duration::from_secs(10 * 60);

/// How many keys each new key looks at for eviction, which keeps its cost constant.
const SWEEP: usize = 32;

/// A key with more text than this gets no state of its own, since a peer may have chosen the text.
const MAX_KEY_BYTES: usize = 1024;

pub(super) struct Table {
    /// Calls read this without a lock. It is written only while `books` is locked.
    states: papaya::HashMap<OwnedKey, Arc<KeyState>, foldhash::fast::RandomState>,
    has_routes: AtomicBool,
    rules: ArcSwap<Rules>,
    name: Option<Arc<str>>,
    pub(super) common: Arc<Common>,
    books: Mutex<Bookkeeping>,
}

#[derive(Default)]
struct Bookkeeping {
    /// Every key, with when it was last known to be in use. Sweeps take from the front.
    ring: VecDeque<(OwnedKey, Time)>,
    /// These are weak references, so an origin's limit lasts for as long as any call uses it, even
    /// after that call's key has been evicted.
    hosts: HashMap<Option<Origin<'static>>, Weak<Host>>,
    /// The states that keys beyond `max_keys` share: one for each declared operation, and one for
    /// the rest.
    overflow: HashMap<OwnedKey, Arc<KeyState>>,
    /// The operations that an operator holds open. `None` stands for all.
    quarantined: HashSet<Option<String>>,
}

impl Table {
    pub(super) fn new(name: Option<Arc<str>>, rules: Arc<Rules>, common: Common) -> Self {
        Self {
            states: papaya::HashMap::default(),
            has_routes: AtomicBool::new(!rules.routes.is_empty()),
            rules: ArcSwap::new(rules),
            name,
            common: Arc::new(common),
            books: Mutex::default(),
        }
    }

    pub(super) fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    pub(super) fn rules(&self) -> Arc<Rules> {
        self.rules.load_full()
    }

    pub(super) fn states(&self) -> Vec<Arc<KeyState>> {
        self.all_states(&self.books.lock())
    }

    #[inline(always)]
    pub(super) fn state(&self, Target { key, line, existence }: Target<'_>) -> KeyRef {
        if self.has_routes.load(Relaxed)
            && let Some(state) = line.and_then(|line| self.routed(&key, line))
        {
            return state;
        }
        self.state_for(&key, existence)
    }

    fn routed(&self, key: &Key<'_>, line: RequestLine<'_>) -> Option<KeyRef> {
        let rules = self.rules.load();
        Some(self.state_for(
            &Key { operation: Some(Cow::Borrowed(rules.routes.operation(line)?)), ..key.clone() },
            Existence::Certain,
        ))
    }

    pub(super) fn set_rules(&self, rules: Arc<Rules>) {
        let mut books = self.books.lock();
        let renew = |state: &Arc<KeyState>| Arc::new(state.renewed(&rules));
        let states = self.states.pin();
        for (key, _) in &books.ring {
            let Some(old) = states.get(key) else { continue };
            states.insert(key.clone(), renew(old));
            old.retire();
        }
        books.overflow.values_mut().for_each(|state| *state = renew(state));
        self.has_routes.store(!rules.routes.is_empty(), Relaxed);
        self.rules.store(rules);
    }

    pub(super) fn quarantine(&self, operation: Option<&str>) {
        self.books.lock().quarantined.insert(operation.map(str::to_owned));
        // No lock is held, since observers hear of each change and may call back in.
        for state in self.states() {
            if operation.is_none() || state.names().operation.as_deref() == operation {
                state.change_circuit(|circuit, moment| circuit.quarantine(moment.now));
            }
        }
    }

    pub(super) fn reset(&self) {
        self.books.lock().quarantined.clear();
        for state in self.states() {
            state.change_circuit(|circuit, _| circuit.reset());
        }
    }

    /// Drops the key of an operation that has turned out not to exist. Calls in flight keep its state.
    pub(super) fn forget(&self, state: &KeyState) {
        let key = &state.shared.key;
        // An origin's budget and pace last only while some key uses them, and must not start afresh.
        self.look_up(&Key { operation: None, ..key.0.clone() }, Existence::Certain);

        let mut books = self.books.lock();
        let states = self.states.pin();
        if let Ok(Some((_, forgotten))) = states.remove_if(key, |_, current| current.is_doubted()) {
            forgotten.retire();
            // The key was added a moment ago, so the search from the back is short.
            if let Some(index) = books.ring.iter().rposition(|(other, _)| other == key) {
                books.ring.remove(index);
            }
        }
    }

    fn all_states(&self, books: &Bookkeeping) -> Vec<Arc<KeyState>> {
        self.states.pin().values().chain(books.overflow.values()).cloned().collect()
    }

    #[inline(always)]
    fn state_for(&self, key: &Key<'_>, existence: Existence) -> KeyRef {
        let state = KeyRef::spare(self.common.number, key)
            .unwrap_or_else(|| KeyRef::new(self.look_up(key, existence)));
        state.touch();
        state
    }

    #[inline(never)]
    fn look_up(&self, key: &Key<'_>, existence: Existence) -> Arc<KeyState> {
        let mut key = key.clone();
        key.origin.iter_mut().for_each(Origin::normalise);
        let known = self.states.pin().get(&key).cloned();
        known.unwrap_or_else(|| self.add(&key, existence))
    }

    #[cold]
    fn add(&self, key: &Key<'_>, existence: Existence) -> Arc<KeyState> {
        let mut books = self.books.lock();
        if let Some(state) = self.states.pin().get(key) {
            return state.clone();
        }
        let (rules, now) = (self.rules(), clock::now());
        let max_keys = rules.whole.settings.max_keys as usize;
        self.sweep(&mut books, max_keys, now);
        if books.ring.len() >= max_keys || key.size() > MAX_KEY_BYTES {
            let state = self.overflow_state(&mut books, key, &rules);
            drop(books);
            state.emit(EventKind::KeysExhausted);
            return state;
        }

        let key = key.clone().into_owned();
        let host = books.host(key.0.origin.clone(), &rules);
        let state = self.new_state(&books, key.clone(), host, true, existence, &rules);
        books.ring.push_back((key.clone(), now));
        self.states.pin().insert(key, state.clone());
        state
    }

    fn overflow_state(
        &self,
        books: &mut Bookkeeping,
        key: &Key<'_>,
        rules: &Rules,
    ) -> Arc<KeyState> {
        let operation = key.operation.clone().filter(|name| rules.operations.contains_key(&**name));
        let key = Key { operation, ..Key::default() }.into_owned();
        if let Some(state) = books.overflow.get(&key) {
            return state.clone();
        }
        let host = books.host(None, rules);
        let state = self.new_state(books, key.clone(), host, false, Existence::Certain, rules);
        books.overflow.insert(key, state.clone());
        state
    }

    fn new_state(
        &self,
        books: &Bookkeeping,
        key: OwnedKey,
        host: Arc<Host>,
        has_circuit: bool,
        existence: Existence,
        rules: &Rules,
    ) -> Arc<KeyState> {
        let operation = key.0.operation.as_deref().map(str::to_owned);
        let is_quarantined =
            books.quarantined.contains(&None) || books.quarantined.contains(&operation);
        let is_declared =
            operation.as_deref().is_some_and(|name| rules.operations.contains_key(name));
        let existence = if is_declared { Existence::Certain } else { existence };
        let shared = SharedState {
            existence: Arc::new(SharedExistence::new(existence)),
            names: Arc::new(Names::of(self.name.clone(), &key.0)),
            key,
            host,
            has_circuit,
            circuit: Arc::new(SharedCircuit::new(is_quarantined)),
            common: self.common.clone(),
        };
        Arc::new(KeyState::new(shared, rules))
    }

    /// Forgets keys that have been idle too long and, if room is needed, any that can be spared.
    /// A key that was used since the last look gets a second chance.
    fn sweep(&self, books: &mut Bookkeeping, max_keys: usize, now: Time) {
        let states = self.states.pin();
        for _ in 0..SWEEP {
            let is_full = books.ring.len() >= max_keys;
            let Some((key, last_used)) = books.ring.pop_front() else { break };
            let is_stale = now.since(last_used) >= IDLE_LIFETIME;
            if !is_full && !is_stale {
                books.ring.push_front((key, last_used));
                break;
            }
            let Some(state) = states.get(&key) else { continue };
            if state.was_touched(Watcher::Eviction) || Arc::strong_count(state) > 1 {
                books.ring.push_back((key, now));
            } else if is_stale || state.circuit_is_closed() {
                states.remove(&key);
                state.retire();
            } else {
                books.ring.push_back((key, last_used));
            }
        }
        if books.hosts.len() > 2 * books.ring.len() + SWEEP {
            books.hosts.retain(|_, host| host.strong_count() > 0);
        }
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        self.states.pin().values().for_each(|state| state.retire());
    }
}

impl Bookkeeping {
    fn host(&mut self, origin: Option<Origin<'static>>, rules: &Rules) -> Arc<Host> {
        let known = self.hosts.entry(origin).or_default();
        known.upgrade().unwrap_or_else(|| {
            let host = Arc::new(Host::new(&rules.whole.settings));
            *known = Arc::downgrade(&host);
            host
        })
    }
}
