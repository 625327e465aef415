//! What an operator says became of a key, with the result that repeats are to get.

use std::path::{Path, PathBuf};

use http::{HeaderMap, HeaderName, StatusCode};
use seawall::BoxError;
use seawall_durable::ledger::{Record, Settlement, encode_response};
use serde::Deserialize;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Resolution {
    /// It was applied, or has had its answer, and must never run again
    #[value(alias = "applied")]
    #[serde(alias = "applied")]
    Completed,
    /// It was not, and may run again
    NotApplied,
}

/// The result of a completed key. Without one, a repeat gets 410.
#[derive(Default, PartialEq, Eq, clap::Args)]
pub struct Attachment {
    /// The status of the response that repeats are to get
    #[arg(long, value_name = "CODE")]
    status: Option<u16>,
    /// One of its headers. Repeat it for more
    #[arg(long = "header", value_name = "NAME: VALUE")]
    headers: Vec<String>,
    /// One of its trailers, such as 'grpc-status: 0'
    #[arg(long = "trailer", value_name = "NAME: VALUE")]
    trailers: Vec<String>,
    /// Its body. For the key of a message, the handler's result as JSON
    #[arg(long, value_name = "TEXT")]
    body: Option<String>,
    /// A file that holds that
    #[arg(long, value_name = "FILE", conflicts_with = "body")]
    body_file: Option<PathBuf>,
}

/// One line of the file that `resolve-from` reads.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line {
    id: String,
    outcome: Resolution,
    status: Option<u16>,
    #[serde(default)]
    headers: Vec<String>,
    #[serde(default)]
    trailers: Vec<String>,
    body: Option<String>,
}

impl Resolution {
    pub fn without_result(self) -> Settlement {
        match self {
            Self::Completed => Settlement::Completed(None),
            Self::NotApplied => Settlement::NotApplied,
        }
    }

    /// How to settle `record`. It fails if the attachment is not one that the key could replay.
    pub fn settlement(
        self,
        attachment: &Attachment,
        record: &Record,
    ) -> Result<Settlement, BoxError> {
        let Attachment { status, headers, trailers, body, body_file } = attachment;
        if *attachment == Attachment::default() {
            return Ok(self.without_result());
        } else if self == Self::NotApplied {
            return Err("a key that was not applied has no result to attach".into());
        }
        let body = match body_file {
            Some(path) => std::fs::read(path).map_err(|error| cannot_read(path, &error))?,
            None => body.clone().unwrap_or_default().into_bytes(),
        };
        if record.is_message() {
            if status.is_some() || !headers.is_empty() || !trailers.is_empty() {
                return Err("the key of a message takes only a body, which is its result".into());
            }
            serde_json::from_slice::<serde::de::IgnoredAny>(&body)
                .map_err(|error| format!("the result of a message must be JSON: {error}"))?;
            return Ok(Settlement::Completed(Some(body)));
        }
        let status = status.filter(|status| (200..600).contains(status));
        let status =
            StatusCode::from_u16(status.ok_or("a response needs a status from 200 to 599")?)?;
        let (mut headers, trailers) = (header_map(headers)?, header_map(trailers)?);
        // The server works the length out, and a wrong one would break every replay.
        headers.remove(http::header::CONTENT_LENGTH);
        let trailers = Some(&trailers).filter(|trailers| !trailers.is_empty());
        let recorded = Some(encode_response(status, &headers, &body, trailers));
        Ok(if status.is_success() {
            Settlement::Completed(recorded)
        } else {
            Settlement::Answered(recorded)
        })
    }
}

fn header_map(lines: &[String]) -> Result<HeaderMap, BoxError> {
    let mut headers = HeaderMap::new();
    for line in lines {
        let parsed = line.split_once(':').and_then(|(name, value)| {
            Some((HeaderName::try_from(name).ok()?, value.trim().try_into().ok()?))
        });
        let (name, value) = parsed.ok_or_else(|| format!("{line:?} is not `name: value`"))?;
        headers.try_append(name, value)?;
    }
    Ok(headers)
}

/// Reads a file with one JSON object for each key.
pub fn read_file(path: &Path) -> Result<Vec<(String, Resolution, Attachment)>, BoxError> {
    let text = std::fs::read(path).map_err(|error| cannot_read(path, &error))?;
    let lines = serde_json::Deserializer::from_slice(&text).into_iter().map(|line| {
        let Line { id, outcome, status, headers, trailers, body } =
            line.map_err(|error| cannot_read(path, &error))?;
        Ok((id, outcome, Attachment { status, headers, trailers, body, body_file: None }))
    });
    lines.collect()
}

fn cannot_read(path: &Path, error: &impl std::fmt::Display) -> String {
    crate::output::escaped(&format!("cannot read {}: {error}", path.display())).into_owned()
}
