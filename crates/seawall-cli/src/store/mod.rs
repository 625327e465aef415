//! `ledger` and `outbox`.

mod ledger;
mod outbox;

use std::io::Write;
use std::time::{Duration, UNIX_EPOCH};

use clap::Subcommand;
use comfy_table::{Table, presets};
use seawall::Body;
use seawall_durable::{Millis, Page, SqlStore};
use serde::Serialize;
use serde_json::{Value, json};

pub use self::ledger::LedgerCommand;
pub use self::outbox::OutboxCommand;
use crate::{Outcome, output};

#[derive(clap::Args)]
pub struct Arguments<C: Subcommand> {
    /// sqlite://FILE or postgres://.. It is required
    #[arg(long, global = true, value_name = "URL", env = "SEAWALL_STORE", hide_env_values = true)]
    store: Option<String>,
    /// Prints JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: C,
}

pub trait StoreCommand: Subcommand {
    async fn run(self, store: SqlStore, printer: Printer<'_, impl Write>) -> Outcome;
}

impl<C: StoreCommand> Arguments<C> {
    pub fn run(self, out: &mut impl Write) -> Outcome {
        // clap cannot require an argument that may also follow the subcommand.
        let Some(url) = self.store else {
            clap::Error::raw(
                clap::error::ErrorKind::MissingRequiredArgument,
                "--store <URL> is required\n",
            )
            .exit()
        };
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let store = SqlStore::open_existing(&url).await?;
            let outcome = self.command.run(store.clone(), Printer { json: self.json, out }).await;
            store.close().await;
            outcome
        })
    }
}

/// Which rows a `list` shows.
#[derive(clap::Args)]
pub struct Filter {
    /// Only those with this idempotency key
    #[arg(long)]
    key: Option<String>,
    /// Only those after this id
    #[arg(long, value_name = "ID", default_value = "", hide_default_value = true)]
    after: String,
    /// At most this many
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
}

impl Filter {
    fn page<State>(&self, state: Option<State>) -> Page<'_, State> {
        Page { state, key: self.key.as_deref(), after: &self.after, limit: self.limit }
    }

    fn note_more(&self, shown: usize, last_id: Option<&String>) {
        if let Some(id) = last_id.filter(|_| shown == self.limit as usize) {
            eprintln!("there may be more; go on with --after {}", output::escaped(id));
        }
    }
}

pub struct Printer<'o, W> {
    json: bool,
    out: &'o mut W,
}

impl<W: Write> Printer<'_, W> {
    fn list<T: Serialize, const N: usize>(
        self,
        items: &[T],
        header: [&str; N],
        row: impl Fn(&T) -> [String; N],
    ) -> Outcome {
        if self.json {
            output::json(&items, self.out)
        } else {
            table(header, items.iter().map(row), self.out)
        }
    }

    /// Prints the fields of `item` and then those of `more`.
    fn fields(self, item: &impl Serialize, more: Value) -> Outcome {
        let parts = [serde_json::to_value(item)?, more];
        let fields: serde_json::Map<_, _> =
            parts.iter().filter_map(Value::as_object).flat_map(Clone::clone).collect();
        if self.json {
            return output::json(&fields, self.out);
        }
        let row = |(name, value): (String, Value)| match value {
            Value::String(text) => [name, text],
            Value::Number(time) if name.ends_with("_at") => {
                [name, date(Millis(time.as_i64().unwrap_or_default()))]
            }
            other => [name, other.to_string()],
        };
        table(["FIELD", "VALUE"], fields.into_iter().map(row), self.out)
    }

    fn changed(self, id: &str, state: &str) -> Outcome {
        if self.json {
            return output::json(&json!({ "id": id, "state": state }), self.out);
        }
        Ok(writeln!(self.out, "{} is now {state}", output::escaped(id))?)
    }
}

fn date(time: Millis) -> String {
    // humantime stops at the end of the year 9999.
    let millis = time.0.clamp(0, 253_402_300_799_000).unsigned_abs();
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(millis)).to_string()
}

async fn text_of(body: &mut Body) -> Result<String, seawall::Error> {
    Ok(String::from_utf8_lossy(&body.peek(usize::MAX).await?.unwrap_or_default()).into_owned())
}

fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
    out: &mut impl Write,
) -> Outcome {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| output::escaped(&cell).into_owned())));
    Ok(writeln!(out, "{}", table.trim_fmt())?)
}
