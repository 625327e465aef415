//! Writes users' text so that it stays text.

use std::borrow::Cow;
use std::io::{self, Write};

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
