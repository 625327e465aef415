//! Subjects side by side.

use std::ops::RangeInclusive;
use std::{fmt, io};

use comfy_table::{Table, presets};
use rayon::prelude::*;
use serde::Serialize;

use crate::{Conditions, Figure, Named, Scenario, Target};

/// The results of several subjects. The first is no policy, and the last is the one that is judged.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// The subjects' names.
    pub subjects: Vec<String>,
    /// One for each measure of each scenario.
    pub rows: Vec<Row>,
}

/// One measure of one scenario.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Row {
    /// The scenario.
    pub scenario: &'static str,
    /// The measure.
    pub measure: &'static str,
    /// Each subject's value: a share, a count, or seconds.
    pub values: Vec<f64>,
    /// The target, in words.
    pub target: String,
    /// Whether the last subject meets it.
    pub is_met: bool,
    #[serde(skip)]
    shown: Vec<String>,
}

impl Comparison {
    /// A table with no rows yet.
    pub fn new(subjects: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { subjects: subjects.into_iter().map(Into::into).collect(), rows: Vec::new() }
    }

    /// Measures each subject on each scenario in virtual time, on every core.
    ///
    /// # Errors
    /// If a runtime cannot be made.
    pub fn run(
        scenarios: &[Scenario],
        subjects: &[Named<'_>],
        conditions: Conditions,
        seeds: RangeInclusive<u64>,
    ) -> io::Result<Self> {
        let measure = |scenario: &Scenario| {
            let subjects = subjects.par_iter();
            subjects
                .map(|(_, subject)| scenario.measure(*subject, conditions, seeds.clone()))
                .collect()
        };
        let results: Vec<Vec<_>> =
            scenarios.par_iter().with_max_len(1).map(measure).collect::<io::Result<_>>()?;
        let mut comparison = Self::new(subjects.iter().map(|(name, _)| *name));
        for (scenario, results) in scenarios.iter().zip(results) {
            comparison.add(scenario, &results);
        }
        Ok(comparison)
    }

    /// Adds a scenario, given each subject's figures for it.
    pub fn add(&mut self, scenario: &Scenario, results: &[Vec<Figure>]) {
        for (index, judged) in results.last().into_iter().flatten().enumerate() {
            let values: Vec<_> =
                results.iter().filter_map(|figures| Some(figures.get(index)?.value)).collect();
            let show = |value| judged.measure.show(value);
            self.rows.push(Row {
                scenario: scenario.name(),
                measure: judged.measure.name(),
                target: match judged.target {
                    Target::AtLeast(least) => format!(">= {}", show(least)),
                    Target::AtMost(most) => format!("<= {}", show(most)),
                    Target::AboveBare(margin) if margin < 0.0 => {
                        format!(">= bare - {}", show(-margin))
                    }
                    Target::AboveBare(_) => ">= bare".to_owned(),
                    Target::WithinBare(factor) => format!("<= {factor} x bare"),
                },
                is_met: judged.meets_target(values.first().copied()),
                shown: values.iter().copied().map(show).collect(),
                values,
            });
        }
    }
}

/// A Markdown table.
impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::new();
        let subjects = self.subjects.iter().map(String::as_str);
        table
            .load_style(presets::ASCII_MARKDOWN)
            .set_header(["Scenario", "Measure"].into_iter().chain(subjects).chain(["Target"]));
        let mut previous = "";
        for row in &self.rows {
            let scenario = if std::mem::replace(&mut previous, row.scenario) == row.scenario {
                ""
            } else {
                row.scenario
            };
            let target = format!("{}{}", row.target, if row.is_met { "" } else { " (missed)" });
            table.add_row(
                [scenario, row.measure]
                    .into_iter()
                    .chain(row.shown.iter().map(String::as_str))
                    .chain([&*target]),
            );
        }
        table.fmt(f)
    }
}
