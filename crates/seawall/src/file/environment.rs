//! Overrides from variables such as `SEAWALL__DEPENDENCIES__PAYMENTS__DEADLINE__TOTAL`.

use std::sync::Arc;

use super::LoadError;
use super::document::{Owner, Table, Tables};
use crate::policy::as_in_a_variable;

pub(super) const PREFIX: &str = "SEAWALL__";

/// The entries that `variables` set. They may name any table of `files`, however it is spelled there.
pub(super) fn read(variables: &[(String, String)], files: &Tables) -> Result<Tables, LoadError> {
    let mut tables = Tables::new();
    for (variable, value) in variables {
        let Some(path) = variable.strip_prefix(PREFIX).map(str::to_lowercase) else { continue };
        let origin = Arc::<str>::from(format!("${variable}"));
        let parts: Vec<_> = path.split("__").collect();
        let (owner, rest) = match &parts[..] {
            ["defaults", rest @ ..] => (Owner::Defaults, rest),
            ["server", rest @ ..] => (Owner::Server, rest),
            ["dependencies", name, rest @ ..] => {
                let names = files.keys().filter_map(|table| match &table.owner {
                    Owner::Dependency(name) if table.operation.is_none() => Some(name),
                    _ => None,
                });
                (Owner::Dependency(real_name(name, names, &origin)?), rest)
            }
            _ => {
                return Err(LoadError::new(
                    origin,
                    None,
                    "must go on with DEFAULTS, SERVER or DEPENDENCIES__NAME",
                ));
            }
        };
        let (operation, key) = match rest {
            ["operations", name, key @ ..] if owner != Owner::Defaults => {
                let own = files.keys().filter(|table| table.owner == owner);
                (
                    Some(real_name(
                        name,
                        own.filter_map(|table| table.operation.as_ref()),
                        &origin,
                    )?),
                    key,
                )
            }
            key => (None, key),
        };
        tables.entry(Table::whole(owner.clone())).or_default();
        let table = Table { owner, operation };
        let entry = table.entry(&key.join("."), value, &origin)?;
        tables.entry(table).or_default().push(entry);
    }
    Ok(tables)
}

/// Finds the known name, such as `user-db`, that a variable spells with only capitals, digits and `_`.
fn real_name<'n>(
    given: &str,
    known: impl Iterator<Item = &'n String>,
    origin: &str,
) -> Result<String, LoadError> {
    let given = as_in_a_variable(given);
    let matches: Vec<_> = known.filter(|name| as_in_a_variable(name) == given).collect();
    match matches[..] {
        [] => Ok(given),
        [name] => Ok(name.clone()),
        _ => Err(LoadError::new(
            origin,
            None,
            format!("could mean any of {matches:?}; rename all but one"),
        )),
    }
}
