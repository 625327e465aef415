//! How a tripped circuit probes its way back, and which calls wait for that.

use std::collections::VecDeque;
use std::num::NonZeroU64;
use std::time::Duration;

use super::brake::Brake;
use super::{Admission, Moment, Outage, Permit, Sample, Waiter};
use crate::outlook::UNRELATED;
use crate::time::scale;
use crate::{Health, Time};

/// The least and the most time between probes, before jitter.
const GAP_RANGE: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(1));

/// The most that jitter takes off a gap, so that replicas do not probe in step.
const GAP_JITTER: f64 = 0.2;

/// The age of the outage over the gap. A handler is refused where others wait, so it probes sooner.
const AGE_PER_GAP: u32 = 4;
const AGE_PER_HANDLER_GAP: u32 = 32;

/// So many refusals since the last probe show that enough calls are being lost to probe sooner.
const COSTLY_REFUSALS: u32 = 3;

/// A failure older than this is no longer reason enough to refuse a caller.
const STALE_AFTER: Duration = Duration::from_secs(10);

/// The least time that a silent probe keeps its place. It is below [`STALE_AFTER`], so a
/// dependency that hangs goes on being refused.
const LEASE: Duration = Duration::from_secs(8);

/// After this long, a probe whose response began well is a success, however long its body takes.
const BODY_GRACE: Duration = Duration::from_secs(1);

/// How many times as long as the failures took a probe must last, to be good news without an answer.
const OUTLIVED: u32 = 4;

/// The number of requests that are remembered as having been probes.
const REMEMBERED: usize = 16;

#[derive(Debug)]
pub(super) struct Recovery {
    /// The first failure of the run that opened the circuit.
    began: Time,
    opened: Time,
    last_failure: Time,
    /// The longest that a failure has taken.
    failure_latency: Duration,
    /// When the latest probe that failed was sent.
    refuted: Option<Time>,
    /// When the latest probe was sent, or the circuit opened.
    last_probe: Time,
    next_probe: Time,
    /// The calls refused since the latest probe.
    refusals: u32,
    /// A probe has been sent since the last failure.
    probing: bool,
    successes: u32,
    next_id: NonZeroU64,
    unanswered: Vec<Probe>,
    /// The fingerprints of the latest probes.
    tried: VecDeque<u64>,
    brake: Brake,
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
    pub(super) fn new(began: Time, failure: Sample, moment: Moment<'_>) -> Self {
        let now = moment.now;
        let mut recovery = Self {
            began,
            opened: now,
            last_failure: now,
            failure_latency: failure.latency,
            refuted: None,
            last_probe: now,
            next_probe: now,
            refusals: 0,
            probing: false,
            successes: 0,
            next_id: NonZeroU64::MIN,
            unanswered: Vec::new(),
            tried: VecDeque::new(),
            brake: Brake::default(),
        };
        let wait = moment.settings.open_for.unwrap_or_else(|| recovery.gap(AGE_PER_GAP, moment));
        recovery.next_probe = now + wait;
        recovery
    }

    pub(super) fn outage(&self) -> Outage {
        Outage { since: self.opened, confirmed: self.last_failure }
    }

    pub(super) fn began(&self) -> Time {
        self.began
    }

    pub(super) fn is_probing(&self) -> bool {
        self.probing
    }

    /// Stops waiting for probes whose silence has become an answer.
    pub(super) fn review(&mut self, moment: Moment<'_>) -> Probing {
        let mut unanswered = std::mem::take(&mut self.unanswered);
        unanswered.retain(|probe| {
            let (due, is_good_news) = self.verdict_on_silence(probe, moment);
            if moment.now >= due && is_good_news {
                self.successes += 1;
            } else if moment.now >= due {
                self.last_failure = self.last_failure.max(due);
            }
            moment.now < due
        });
        self.unanswered = unanswered;
        self.progress(moment)
    }

    /// When a probe stops being waited for, and whether it then counts as a success.
    fn verdict_on_silence(&self, probe: &Probe, moment: Moment<'_>) -> (Time, bool) {
        let outlived = self.failure_latency.saturating_mul(OUTLIVED).max(GAP_RANGE.0);
        let is_usually_slower = moment.usual.is_none_or(|usual| usual > outlived);
        if probe.good_head {
            (probe.sent + BODY_GRACE, true)
        } else if is_usually_slower && outlived < LEASE && !moment.settings.has_own_rule() {
            (probe.sent + outlived, true)
        } else {
            (probe.sent + moment.well_past.unwrap_or_default().max(LEASE), false)
        }
    }

    /// A call waits out a young outage. In an older one it waits until a probe that was sent after
    /// it came has failed, so it is never refused on older evidence than its own attempt would be.
    pub(super) fn holds(&self, waiter: &Waiter, now: Time) -> bool {
        let patience = &waiter.patience;
        let awaits_probe = !patience.in_handler && self.refuted <= Some(patience.since);
        now < patience.until && (patience.is_recent(self.opened) || awaits_probe)
    }

    fn keeps(&mut self, waiter: &Waiter, now: Time) -> bool {
        let patience = &waiter.patience;
        if patience.is_recent(self.opened) {
            self.brake.note_early(waiter);
        }
        self.holds(waiter, now)
            || patience.in_handler && now < patience.until && self.brake.holds(waiter, now)
    }

