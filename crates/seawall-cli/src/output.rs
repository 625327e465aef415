//! Writes users' text so that it stays text.

use std::borrow::Cow;
use std::io::{self, Write};

use comfy_table::{Table, presets};
use serde::Serialize;

use crate::Outcome;

/// Escapes whatever a terminal would act on or hide.
pub fn escaped(text: &str) -> Cow<'_, str> {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return text.into();
    }
    let escape = |c: char| {
        if matches!(c, '"' | '\'') { c.to_string() } else { c.escape_debug().to_string() }
    };
    text.chars().map(escape).collect::<String>().into()
}

pub fn json(value: &impl Serialize, out: &mut impl Write) -> Outcome {
    serde_json::to_writer_pretty(&mut *out, value).map_err(io::Error::from)?;
    Ok(writeln!(out)?)
}

pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
    out: &mut impl Write,
) -> Outcome {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| escaped(&cell).into_owned())));
    Ok(writeln!(out, "{}", table.trim_fmt())?)
}
