//! `simulate`.

use std::io::Write;
use std::path::PathBuf;

use seawall::file::PolicyFiles;
use seawall_sim::{Bare, Comparison, Conditions, Protected, scenarios};

use crate::{Outcome, output};

#[derive(clap::Args)]
pub struct Arguments {
    /// The policy, layered in order. With none, the built-in defaults
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Uses this dependency's settings, in place of [defaults]
    #[arg(long, value_name = "NAME", requires = "files")]
    dependency: Option<String>,
    /// Runs only the scenarios whose name contains this
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,
    /// How many runs each figure is the mean of
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u64).range(1..=1000))]
    seeds: u64,
    /// Prints JSON
    #[arg(long)]
    json: bool,
}

impl Arguments {
    pub fn run(self, out: &mut impl Write) -> Outcome {
        let subject = self.subject()?;
        let mut scenarios =
            [scenarios::faults(), scenarios::outcomes(), scenarios::healthy()].concat();
        let only = self.only.unwrap_or_default().to_lowercase();
        scenarios.retain(|scenario| scenario.name().to_lowercase().contains(&only));
        if scenarios.is_empty() {
            return Err(format!("no scenario's name contains {only:?}").into());
        }
        let mut comparison = Comparison::new(["No policy", "Seawall"]);
        for (index, scenario) in scenarios.iter().enumerate() {
            eprintln!("[{}/{}] {}", index + 1, scenarios.len(), scenario.name());
            let bare = scenario.measure(&Bare, Conditions::default(), 1..=self.seeds)?;
            comparison.add(
                scenario,
                &[bare, scenario.measure(&subject, Conditions::default(), 1..=self.seeds)?],
            );
        }
        if self.json { output::json(&comparison, out) } else { Ok(writeln!(out, "{comparison}")?) }
    }

    fn subject(&self) -> Result<Protected, seawall::BoxError> {
        if self.files.is_empty() {
            return Ok(Protected::default());
        }
        let loaded = PolicyFiles::new(&self.files).load()?;
        let mut names: Vec<_> = loaded.explain().filter_map(|table| table.dependency).collect();
        names.dedup();
        if let Some(name) = self.dependency.as_ref().filter(|name| !names.contains(name)) {
            return Err(format!("the policy has no dependency {name:?}; it has {names:?}").into());
        }
        Ok(Protected::new(loaded.into_policy(), self.dependency.as_deref().unwrap_or_default())?)
    }
}
