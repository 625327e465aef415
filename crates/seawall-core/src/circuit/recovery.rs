//! How a tripped circuit probes its way back.

use std::num::NonZeroU64;
use std::time::Duration;

use super::{Admission, Moment, Outage, Permit, Sample};
use crate::time::scale;
use crate::{Health, Time};

/// The least and the most time between probes, before jitter.
const GAP_RANGE: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(1));

/// The most that jitter takes off a gap, so that replicas do not probe in step.
const GAP_JITTER: f64 = 0.2;

/// A failure older than this is no longer reason enough to refuse a caller.
const STALE_AFTER: Duration = Duration::from_secs(10);

/// The least time that a silent probe keeps its place. It is below [`STALE_AFTER`], so a
/// dependency that hangs goes on being refused.
const LEASE: Duration = Duration::from_secs(8);

/// After this long, a probe whose response began well is a success, however long its body takes.
const BODY_GRACE: Duration = Duration::from_secs(1);

/// The least time between two looks by a caller that waits for a probe.
const RECHECK: Duration = Duration::from_millis(2);

#[derive(Debug)]
pub(super) struct Recovery {
    since: Time,
    last_failure: Time,
    next_probe: Time,
    /// A probe has been sent since the last failure.
    probing: bool,
    successes: u32,
    next_id: NonZeroU64,
    unanswered: Vec<Probe>,
}

#[derive(Debug)]
struct Probe {
    id: NonZeroU64,
    sent: Time,
    good_head: bool,
}

/// What the probes have shown.
pub(super) enum Probing {
    Undecided,
    Failed,
    Recovered,
}

impl Recovery {
    pub(super) fn new(moment: Moment<'_>) -> Self {
        Self::after_failure(moment.now, moment)
    }

    fn after_failure(since: Time, moment: Moment<'_>) -> Self {
        Self {
            since,
            last_failure: moment.now,
            next_probe: moment.now + moment.settings.open_for.unwrap_or_else(|| gap(since, moment)),
            probing: false,
            successes: 0,
            next_id: NonZeroU64::MIN,
            unanswered: Vec::new(),
        }
    }

    pub(super) fn outage(&self) -> Outage {
        Outage { since: self.since, confirmed: self.last_failure }
    }

    pub(super) fn is_probing(&self) -> bool {
        self.probing
    }

    /// Stops waiting for probes that have taken too long to report.
    pub(super) fn review(&mut self, moment: Moment<'_>) -> Probing {
        let lease = moment.well_past.unwrap_or_default().max(LEASE);
        self.unanswered.retain(|probe| {
            let due = probe.sent + if probe.good_head { BODY_GRACE } else { lease };
            if moment.now < due {
                return true;
            }
            if probe.good_head {
                self.successes += 1;
            } else {
                self.last_failure = self.last_failure.max(due);
            }
            false
        });
        self.progress(moment)
    }

    pub(super) fn admit(&mut self, generation: u64, moment: Moment<'_>) -> Admission {
        let Moment { settings, now, .. } = moment;
        let has_room = self.unanswered.len() < settings.probes as usize;
        if has_room && now >= self.next_probe {
            let id = self.next_id;
            self.next_id = id.saturating_add(1);
            self.unanswered.push(Probe { id, sent: now, good_head: false });
            self.probing = true;
            if settings.open_for.is_none() {
                self.next_probe = now + gap(self.since, moment);
            }
            return Admission::Granted(Permit { generation, probe: Some(id) });
        }

        let failure_is_stale = now.since(self.last_failure) > STALE_AFTER;
        match self.unanswered.last() {
            Some(probe) if failure_is_stale && settings.open_for.is_none() => {
                Admission::Wait(now + (now.since(probe.sent) / 4).max(RECHECK))
            }
            _ => Admission::Refused {
                retry_after: (now < self.next_probe).then(|| self.next_probe.since(now)),
            },
        }
    }

    pub(super) fn good_head(&mut self, id: NonZeroU64) {
        if let Some(probe) = self.unanswered.iter_mut().find(|probe| probe.id == id) {
            probe.good_head = true;
            self.next_probe = probe.sent;
        }
    }

    pub(super) fn settle(&mut self, id: NonZeroU64, sample: Sample, moment: Moment<'_>) -> Probing {
        let Some(index) = self.unanswered.iter().position(|probe| probe.id == id) else {
            return Probing::Undecided;
        };
        self.unanswered.remove(index);
        let succeeded = sample.health == Health::Success;
        if sample.health == Health::Failure || succeeded && moment.settings.is_slow(sample.latency)
        {
            *self = Self::after_failure(self.since, moment);
            return Probing::Failed;
        }
        self.successes += u32::from(succeeded);
        self.next_probe = moment.now;
        self.progress(moment)
    }

    fn progress(&self, moment: Moment<'_>) -> Probing {
        if self.successes >= moment.settings.successes {
            Probing::Recovered
        } else {
            Probing::Undecided
        }
    }
}

/// Probes start close together, as most outages are short, and thin out as this one goes on.
fn gap(since: Time, moment: Moment<'_>) -> Duration {
    let gap = (moment.now.since(since) / 4).clamp(GAP_RANGE.0, GAP_RANGE.1);
    scale(gap, 1.0 - GAP_JITTER * moment.random)
}