    pub(super) fn admit(
        &mut self,
        generation: u64,
        waiter: Option<&Waiter>,
        moment: Moment<'_>,
    ) -> Admission {
        let Moment { settings, now, .. } = moment;
        let has_room = self.unanswered.len() < settings.probes as usize;
        let early_turn = waiter.and_then(|waiter| self.early_turn(waiter, moment));
        let due = early_turn.unwrap_or(self.next_probe);
        let due = waiter.map_or(due, |waiter| self.after_newcomers(due, waiter));
        if has_room && now >= due {
            let id = self.next_id;
            self.next_id = id.saturating_add(1);
            self.unanswered.push(Probe { id, sent: now, good_head: false });
            (self.probing, self.last_probe, self.refusals) = (true, now, 0);
            if let Some(fingerprint) = waiter.and_then(|waiter| waiter.fingerprint) {
                self.tried.truncate(REMEMBERED - 1);
                self.tried.push_front(fingerprint);
            }
            // Callers in a hurry must not take the turns of those who would wait for the answer.
            if settings.open_for.is_none() && early_turn.is_none() {
                self.next_probe = now + self.gap(AGE_PER_GAP, moment);
            }
            return Admission::Granted(Permit { generation, probe: Some(id) });
        }

        let is_stale = now.since(self.last_failure) > STALE_AFTER
            && !self.unanswered.is_empty()
            && settings.open_for.is_none();
        let patient_until = waiter.map_or(Time::NEVER, |waiter| waiter.patience.until);
        let until = match waiter.filter(|waiter| self.keeps(waiter, now)) {
            Some(waiter) => waiter.patience.until,
            None if is_stale && now < patient_until => patient_until,
            None => {
                self.refusals = self.refusals.saturating_add(1);
                let retry_after = (now < self.next_probe).then(|| self.next_probe.since(now));
                return Admission::Refused { retry_after };
            }
        };
        let verdicts = self.unanswered.iter().map(|probe| self.verdict_on_silence(probe, moment).0);
        Admission::Wait(verdicts.chain(has_room.then_some(due)).fold(until, Time::min))
    }

    /// When a call may probe if it cannot wait for as long as the usual gap.
    fn early_turn(&self, Waiter { patience, .. }: &Waiter, moment: Moment<'_>) -> Option<Time> {
        let gap = |age_per_gap| self.gap(age_per_gap, Moment { random: 0.5, ..moment });
        let mut longest = patience.since.until(patience.until).max(GAP_RANGE.0);
        if patience.in_handler && self.refusals >= COSTLY_REFUSALS {
            longest = longest.min(gap(AGE_PER_HANDLER_GAP));
        }
        (longest < gap(AGE_PER_GAP)).then(|| self.last_probe + longest)
    }

    /// A request that has failed already may be at fault itself, so others probe first. Among equals
    /// the newest does, since it has the most time left.
    fn after_newcomers(&self, turn: Time, waiter: &Waiter) -> Time {
        let step = self.last_probe.until(turn) / 8;
        let was_tried = waiter.fingerprint.is_some_and(|request| self.tried.contains(&request));
        let strikes = u32::from(waiter.has_failed) + u32::from(was_tried);
        turn + step * strikes + (waiter.patience.since.until(turn) / 64).min(step / 2)
    }

    /// Notes that a caller left after `waited`. Probes must be closer than that to be of use to such.
    pub(super) fn waiter_left(&mut self, waited: Duration) {
        self.next_probe = self.next_probe.min(self.last_probe + waited.max(GAP_RANGE.0));
    }

    pub(super) fn good_head(&mut self, id: NonZeroU64) {
        if let Some(probe) = self.unanswered.iter_mut().find(|probe| probe.id == id) {
            probe.good_head = true;
            self.next_probe = probe.sent;
        }
    }

    pub(super) fn settle(&mut self, id: NonZeroU64, sample: Sample, moment: Moment<'_>) -> Probing {
        let Moment { settings, now, .. } = moment;
        let place = self.unanswered.iter().position(|probe| probe.id == id);
        let was_awaited = place.map(|index| self.unanswered.remove(index)).is_some();
        let succeeded = sample.health == Health::Success;
        if sample.health == Health::Failure || succeeded && settings.is_slow(sample.latency) {
            return self.fail(sample, moment);
        }
        if was_awaited {
            self.successes += u32::from(succeeded);
            self.next_probe = now;
        }
        self.progress(moment)
    }

    fn fail(&mut self, sample: Sample, moment: Moment<'_>) -> Probing {
        let now = moment.now;
        if sample.sent(now).since(self.last_failure) >= UNRELATED {
            (self.began, self.opened) = (now, now);
        }
        (self.last_failure, self.successes) = (now, 0);
        self.failure_latency = self.failure_latency.max(sample.latency);
        self.refuted = self.refuted.max((!sample.is_hurried).then(|| sample.sent(now)));
        if moment.settings.has_own_rule() {
            self.unanswered.clear();
            let wait = moment.settings.open_for.unwrap_or_else(|| self.gap(AGE_PER_GAP, moment));
            self.next_probe = now + wait;
        } else {
            // The probe's own head, or a neutral answer, may have brought the next one forward.
            self.next_probe = self.next_probe.max(self.last_probe + GAP_RANGE.0);
        }
        self.probing = !self.unanswered.is_empty();
        Probing::Failed
    }

    fn progress(&self, moment: Moment<'_>) -> Probing {
        if self.successes >= moment.settings.successes {
            Probing::Recovered
        } else {
            Probing::Undecided
        }
    }

    /// Probes start close together, as most outages are short, and thin out as this one goes on.
    fn gap(&self, age_per_gap: u32, moment: Moment<'_>) -> Duration {
        let age = moment.now.since(self.opened) + self.failure_latency;
        scale((age / age_per_gap).clamp(GAP_RANGE.0, GAP_RANGE.1), 1.0 - GAP_JITTER * moment.random)
    }
}
