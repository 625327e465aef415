//! Which keys or letters a command is about.

use std::time::Duration;

use seawall_durable::Page;

use crate::output;

/// The conditions that keys and letters share.
#[derive(clap::Args)]
pub struct Selection {
    /// Only those with this idempotency key
    #[arg(long)]
    key: Option<String>,
    /// Only keys whose method and path, or letters whose destination, contain this
    #[arg(long, value_name = "TEXT")]
    target: Option<String>,
    /// Only those whose cause contains this
    #[arg(long, value_name = "TEXT")]
    cause: Option<String>,
    /// Only those that were created at least this long ago, such as 2h
    #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
    older_than: Option<Duration>,
    /// Only those that were created less than this long ago
    #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
    newer_than: Option<Duration>,
}

impl Selection {
    pub fn page<State>(&self, state: Option<State>) -> Page<'_, State> {
        let mut page = Page { state, key: self.key.as_deref(), ..Page::default() };
        (page.filter.target, page.filter.cause) = (self.target.as_deref(), self.cause.as_deref());
        (page.filter.older_than, page.filter.newer_than) = (self.older_than, self.newer_than);
        page
    }
}

/// Which part of a list is shown.
#[derive(clap::Args)]
pub struct Window {
    /// Only those after this id
    #[arg(long, value_name = "ID", default_value = "", hide_default_value = true)]
    after: String,
    /// At most this many
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
}

impl Window {
    pub fn onto<'a, State>(&'a self, page: Page<'a, State>) -> Page<'a, State> {
        Page { after: &self.after, limit: self.limit, ..page }
    }

    pub fn note_more(&self, shown: usize, last_id: Option<&String>) {
        if let Some(id) = last_id.filter(|_| shown == self.limit as usize) {
            eprintln!("there may be more; go on with --after {}", output::escaped(id));
        }
    }
}
