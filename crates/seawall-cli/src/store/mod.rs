//! `ledger`, `outbox` and `store`.

mod bulk;
mod ledger;
mod outbox;
mod printer;
mod resolution;
mod schema;
mod selection;

use std::io::Write;

use clap::Subcommand;
use seawall_durable::SqlStore;

pub use self::ledger::LedgerCommand;
pub use self::outbox::OutboxCommand;
use self::printer::Printer;
pub use self::schema::SchemaCommand;
use crate::Outcome;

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
    async fn run(self, url: &str, printer: Printer<'_, impl Write>) -> Outcome;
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
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(self.command.run(&url, Printer { json: self.json, out }))
    }
}

/// Runs `work` on a store that is neither created nor migrated, so that a wrong URL does no harm.
async fn on_existing(url: &str, work: impl AsyncFnOnce(SqlStore) -> Outcome) -> Outcome {
    let store = SqlStore::open_existing(url).await?;
    let outcome = work(store.clone()).await;
    store.close().await;
    outcome
}
