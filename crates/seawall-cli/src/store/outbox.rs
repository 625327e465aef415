//! `outbox`.

use std::io::Write;

use seawall_durable::outbox::{Letter, LetterState, OutboxStore, decode_request};
use seawall_durable::{Millis, SqlStore};
use serde_json::json;

use super::{Filter, Printer, StoreCommand, date, text_of};
use crate::Outcome;

#[derive(clap::Subcommand)]
pub enum OutboxCommand {
    /// Lists letters
    List {
        /// Only pending, delivering, dead or review ones
        #[arg(long)]
        state: Option<LetterState>,
        #[command(flatten)]
        filter: Filter,
    },
    /// Shows one letter, with its payload
    Show { id: String },
    /// Has a letter that is dead or in review delivered again
    Requeue { id: String },
    /// Deletes a letter for good
    Drop { id: String },
}

impl StoreCommand for OutboxCommand {
    async fn run(self, store: SqlStore, printer: Printer<'_, impl Write>) -> Outcome {
        let find = async |id: &str| -> Result<Letter, seawall::BoxError> {
            Ok(store.letter(id).await?.ok_or_else(|| format!("no letter has the id {id:?}"))?)
        };
        match self {
            Self::List { state, filter } => {
                let letters = store.letters(filter.page(state)).await?;
                filter.note_more(letters.len(), letters.last().map(|letter| &letter.id));
                printer.list(
                    &letters,
                    ["ID", "QUEUE", "STATE", "CREATED", "DELIVERIES", "KEY", "CAUSE"],
                    |letter| {
                        let Letter { id, queue, key, cause, state, created_at, deliveries, .. } =
                            letter.clone();
                        [
                            id,
                            queue,
                            state.as_str().to_owned(),
                            date(created_at),
                            deliveries.to_string(),
                            key,
                            cause,
                        ]
                    },
                )
            }
            Self::Show { id } => {
                let letter = find(&id).await?;
                let payload = match decode_request(&letter) {
                    Ok(mut request) => {
                        let line = format!("{} {}", request.method(), request.uri());
                        json!({ "request": line, "body": text_of(request.body_mut()).await? })
                    }
                    Err(_) => json!({ "message": String::from_utf8_lossy(&letter.payload) }),
                };
                printer.fields(&letter, payload)
            }
            Self::Requeue { id } if store.requeue(&id, Millis::now()).await? => {
                printer.changed(&id, "pending")
            }
            Self::Drop { id } if store.discard(&id).await? => printer.changed(&id, "dropped"),
            Self::Requeue { id } | Self::Drop { id } => Err(format!(
                "that cannot be done while the letter is {}",
                find(&id).await?.state.as_str()
            )
            .into()),
        }
    }
}
