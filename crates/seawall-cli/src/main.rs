//! The `seawall` command.

mod output;
mod policy;
#[cfg(feature = "simulate")]
mod simulate;
#[cfg(feature = "store")]
mod store;

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

type Outcome = Result<(), seawall::BoxError>;

/// Checks, explains and simulates Seawall policies, and inspects ledgers and outboxes.
///
/// It exits with 0 on success, 1 on failure, and 2 if it was called wrongly.
#[derive(Parser)]
#[command(name = "seawall", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Checks policy files, layered in order, with any SEAWALL__ variables
    Check {
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
    /// Shows each dependency's and operation's effective policy, and where each value came from
    Explain {
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        /// Prints JSON, with every setting of every operation
        #[arg(long)]
        json: bool,
    },
    /// Writes a commented policy file to start from
    Init {
        #[arg(default_value = "seawall.toml")]
        file: PathBuf,
    },
    /// Prints the JSON Schema of a policy file, for editors
    Schema,
    /// Runs fault scenarios against a policy, beside no policy
    #[cfg(feature = "simulate")]
    Simulate(simulate::Arguments),
    /// Inspects and resolves idempotency keys
    #[cfg(feature = "store")]
    Ledger(store::Arguments<store::LedgerCommand>),
    /// Inspects, requeues and drops deferred work
    #[cfg(feature = "store")]
    Outbox(store::Arguments<store::OutboxCommand>),
    /// Creates or upgrades the tables of a ledger and its outboxes
    #[cfg(feature = "store")]
    Store(store::Arguments<store::SchemaCommand>),
}

fn main() -> ExitCode {
    let out = &mut BufWriter::with_capacity(1 << 16, io::stdout().lock());
    let outcome = match Arguments::parse().command {
        Command::Check { files } => policy::check(&files, out),
        Command::Explain { files, json } => policy::explain(&files, json, out),
        Command::Init { file } => policy::init(&file, out),
        Command::Schema => output::json(&seawall::file::json_schema(), out),
        #[cfg(feature = "simulate")]
        Command::Simulate(arguments) => arguments.run(out),
        #[cfg(feature = "store")]
        Command::Ledger(arguments) => arguments.run(out),
        #[cfg(feature = "store")]
        Command::Outbox(arguments) => arguments.run(out),
        #[cfg(feature = "store")]
        Command::Store(arguments) => arguments.run(out),
    };
    match outcome.and_then(|()| Ok(out.flush()?)) {
        Ok(()) => ExitCode::SUCCESS,
        // A reader such as `head` has seen enough.
        Err(error)
            if error
                .downcast_ref()
                .is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
