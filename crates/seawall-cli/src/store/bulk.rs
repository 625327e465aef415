//! Changes many keys or letters, a batch at a time.

use std::io::Write;

use seawall_durable::{Count, Page, StoreError};
use serde_json::json;

use super::Printer;
use crate::{Outcome, output};

/// Each batch is a commit of its own, so that rows are locked briefly, and a run that is
/// interrupted can simply be started again.
pub const BATCH: u32 = 500;

#[derive(clap::Args)]
pub struct DryRun {
    /// Says how many would change, and changes nothing
    #[arg(long)]
    pub dry_run: bool,
}

/// How far a bulk change has come.
pub struct Tally {
    /// What is done to each, such as `requeued`.
    verb: &'static str,
    is_dry_run: bool,
    selected: u64,
    changed: u64,
}

impl Tally {
    pub fn new(verb: &'static str, selected: u64, dry_run: &DryRun) -> Self {
        Self { verb, is_dry_run: dry_run.dry_run, selected, changed: 0 }
    }

    pub fn of<State>(verb: &'static str, counts: &[Count<State>], dry_run: &DryRun) -> Self {
        Self::new(verb, counts.iter().map(|count| count.count).sum(), dry_run)
    }

    /// Counts some changes, and shows the progress.
    pub fn add(&mut self, changed: u64) {
        self.changed += changed;
        if !self.is_dry_run {
            eprintln!("{} {} of {}", self.verb, self.changed, self.selected);
        }
    }

    /// Applies `change` to all that `list` finds for `page`, unless this is a dry run.
    pub async fn apply<State: Copy>(
        mut self,
        page: Page<'_, State>,
        list: impl AsyncFn(Page<'_, State>) -> Result<Vec<String>, StoreError>,
        change: impl AsyncFn(&[&str]) -> Result<u64, StoreError>,
    ) -> Result<Self, StoreError> {
        if self.is_dry_run {
            return Ok(Self { changed: self.selected, ..self });
        }
        let mut after = String::new();
        loop {
            let ids = list(Page { after: &after, limit: BATCH, ..page }).await?;
            let Some(last) = ids.last() else { return Ok(self) };
            self.add(change(&ids.iter().map(String::as_str).collect::<Vec<_>>()).await?);
            after.clone_from(last);
        }
    }

    pub fn print(self, printer: Printer<'_, impl Write>) -> Outcome {
        let Self { verb, is_dry_run, selected, changed } = self;
        if printer.json {
            let summary = json!({ "selected": selected, verb: changed, "dry_run": is_dry_run });
            return output::json(&summary, printer.out);
        }
        let tense = if is_dry_run { "would be " } else { "" };
        Ok(writeln!(printer.out, "{changed} of {selected} {tense}{verb}")?)
    }
}
