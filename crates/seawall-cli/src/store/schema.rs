//! `store`.

use std::io::Write;

use seawall_durable::{Dialect, FORMAT_VERSION, SqlStore, StoreError};
use serde_json::json;

use super::{Printer, StoreCommand};
use crate::{Outcome, output};

#[derive(clap::Subcommand)]
pub enum SchemaCommand {
    /// Brings the tables up to date, so that services need no right to change them
    Migrate {
        /// Prints the SQL that the store needs, and changes nothing
        #[arg(long)]
        print: bool,
        /// With --print, assumes this format and does not connect. 0 is a database with no tables
        #[arg(long, value_name = "N", requires = "print")]
        #[arg(value_parser = clap::value_parser!(i64).range(0..=FORMAT_VERSION))]
        from_version: Option<i64>,
    },
}

impl StoreCommand for SchemaCommand {
    async fn run(self, url: &str, printer: Printer<'_, impl Write>) -> Outcome {
        let Self::Migrate { print, from_version } = self;
        let (summary, text) = if print {
            let dialect = Dialect::of_url(url).ok_or(StoreError::UnknownKind)?;
            let version = match from_version {
                Some(version) => version,
                None => format_version(url).await?,
            };
            let script = dialect.migration_script(version);
            (json!({ "from_version": version, "sql": script }), script)
        } else {
            SqlStore::open(url).await?.close().await;
            (
                json!({ "version": FORMAT_VERSION }),
                format!("the store has format version {FORMAT_VERSION}\n"),
            )
        };
        if printer.json {
            output::json(&summary, printer.out)
        } else {
            Ok(write!(printer.out, "{text}")?)
        }
    }
}

async fn format_version(url: &str) -> Result<i64, StoreError> {
    match SqlStore::open_existing(url).await {
        Ok(store) => {
            store.close().await;
            Ok(FORMAT_VERSION)
        }
        Err(StoreError::NotMigrated { found }) => Ok(found),
        Err(error) => Err(error),
    }
}
