//! `outbox`.

use std::io::Write;

use seawall::BoxError;
use seawall_durable::outbox::{Letter, LetterState, OutboxStore, decode_request};
use seawall_durable::{Page, SqlStore, StoreError};
use serde_json::json;

use super::bulk::{DryRun, Tally};
use super::printer::{date, text_of};
use super::selection::{Selection, Window};
use super::{Printer, StoreCommand, on_existing};
use crate::Outcome;

#[derive(clap::Subcommand)]
pub enum OutboxCommand {
    /// Counts letters by queue and state
    Count(Letters),
    /// Lists letters
    List {
        #[command(flatten)]
        letters: Letters,
        #[command(flatten)]
        window: Window,
    },
    /// Shows one letter, with its payload
    Show { id: String },
    /// Has a letter that is dead or in review delivered again
    Requeue { id: String },
    /// Does that for every letter that is selected
    RequeueAll(Many),
    /// Deletes a letter for good
    Drop { id: String },
    /// Does that for every letter that is selected
    DropAll(Many),
}

#[derive(clap::Args)]
pub struct Letters {
    /// Only pending, delivering, dead or review ones
    #[arg(long)]
    state: Option<LetterState>,
    /// Only those in this queue
    #[arg(long)]
    queue: Option<String>,
    #[command(flatten)]
    selection: Selection,
}

/// Letters to change at once. Sending one that is in review again may apply it twice, so
/// the operator must name the state.
#[derive(clap::Args)]
#[command(mut_arg("state", |state| state.required(true)))]
pub struct Many {
    #[command(flatten)]
    letters: Letters,
    #[command(flatten)]
    dry_run: DryRun,
}

impl Letters {
    fn page(&self) -> Page<'_, LetterState> {
        let mut page = self.selection.page(self.state);
        page.filter.queue = self.queue.as_deref();
        page
    }
}

#[derive(Clone, Copy)]
enum Change {
    Requeue,
    Drop,
}

impl Change {
    fn check(self, state: LetterState) -> Result<(), String> {
        match (self, state) {
            (_, LetterState::Delivering) | (Self::Requeue, LetterState::Pending) => {
                Err(format!("that cannot be done while a letter is {}", state.as_str()))
            }
            _ => Ok(()),
        }
    }

    async fn apply(
        self,
        store: &SqlStore,
        ids: &[&str],
        state: LetterState,
    ) -> Result<u64, StoreError> {
        match self {
            Self::Requeue => store.requeue(ids, state).await,
            Self::Drop => store.discard(ids, state).await,
        }
    }

    async fn one(self, store: &SqlStore, id: &str) -> Outcome {
        let state = find(store, id).await?.state;
        self.check(state)?;
        match self.apply(store, &[id], state).await? {
            0 => Err("the letter has just changed; look at it again".into()),
            _ => Ok(()),
        }
    }

    async fn all(
        self,
        store: &SqlStore,
        verb: &'static str,
        many: &Many,
    ) -> Result<Tally, BoxError> {
        let page = many.letters.page();
        let state = page.state.ok_or("--state is required")?;
        self.check(state)?;
        let changing = Tally::of(verb, &store.count_letters(page).await?, &many.dry_run).apply(
            page,
            async |page| {
                Ok(store.letters(page).await?.into_iter().map(|letter| letter.id).collect())
            },
            async |ids| self.apply(store, ids, state).await,
        );
        Ok(changing.await?)
    }
}

impl StoreCommand for OutboxCommand {
    async fn run(self, url: &str, printer: Printer<'_, impl Write>) -> Outcome {
        on_existing(url, async |store| self.run_on(&store, printer).await).await
    }
}

impl OutboxCommand {
    async fn run_on(self, store: &SqlStore, printer: Printer<'_, impl Write>) -> Outcome {
        match self {
            Self::Count(letters) => printer.counts(
                &store.count_letters(letters.page()).await?,
                true,
                LetterState::as_str,
            ),
            Self::List { letters, window } => {
                let letters = store.letters(window.onto(letters.page())).await?;
                window.note_more(letters.len(), letters.last().map(|letter| &letter.id));
                let header = [
                    "ID",
                    "QUEUE",
                    "STATE",
                    "CREATED",
                    "DELIVERIES",
                    "DESTINATION",
                    "KEY",
                    "CAUSE",
                ];
                printer.list(&letters, header, |letter| {
                    let Letter { id, queue, destination, key, cause, .. } = letter.clone();
                    let (state, deliveries) =
                        (letter.state.as_str().to_owned(), letter.deliveries.to_string());
                    [id, queue, state, date(letter.created_at), deliveries, destination, key, cause]
                })
            }
            Self::Show { id } => {
                let letter = find(store, &id).await?;
                let payload = match decode_request(&letter) {
                    Ok(mut request) => {
                        let line = format!("{} {}", request.method(), request.uri());
                        json!({ "request": line, "body": text_of(request.body_mut()).await? })
                    }
                    Err(_) => json!({ "message": String::from_utf8_lossy(&letter.payload) }),
                };
                printer.fields(&letter, payload)
            }
            Self::Requeue { id } => {
                Change::Requeue.one(store, &id).await?;
                printer.changed(&id, "pending")
            }
            Self::Drop { id } => {
                Change::Drop.one(store, &id).await?;
                printer.changed(&id, "dropped")
            }
            Self::RequeueAll(many) => {
                Change::Requeue.all(store, "requeued", &many).await?.print(printer)
            }
            Self::DropAll(many) => Change::Drop.all(store, "dropped", &many).await?.print(printer),
        }
    }
}

async fn find(store: &SqlStore, id: &str) -> Result<Letter, BoxError> {
    Ok(store.letter(id).await?.ok_or_else(|| format!("no letter has the id {id:?}"))?)
}
