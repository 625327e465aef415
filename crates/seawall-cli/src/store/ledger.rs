//! `ledger`.

use std::io::Write;

use seawall_durable::ledger::{KeyState, Record, Settlement, decode_response};
use seawall_durable::{Ledger, SqlStore};
use serde_json::json;

use super::{Filter, Printer, StoreCommand, date, text_of};
use crate::Outcome;

#[derive(clap::Subcommand)]
pub enum LedgerCommand {
    /// Lists keys
    List {
        /// Only running, completed, not-applied, unknown or expired ones
        #[arg(long)]
        state: Option<KeyState>,
        #[command(flatten)]
        filter: Filter,
    },
    /// Shows one key, with its recorded result
    Show { id: String },
    /// Says what became of an unknown key. Make sure first that its handler is no longer running
    Resolve { id: String, outcome: Resolution },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Resolution {
    /// It was applied, and must never run again
    #[value(alias = "applied")]
    Completed,
    /// It was not, and may run again
    NotApplied,
}

impl StoreCommand for LedgerCommand {
    async fn run(self, store: SqlStore, printer: Printer<'_, impl Write>) -> Outcome {
        let ledger = Ledger::new(store);
        let find = async |id: &str| -> Result<Record, seawall::BoxError> {
            Ok(ledger
                .record(id)
                .await?
                .ok_or_else(|| format!("no key has the id {id:?}; find it with `list --key`"))?)
        };
        match self {
            Self::List { state, filter } => {
                let records = ledger.records(filter.page(state)).await?;
                filter.note_more(records.len(), records.last().map(|record| &record.id));
                printer.list(&records, ["ID", "STATE", "CREATED", "REQUEST", "KEY"], |record| {
                    let Record { id, key, label, .. } = record.clone();
                    [id, record.state.as_str().to_owned(), date(record.created_at), label, key]
                })
            }
            Self::Show { id } => {
                let record = find(&id).await?;
                let result = match &record.result {
                    Some(json) if record.label == "message" => {
                        json!({ "result": String::from_utf8_lossy(json) })
                    }
                    Some(recorded) => {
                        let mut response = decode_response(recorded)?;
                        json!({ "status": response.status().as_u16(), "body": text_of(response.body_mut()).await? })
                    }
                    None => json!({}),
                };
                printer.fields(&record, result)
            }
            Self::Resolve { id, outcome } => {
                let settlement = match outcome {
                    Resolution::Completed => Settlement::Completed(None),
                    Resolution::NotApplied => Settlement::NotApplied,
                };
                if !ledger.resolve(&id, &settlement).await? {
                    let state = find(&id).await?.state.as_str();
                    return Err(format!(
                        "that key is {state}, and only an unknown one can be resolved"
                    )
                    .into());
                }
                printer.changed(&id, settlement.state().as_str())
            }
        }
    }
}
