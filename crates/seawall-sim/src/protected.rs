//! Seawall's standard stacks, as a subject.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use seawall::ops::KeyStatus;
use seawall::settings::Rate;
use seawall::{BoxError, Policy, Seawall, Settings, SettingsError};
use tower::{Layer, ServiceExt};

use crate::{Endpoint, Needs, Subject};

/// How many clients, and how many servers, a timeline describes one by one.
const DESCRIBED: usize = 3;

/// Seawall's standard stacks. The default has the built-in settings, but for what a scenario's
/// [`Needs`] ask.
#[derive(Clone, Debug)]
pub struct Protected {
    policy: Policy,
    dependency: String,
    /// The settings that a scenario asks for replace the policy's.
    follows_needs: bool,
    /// Every stack that has been made, if they are being watched.
    walls: Option<Arc<Mutex<Vec<Seawall>>>>,
}

impl Protected {
    /// The stacks of `policy` as it stands, for the server and for `dependency`. Only a
    /// `deadline.total` that is longer than a scenario's deadline is shortened to that.
    ///
    /// # Errors
    /// The first setting that cannot be used.
    pub fn new(policy: Policy, dependency: &str) -> Result<Self, SettingsError> {
        Seawall::new(policy.clone())?;
        Ok(Self { policy, dependency: dependency.to_owned(), follows_needs: false, walls: None })
    }

    /// Keeps the stacks that it makes, so that a timeline can show their state. Use it for one run.
    #[must_use]
    pub fn watched(self) -> Self {
        Self { walls: Some(Arc::default()), ..self }
    }

    #[expect(clippy::expect_used, reason = "running with other settings would give false figures")]
    fn wall(&self, policy: Policy) -> Seawall {
        let wall = Seawall::new(policy).expect("a scenario's needs keep a valid policy valid");
        if let Some(walls) = &self.walls {
            walls.lock().push(wall.clone());
        }
        wall
    }
}

impl Default for Protected {
    fn default() -> Self {
        let dependency = "simulated".to_owned();
        Self { policy: Policy::new(), dependency, follows_needs: true, walls: None }
    }
}

impl Subject for Protected {
    fn client(&self, inner: Endpoint, needs: Needs) -> Endpoint {
        let adjust = if self.follows_needs { configure_client } else { shorten_deadline };
        let policy = self.policy.clone();
        let wall = self.wall(policy.dependency(&self.dependency, move |s| adjust(s, needs)));
        Endpoint::new(wall.dependency(&self.dependency).http().layer(inner).map_err(BoxError::from))
    }

    fn server(&self, inner: Endpoint, needs: Needs) -> Endpoint {
        let mut policy = self.policy.clone();
        if self.follows_needs {
            policy = policy.server(move |settings| configure_server(settings, needs));
        }
        Endpoint::new(self.wall(policy).server().layer(inner).map_err(BoxError::from))
    }

    fn state(&self) -> String {
        let Some(walls) = &self.walls else { return String::new() };
        let (mut clients, mut servers) = (Vec::new(), Vec::new());
        // Stacks are made from the dependency outwards, and read best from the caller inwards.
        for snapshot in walls.lock().iter().rev().map(Seawall::snapshot) {
            clients
                .extend(snapshot.dependencies.iter().map(|client| describe_client(&client.keys)));
            if !snapshot.server.keys.is_empty() {
                servers.push(format!("server[{}]", describe_slots(&snapshot.server.keys)));
            }
        }
        clients.truncate(DESCRIBED);
        servers.truncate(DESCRIBED);
        [clients, servers].concat().join(" ")
    }
}

fn configure_client(settings: &mut Settings, needs: Needs) {
    if let Some(deadline) = needs.deadline {
        settings.deadline.total = deadline.into();
    }
    if let Some(attempts) = needs.attempts {
        settings.retry.attempts = attempts;
    }
    if let Some(rate) = needs.rate {
        settings.pace.rate = Some(Rate::per_second(rate));
    }
    if let Some(limit) = needs.limit {
        settings.bulkhead.limit = Some(limit.into());
    }
    settings.pace.adaptive |= needs.pacing;
    settings.hedge.enabled |= needs.hedging;
}

fn configure_server(settings: &mut Settings, needs: Needs) {
    // A server that is given no deadline of its own still has to outlast its callers.
    let longer = needs.deadline.filter(|&deadline| settings.deadline.total < deadline.into());
    if let Some(deadline) = needs.server_deadline.or(longer) {
        settings.deadline.total = deadline.into();
    }
    if let Some(limit) = needs.server_limit {
        settings.bulkhead.limit = Some(limit.into());
    }
}

fn shorten_deadline(settings: &mut Settings, needs: Needs) {
    let Some(most) = needs.deadline else { return };
    let deadline = &mut settings.deadline;
    deadline.total = deadline.total.min(most.into());
    if deadline.attempt.get().is_some() {
        deadline.attempt = deadline.attempt.min(deadline.total);
    }
}

fn describe_client(keys: &[KeyStatus]) -> String {
    let mut circuits = BTreeMap::<_, u32>::new();
    for key in keys {
        *circuits.entry(key.circuit.to_string()).or_default() += 1;
    }
    let circuits: String =
        circuits.iter().map(|(state, keys)| format!("{keys} {state}, ")).collect();
    let tokens = keys.first().map_or(0.0, |key| key.retry_tokens);
    format!("client[{circuits}{}, tokens {tokens:.0}]", describe_slots(keys))
}

/// Keys that share a bulkhead report the same figures, which are shown once.
fn describe_slots(keys: &[KeyStatus]) -> String {
    let describe = |key: &KeyStatus| {
        let limit = key.limit.map_or("-".to_owned(), |limit| limit.to_string());
        format!("{}/{limit}+{}", key.in_flight, key.queued)
    };
    Vec::from_iter(keys.iter().map(describe).collect::<BTreeSet<_>>()).join(" ")
}
