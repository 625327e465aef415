//! `ledger`.

use std::io::Write;
use std::path::{Path, PathBuf};

use seawall::BoxError;
use seawall_durable::Ledger;
use seawall_durable::ledger::{KeyState, Record, decode_response};
use serde_json::json;

use super::bulk::{BATCH, DryRun, Tally};
use super::printer::{date, text_of};
use super::resolution::{self, Attachment, Resolution};
use super::selection::{Selection, Window};
use super::{Printer, StoreCommand, on_existing};
use crate::Outcome;

#[derive(clap::Subcommand)]
pub enum LedgerCommand {
    /// Counts keys by state
    Count(Keys),
    /// Lists keys
    List {
        #[command(flatten)]
        keys: Keys,
        #[command(flatten)]
        window: Window,
    },
    /// Shows one key, with its cause, its note and its recorded result
    Show {
        id: String,
        /// Also shows the key that its handler's `Receipt::key_for` gave for this step
        #[arg(long, value_name = "STEP")]
        key_for: Option<String>,
    },
    /// Says what became of an unknown key. Make sure first that its handler is no longer running
    Resolve {
        id: String,
        outcome: Resolution,
        #[command(flatten)]
        attachment: Attachment,
    },
    /// Says the same of every unknown key that is selected
    ResolveAll {
        outcome: Resolution,
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        dry_run: DryRun,
    },
    /// Resolves each key in a file of JSON objects, which have an `id`, an `outcome`, and perhaps a
    /// `status`, `headers`, `trailers` and a `body`
    ResolveFrom {
        file: PathBuf,
        #[command(flatten)]
        dry_run: DryRun,
    },
}

#[derive(clap::Args)]
pub struct Keys {
    /// Only running, completed, not-applied, unknown or expired ones
    #[arg(long)]
    state: Option<KeyState>,
    #[command(flatten)]
    selection: Selection,
}

impl StoreCommand for LedgerCommand {
    async fn run(self, url: &str, printer: Printer<'_, impl Write>) -> Outcome {
        on_existing(url, async |store| self.run_on(&Ledger::new(store), printer).await).await
    }
}

impl LedgerCommand {
    async fn run_on(self, ledger: &Ledger, printer: Printer<'_, impl Write>) -> Outcome {
        match self {
            Self::Count(Keys { state, selection }) => {
                printer.counts(&ledger.count(selection.page(state)).await?, false, KeyState::as_str)
            }
            Self::List { keys: Keys { state, selection }, window } => {
                let records = ledger.records(window.onto(selection.page(state))).await?;
                window.note_more(records.len(), records.last().map(|record| &record.id));
                let header = ["ID", "STATE", "CREATED", "REQUEST", "KEY", "NOTE", "CAUSE"];
                printer.list(&records, header, |record| {
                    let Record { id, state, created_at, key, label, note, cause, .. } =
                        record.clone();
                    [id, state.as_str().to_owned(), date(created_at), label, key, note, cause]
                })
            }
            Self::Show { id, key_for } => {
                let record = find(ledger, &id).await?;
                let mut more = match &record.result {
                    Some(json) if record.is_message() => {
                        json!({ "result": String::from_utf8_lossy(json) })
                    }
                    Some(recorded) => {
                        let mut response = decode_response(recorded)?;
                        json!({ "status": response.status().as_u16(), "body": text_of(response.body_mut()).await? })
                    }
                    None => json!({}),
                };
                // A tombstone has lost the fingerprint that the key was made from.
                if let Some(step) = key_for.filter(|_| record.state != KeyState::Expired) {
                    more["key_for"] = json!(record.key_for(&step));
                }
                printer.fields(&record, more)
            }
            Self::Resolve { id, outcome, attachment } => {
                let settlement = outcome.settlement(&attachment, &find(ledger, &id).await?)?;
                if !ledger.resolve(&id, &settlement).await? {
                    let state = find(ledger, &id).await?.state.as_str();
                    return Err(format!(
                        "that key is {state}, and only an unknown one can be resolved"
                    )
                    .into());
                }
                printer.changed(&id, settlement.state().as_str())
            }
            Self::ResolveAll { outcome, selection, dry_run } => {
                let (page, settlement) =
                    (selection.page(Some(KeyState::Unknown)), outcome.without_result());
                let resolving = Tally::of("resolved", &ledger.count(page).await?, &dry_run).apply(
                    page,
                    async |page| {
                        Ok(ledger
                            .records(page)
                            .await?
                            .into_iter()
                            .map(|record| record.id)
                            .collect())
                    },
                    async |ids| ledger.resolve_all(ids, &settlement).await,
                );
                resolving.await?.print(printer)
            }
            Self::ResolveFrom { file, dry_run } => {
                resolve_from(ledger, &file, &dry_run).await?.print(printer)
            }
        }
    }
}

async fn find(ledger: &Ledger, id: &str) -> Result<Record, BoxError> {
    let record = ledger.record(id).await?;
    Ok(record.ok_or_else(|| format!("no key has the id {id:?}; find it with `list --key`"))?)
}

/// Checks the whole file before it changes anything. Keys that are no longer unknown are passed
/// over, so a run that was interrupted can be started again.
async fn resolve_from(ledger: &Ledger, file: &Path, dry_run: &DryRun) -> Result<Tally, BoxError> {
    let lines = resolution::read_file(file)?;
    let (mut seen, mut settlements) = (std::collections::HashSet::new(), Vec::new());
    for (id, outcome, attachment) in &lines {
        if !seen.insert(id) {
            return Err(format!("the key {id:?} is in the file twice").into());
        }
        let record = find(ledger, id).await?;
        let settlement =
            outcome.settlement(attachment, &record).map_err(|error| format!("{id:?}: {error}"))?;
        if record.state == KeyState::Unknown {
            settlements.push((id, settlement));
        }
    }
    let mut tally = Tally::new("resolved", lines.len() as u64, dry_run);
    for batch in settlements.chunks(BATCH as usize) {
        let mut changed = 0;
        for (id, settlement) in batch {
            changed += u64::from(dry_run.dry_run || ledger.resolve(id, settlement).await?);
        }
        tally.add(changed);
    }
    Ok(tally)
}
