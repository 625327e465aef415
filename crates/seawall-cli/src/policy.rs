//! `check`, `explain` and `init`.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use seawall::file::{Explained, ExplainedValue, PolicyFiles};

use crate::Outcome;
use crate::output::escaped;

pub fn check(files: &[PathBuf], out: &mut impl Write) -> Outcome {
    let policy = PolicyFiles::new(files).load()?;
    policy.warnings().iter().for_each(|warning| eprintln!("warning: {warning}"));
    Ok(writeln!(out, "ok")?)
}

pub fn explain(files: &[PathBuf], json: bool, out: &mut impl Write) -> Outcome {
    let policy = PolicyFiles::new(files).load()?;
    if json {
        serde::Serializer::collect_seq(
            &mut serde_json::Serializer::new(&mut *out),
            policy.explain(),
        )
        .map_err(io::Error::from)?;
        return Ok(writeln!(out)?);
    }
    policy.explain().try_for_each(|table| Ok(write_table(&table, out)?))
}

/// The server and the defaults show every setting. The rest show what has been set for them.
fn write_table(table: &Explained, out: &mut impl Write) -> io::Result<()> {
    let time = table
        .worst_case_seconds
        .map_or_else(|| "no time limit".to_owned(), |seconds| format!("{seconds} s"));
    let owner = table
        .owner
        .as_deref()
        .map_or_else(String::new, |owner| format!("  owner: {}", escaped(owner)));
    let calls = if table.worst_case_calls == 1 { "call" } else { "calls" };
    writeln!(
        out,
        "[{}]{owner}  worst case: {} {calls}, {time}",
        escaped(&table.table),
        table.worst_case_calls
    )?;
    let is_root = table.dependency.is_none() && table.operation.is_none();
    for ExplainedValue { key, value, source, set_in, .. } in
        table.settings.iter().map(|value| &**value)
    {
        match source.as_ref().zip(set_in.as_ref()) {
            Some((source, set_in)) => writeln!(
                out,
                "  {key:<30} {:<24} {} [{}]",
                escaped(value),
                escaped(source),
                escaped(set_in)
            )?,
            None if is_root => writeln!(out, "  {key:<30} {value:<24} built in")?,
            None => {}
        }
    }
    writeln!(out)
}

pub fn init(path: &Path, out: &mut impl Write) -> Outcome {
    let written =
        File::create_new(path).and_then(|mut file| file.write_all(include_bytes!("starter.toml")));
    written.map_err(|error| format!("cannot write {}: {error}", path.display()))?;
    Ok(writeln!(out, "wrote {}", path.display())?)
}
