//! Refuses keys that are in the right table, but that have no effect because of other keys.

use std::iter;

use seawall_core::settings::Jitter;

use super::document::{Owner, Table};
use super::load::entries;
use super::{LoadError, LoadedPolicy};
use crate::Settings;
use crate::policy::keys::KEYS;

/// Something that is off until one of its `switches` is set.
struct Feature {
    /// The keys that mean nothing while it is off.
    tuning: &'static [&'static str],
    switches: &'static [&'static str],
    is_on: fn(&Settings) -> bool,
}

const FEATURES: [Feature; 4] = [
    Feature {
        tuning: &["circuit.window", "circuit.min_calls"],
        switches: &["circuit.failure_rate", "circuit.slow_call_rate"],
        is_on: |settings| settings.circuit.has_window(),
    },
    Feature {
        tuning: &["pace.burst"],
        switches: &["pace.rate", "pace.adaptive"],
        is_on: |settings| settings.pace.is_on(),
    },
    Feature {
        tuning: &["hedge.quantile", "hedge.delay"],
        switches: &["hedge.enabled"],
        is_on: |settings| settings.hedge.enabled,
    },
    Feature {
        tuning: &["fallback.stale_bytes", "fallback.stale_max_body", "fallback.public"],
        switches: &["fallback.stale_for"],
        is_on: |settings| settings.fallback.stale_for.is_some(),
    },
];

/// A key whose value can make others be ignored.
struct Overrule {
    by: &'static str,
    /// The start of the names of those others.
    ignored: &'static str,
    applies: fn(&Settings) -> bool,
}

const OVERRULES: [Overrule; 3] = [
    Overrule {
        by: "hedge.delay",
        ignored: "hedge.quantile",
        applies: |settings| settings.hedge.delay.is_some(),
    },
    Overrule {
        by: "retry.backoff.jitter",
        ignored: "retry.backoff.factor",
        applies: |settings| settings.retry.backoff.jitter == Jitter::Decorrelated,
    },
    Overrule {
        by: "health_check",
        ignored: "bulkhead.",
        applies: |settings| settings.health_check == Some(true),
    },
];

impl LoadedPolicy {
    pub(super) fn refuse_idle_keys(&self) -> Result<(), LoadError> {
        for table in self.files.keys() {
            let own =
                || self.files.get(table).into_iter().chain(self.overrides.get(table)).flatten();
            for entry in own() {
                let key = &KEYS[entry.key];
                // A later source may overrule an earlier one. Only one that contradicts itself is wrong.
                let is_beside = |name| {
                    own().any(|other| other.origin == entry.origin && KEYS[other.key].name == name)
                };
                let overrule = OVERRULES.iter().find(|rule| {
                    key.name.starts_with(rule.ignored)
                        && (rule.applies)(self.settings(table))
                        && is_beside(rule.by)
                });
                let unused = FEATURES.iter().find(|feature| {
                    feature.tuning.contains(&key.name)
                        && (key.differs)(self.settings(table), &Settings::default())
                        && self.is_forgotten(feature, table)
                });
                let problem = match (overrule, unused) {
                    (Some(Overrule { by, .. }), _) => {
                        format!("does nothing beside this value of `{by}`; remove one of the two")
                    }
                    (None, Some(Feature { switches, .. })) => format!(
                        "does nothing without `{}`; set that too, or remove this",
                        switches.join("` or `")
                    ),
                    (None, None) => continue,
                };
                let path = format!("{table}.{}", key.name);
                return Err(LoadError::new(&entry.origin, Some(path), problem));
            }
        }
        Ok(())
    }

    /// Whether `feature` is off in `table` and in all below it, although nobody has switched it off.
    ///
    /// Switching a feature off must not mean having to remove its tuning. A platform's `[defaults]`
    /// may also tune a feature for whichever services use it.
    fn is_forgotten(&self, feature: &Feature, table: &Table) -> bool {
        let is_below = |other: &&Table| other.parent().as_ref() == Some(table);
        let below = self.files.range(table..).skip(1).map(|(other, _)| other).take_while(is_below);
        let is_switched = |table: &Table| {
            entries(table, &self.files, &self.overrides)
                .any(|(_, entry)| feature.switches.contains(&KEYS[entry.key].name))
        };
        table.owner != Owner::Defaults
            && !iter::successors(table.parent(), Table::parent).any(|above| is_switched(&above))
            && !iter::once(table)
                .chain(below)
                .any(|table| is_switched(table) || (feature.is_on)(self.settings(table)))
    }
}
