//! Prints keys and letters as tables or as JSON.

use std::io::Write;
use std::time::{Duration, UNIX_EPOCH};

use comfy_table::{Table, presets};
use seawall::Body;
use seawall_durable::{Count, Millis};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{Outcome, output};

pub struct Printer<'o, W> {
    pub json: bool,
    pub out: &'o mut W,
}

impl<W: Write> Printer<'_, W> {
    pub fn list<T: Serialize, const N: usize>(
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
    pub fn fields(self, item: &impl Serialize, more: Value) -> Outcome {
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

    /// Prints counts, with their queues if they are of letters.
    pub fn counts<State: Copy + Serialize>(
        self,
        counts: &[Count<State>],
        has_queues: bool,
        name: fn(State) -> &'static str,
    ) -> Outcome {
        if self.json {
            let object = |Count { queue, state, count, oldest, .. }: &Count<State>| {
                let mut object =
                    json!({ "state": state, "count": count, "oldest_seconds": oldest.as_secs() });
                if has_queues {
                    object["queue"] = json!(queue);
                }
                object
            };
            return output::json(&counts.iter().map(object).collect::<Vec<_>>(), self.out);
        }
        let rows = counts.iter().map(|Count { queue, state, count, oldest, .. }| {
            let oldest = humantime::format_duration(Duration::from_secs(oldest.as_secs()));
            [queue.clone(), name(*state).to_owned(), count.to_string(), oldest.to_string()]
        });
        if has_queues {
            table(["QUEUE", "STATE", "COUNT", "OLDEST"], rows, self.out)
        } else {
            table(["STATE", "COUNT", "OLDEST"], rows.map(|[_, rest @ ..]| rest), self.out)
        }
    }

    pub fn changed(self, id: &str, state: &str) -> Outcome {
        if self.json {
            return output::json(&json!({ "id": id, "state": state }), self.out);
        }
        Ok(writeln!(self.out, "{} is now {state}", output::escaped(id))?)
    }
}

pub fn date(time: Millis) -> String {
    // humantime stops at the end of the year 9999.
    let millis = time.0.clamp(0, 253_402_300_799_000).unsigned_abs();
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(millis)).to_string()
}

pub async fn text_of(body: &mut Body) -> Result<String, seawall::Error> {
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
