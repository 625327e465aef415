//! A draw in words.

use std::fmt;

use super::{Arrivals, Draw};
use crate::backend::{Capacity, Failure, Trouble};
use crate::layout::Layout;
use crate::traffic::{Bad, Batch, Leavers};

impl fmt::Display for Draw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { spread, sends_deadline, .. } = *self;
        let inherent = if self.is_latency_inherent { ", the same on each attempt" } else { "" };
        let header = if sends_deadline { ", also in a header" } else { "" };
        let keyed = if self.has_keys { "keyed" } else { "unkeyed" };
        let parts = [
            Some(self.describe_layout()),
            Some(self.describe_arrivals()),
            Some(format!("latency {} (spread {spread}{inherent})", time(self.latency))),
            self.stream.map(|length| format!("streams of {}", time(length))),
            self.deadline.map(|deadline| format!("deadline {}{header}", time(deadline))),
            self.leavers.map(|Leavers { share, after }| {
                format!("{} leave after {} to {}", percent(share), time(after), time(2.0 * after))
            }),
            self.describe_capacity(),
            self.describe_trouble(),
            (self.cheap > 0.0).then(|| format!("{} cheap", percent(self.cheap))),
            (self.operations > 0).then(|| format!("named operations: {}", self.operations)),
            (self.writes > 0.0).then(|| format!("{} {keyed} POSTs", percent(self.writes))),
        ];
        f.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join("; "))
    }
}

impl Draw {
    fn describe_layout(&self) -> String {
        let count = |copies, what| match copies {
            1 => format!("1 {what}"),
            _ => format!("{copies} {what}s"),
        };
        match self.layout {
            Layout::Clients(copies) => count(copies, "client"),
            Layout::Handlers(copies) => count(copies, "handler"),
            Layout::OneRouteCallsOut => "one route calls out".to_owned(),
            Layout::Server => "a server alone".to_owned(),
            Layout::Both(copies) => format!("{} and the server", count(copies, "client")),
            Layout::Chain { clients, hops } => {
                format!("a chain of {hops} hops from {}", count(clients, "client"))
            }
        }
    }

    fn describe_arrivals(&self) -> String {
        match self.arrivals {
            Arrivals::Batch(Batch { jobs, workers, start }) => {
                format!("a batch of {jobs} by {workers} workers from {start:.2} s")
            }
            Arrivals::Steady { rate, start, end, surge } => {
                let surge = surge.map(|until| format!(", as a surge of {}", time(until)));
                format!("{rate:.1}/s from {start:.1} to {end:.1} s{}", surge.unwrap_or_default())
            }
        }
    }

    fn describe_capacity(&self) -> Option<String> {
        let capacity = match self.capacity {
            Capacity::Unlimited => return None,
            Capacity::Pool { workers } => format!("a pool of {workers}"),
            Capacity::NoQueue { workers } => format!("no queue for {workers} workers"),
            Capacity::Quota { calls, has_hint: true } => {
                format!("a quota of {calls}/s with a hint")
            }
            Capacity::Quota { calls, has_hint: false } => format!("a quota of {calls}/s"),
        };
        Some(format!("{capacity} at {:.2}x", self.load))
    }

    fn describe_trouble(&self) -> Option<String> {
        let which = match self.trouble {
            Trouble::None | Trouble::ColdRestart { .. } | Trouble::LossyWrites => return None,
            Trouble::MassReset => return Some("a mass reset".to_owned()),
            Trouble::Slowdown { factor, until } => {
                return Some(format!("a slowdown of {factor:.1}x for {}", time(until)));
            }
            Trouble::Errors { share, until } => {
                format!("{} errors for {}", percent(share), time(until))
            }
            Trouble::Outage { until } => format!("an outage of {}", time(until)),
            Trouble::Flapping { down, period } => {
                format!("flapping, down {} in every {}", time(down), time(period))
            }
            Trouble::BadCalls { from } => {
                let calls = match self.bad {
                    Bad::None => return None,
                    Bad::Share(share) => percent(share),
                    Bad::Operation(share) => format!("one operation's {}", percent(share)),
                    Bad::Run { calls, .. } => format!("{calls} adjacent"),
                };
                format!("{calls} bad calls always fail{}", if from < 0.0 { "" } else { " from 0" })
            }
        };
        let after = time(self.error_latency);
        Some(match self.failure {
            Failure::Status(status) => format!("{which} ({status} after {after})"),
            Failure::Hang => format!("{which} (hangs)"),
            Failure::Refused => format!("{which} (refused)"),
            Failure::Reset => format!("{which} (reset after {after})"),
            Failure::BrokenBody => format!("{which} (broken bodies)"),
        })
    }
}

fn time(seconds: f64) -> String {
    match seconds {
        f64::INFINITY => "ever".to_owned(),
        ..1.0 => format!("{:.0} ms", seconds * 1e3),
        _ => format!("{seconds:.1} s"),
    }
}

fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}
