//! Subjects compared on many random draws.

use std::io;

use comfy_table::{Table, presets};
use rayon::prelude::*;

use crate::{Bare, Conditions, Draw, Named, Trace};

/// A subject does harm if its success is more than this below that of no policy.
const HARM: f64 = 0.02;

/// A loss is beyond chance at this many standard deviations.
const BEYOND_CHANCE: f64 = 3.0;

/// How each subject did on each draw. Subjects are numbered in order, after no policy, which is 0.
#[derive(Clone, Debug)]
pub struct Search {
    names: Vec<String>,
    results: Vec<(Draw, Vec<Outcome>)>,
}

/// How one subject did over many draws, each of which has the same weight.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Summary {
    /// The number of draws.
    pub draws: usize,
    /// The mean share of calls that succeeded.
    pub success: f64,
    /// The mean number of requests that reached the dependency for each call.
    pub load: f64,
    /// The draws in which success was over two points below no policy's, and beyond chance.
    pub harmed: usize,
    /// The largest loss among those, as a share of the calls.
    pub worst_harm: f64,
    /// The writes that were applied twice, in all.
    pub duplicates: u32,
}

/// How one subject did on one draw.
#[derive(Clone, Copy, Debug)]
struct Outcome {
    success: f64,
    load: f64,
    duplicates: u32,
    /// How far success was below no policy's, if that counts as harm.
    harm: Option<f64>,
}

impl Outcome {
    fn of(trace: &Trace, bare: &Trace) -> Self {
        let calls = trace.calls.len().max(1) as f64;
        // Both runs made the same calls, so McNemar's test applies: by chance alone, a call that
        // ended differently is as likely to have been won as lost.
        let count = |ours, theirs| {
            let pairs = trace.calls.iter().zip(&bare.calls);
            pairs.filter(|(a, b)| (a.is_success(), b.is_success()) == (ours, theirs)).count() as f64
        };
        let (won, lost) = (count(true, false), count(false, true));
        let loss = (lost - won) / calls;
        let is_harm = loss > HARM && lost - won > BEYOND_CHANCE * (lost + won).sqrt();
        Self {
            success: (won + count(true, true)) / calls,
            load: trace.server.arrivals.len() as f64 / calls,
            duplicates: trace.server.duplicates,
            harm: is_harm.then_some(loss),
        }
    }
}

impl Search {
    /// Runs each draw in virtual time with no policy and with each subject, on every core.
    ///
    /// # Errors
    /// If a runtime cannot be made.
    pub fn run(draws: impl IntoIterator<Item = Draw>, subjects: &[Named<'_>]) -> io::Result<Self> {
        let run = |draw: Draw| {
            let scenario = draw.scenario();
            let bare = scenario.trace(&Bare, Conditions::default(), draw.seed())?;
            let mut outcomes = vec![Outcome::of(&bare, &bare)];
            for (_, subject) in subjects {
                let trace = scenario.trace(*subject, Conditions::default(), draw.seed())?;
                outcomes.push(Outcome::of(&trace, &bare));
            }
            Ok((draw, outcomes))
        };
        // Draws differ widely in cost, so they are handed out one at a time.
        let draws = Vec::from_iter(draws).into_par_iter().with_max_len(1);
        let names = ["No policy"].into_iter().chain(subjects.iter().map(|(name, _)| *name));
        let results = draws.map(run).collect::<io::Result<_>>()?;
        Ok(Self { names: names.map(str::to_owned).collect(), results })
    }

    /// Each subject's summary, over the draws that `includes` accepts.
    pub fn summaries(&self, includes: impl Fn(&Draw) -> bool) -> Vec<Summary> {
        let results: Vec<_> = self.results.iter().filter(|(draw, _)| includes(draw)).collect();
        let draws = results.len();
        let summary = |subject: usize| {
            let outcomes = || results.iter().map(|(_, outcomes)| outcomes[subject]);
            let harms = || outcomes().filter_map(|outcome| outcome.harm);
            let mean =
                |of: fn(Outcome) -> f64| outcomes().map(of).sum::<f64>() / draws.max(1) as f64;
            Summary {
                draws,
                success: mean(|outcome| outcome.success),
                load: mean(|outcome| outcome.load),
                harmed: harms().count(),
                worst_harm: harms().fold(0.0, f64::max),
                duplicates: outcomes().map(|outcome| outcome.duplicates).sum(),
            }
        };
        (0..self.names.len()).map(summary).collect()
    }

    /// The same summaries, as a Markdown table.
    pub fn summary_table(&self, includes: impl Fn(&Draw) -> bool) -> String {
        let mut table = Table::new();
        table.load_style(presets::ASCII_MARKDOWN).set_header([
            "",
            "Success",
            "Requests for each call",
            "Draws with harm",
            "Worst harm",
            "Duplicate writes",
        ]);
        for (name, summary) in self.names.iter().zip(self.summaries(includes)) {
            table.add_row([
                name.clone(),
                format!("{:.2}%", summary.success * 100.0),
                format!("{:.3}", summary.load),
                format!("{} of {}", summary.harmed, summary.draws),
                format!("{:.1} points", summary.worst_harm * 100.0),
                summary.duplicates.to_string(),
            ]);
        }
        table.to_string()
    }

    /// Describes up to `count` draws in which the last subject fell furthest below subject `rival`.
    ///
    /// # Panics
    /// If there is no such subject.
    #[must_use]
    pub fn worst_against(&self, rival: usize, count: usize) -> String {
        self.worst(count, |last, outcomes| outcomes[rival].success - last.success)
    }

    /// Describes up to `count` draws in which the last subject added the most load.
    #[must_use]
    pub fn heaviest(&self, count: usize) -> String {
        self.worst(count, |last, outcomes| last.load - outcomes[0].load)
    }

    fn worst(&self, count: usize, badness: impl Fn(Outcome, &[Outcome]) -> f64) -> String {
        let last = self.names.len() - 1;
        let mut ranked: Vec<_> = (self.results.iter())
            .map(|(draw, outcomes)| (badness(outcomes[last], outcomes), draw, outcomes))
            .filter(|(badness, ..)| *badness > 0.0)
            .collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        let describe = |(_, draw, outcomes): (f64, &Draw, &Vec<Outcome>)| {
            let figures = self.names.iter().zip(outcomes).map(|(name, outcome)| {
                let harm = if outcome.harm.is_some() { " HARM" } else { "" };
                format!("{name} {:.1}% x{:.2}{harm}", outcome.success * 100.0, outcome.load)
            });
            format!("seed {}: {}\n    {draw}\n", draw.seed(), Vec::from_iter(figures).join(", "))
        };
        ranked.into_iter().take(count).map(describe).collect()
    }
}
