//! Statements and their values, in a form that either database can run.

use std::time::Duration;

use crate::Page;

/// The most rows in one SQLite statement, which may have only so many variables. A usual batch fits
/// in one, since SQLite keeps a costly undo journal for each statement of a longer transaction.
const SQLITE_ROWS: usize = 1000;

/// About 3,000 years. A longer time would overflow when the database adds it to its clock.
const MAX_MILLIS: u128 = 100_000_000_000_000;

/// The kind of database that SQL is written for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dialect {
    /// SQLite 3.42 or later.
    Sqlite,
    /// PostgreSQL.
    Postgres,
}

impl Dialect {
    /// The kind of database that a store's URL names.
    #[must_use]
    pub fn of_url(url: &str) -> Option<Self> {
        match url.split_once(':')?.0 {
            "sqlite" => Some(Self::Sqlite),
            "postgres" | "postgresql" => Some(Self::Postgres),
            _ => None,
        }
    }

    /// The database's clock, in milliseconds since the Unix epoch.
    pub(super) fn now(self) -> &'static str {
        match self {
            Self::Sqlite => "CAST(round(unixepoch('subsec') * 1000) AS INTEGER)",
            Self::Postgres => "CAST(date_part('epoch', statement_timestamp()) * 1000 AS BIGINT)",
        }
    }

    /// Follows a column, and tests that it is in the [`List`] that is bound as `$parameter`.
    pub(super) fn in_list(self, parameter: usize) -> String {
        match self {
            Self::Sqlite => format!("IN (SELECT value FROM json_each(${parameter}))"),
            Self::Postgres => format!("= ANY(${parameter})"),
        }
    }
}

/// A value that is bound to a statement.
#[derive(Clone, Debug)]
pub enum Value<'a> {
    Text(Option<&'a str>),
    Integer(i64),
    Boolean(bool),
    Bytes(Option<&'a [u8]>),
    List(List<'a>),
}

/// Values of one type: a set to look in, or one column of many rows.
#[derive(Clone, Debug, serde::Serialize)]
#[serde(untagged)]
pub enum List<'a> {
    Text(Vec<&'a str>),
    Integer(Vec<i64>),
    Bytes(Vec<&'a [u8]>),
}

impl<'a> List<'a> {
    fn is_uniform(&self) -> bool {
        fn all_equal<T: PartialEq>(values: &[T]) -> bool {
            values.windows(2).all(|pair| pair[0] == pair[1])
        }
        match self {
            Self::Text(values) => all_equal(values),
            Self::Integer(values) => all_equal(values),
            Self::Bytes(values) => all_equal(values),
        }
    }

    fn get(&self, row: usize) -> Option<Value<'a>> {
        match self {
            Self::Text(values) => values.get(row).map(|&value| value.into()),
            Self::Integer(values) => values.get(row).map(|&value| value.into()),
            Self::Bytes(values) => values.get(row).map(|&value| Some(value).into()),
        }
    }
}

pub(super) fn millis(duration: Duration) -> i64 {
    i64::try_from(duration.as_millis().min(MAX_MILLIS)).unwrap_or_default()
}

macro_rules! values_from {
    ($($type:ty => $convert:expr),* $(,)?) => {$(
        impl<'a> From<$type> for Value<'a> {
            fn from(value: $type) -> Self {
                $convert(value)
            }
        }
    )*};
}

values_from!(
    &'a str => |text| Self::Text(Some(text)),
    &'a String => |text: &'a String| Self::Text(Some(text)),
    Option<&'a str> => Self::Text,
    i64 => Self::Integer,
    Duration => |duration| Self::Integer(millis(duration)),
    bool => Self::Boolean,
    Option<&'a [u8]> => Self::Bytes,
    List<'a> => Self::List,
);

/// SQL and its values. Whatever a user can choose is a value, and never part of the SQL.
#[derive(Debug)]
pub struct Statement<'a> {
    pub(super) sql: String,
    pub(super) values: Vec<Value<'a>>,
}

impl<'a> Statement<'a> {
    pub(super) fn new(sql: impl Into<String>) -> Self {
        Self { sql: sql.into(), values: Vec::new() }
    }

    /// Binds the next of `$1`, `$2` and so on.
    pub(super) fn bind(mut self, value: impl Into<Value<'a>>) -> Self {
        self.values.push(value.into());
        self
    }

    /// Adds SQL at the end.
    pub(super) fn then(mut self, sql: &str) -> Self {
        self.sql.push(' ');
        self.sql.push_str(sql);
        self
    }

    /// Adds SQL in which `?` stands for `value`, unless there is no value.
    pub(super) fn then_with(self, sql: &str, value: Option<impl Into<Value<'a>>>) -> Self {
        let Some(value) = value else { return self };
        let parameter = format!("${}", self.values.len() + 1);
        self.then(&sql.replace('?', &parameter)).bind(value)
    }

    /// Adds the conditions of a page that keys and letters share. `target` and `cause` are the SQL
    /// for the text that those filters search.
    pub(super) fn matching<State>(
        self,
        dialect: Dialect,
        page: &Page<'a, State>,
        target: &str,
        cause: &str,
    ) -> Self {
        let position = match dialect {
            Dialect::Sqlite => "instr",
            Dialect::Postgres => "strpos",
        };
        let (now, filter) = (dialect.now(), page.filter);
        self.then_with("AND id > ?", Some(page.after).filter(|id| !id.is_empty()))
            .then_with("AND key = ?", page.key)
            .then_with(&format!("AND {position}({target}, ?) > 0"), filter.target)
            .then_with(&format!("AND {position}({cause}, ?) > 0"), filter.cause)
            .then_with(&format!("AND created_at <= {now} - ?"), filter.older_than)
            .then_with(&format!("AND created_at > {now} - ?"), filter.newer_than)
    }

    /// Statements that run `sql` on many rows, which it reads from a table called `batch`.
    ///
    /// Most columns have one value in every row, and that is bound only once. If all do, the rows
    /// are the same, and `batch` has just one of them.
    pub(super) fn on_batch(
        dialect: Dialect,
        columns: Vec<(&str, List<'a>)>,
        sql: &str,
    ) -> Vec<Self> {
        let (shared, varying): (Vec<_>, Vec<_>) =
            columns.into_iter().partition(|(_, list)| list.is_uniform());
        let names: Vec<_> = shared.iter().chain(&varying).map(|(name, _)| *name).collect();
        let Some(shared) = shared.iter().map(|(_, list)| list.get(0)).collect::<Option<Vec<_>>>()
        else {
            return Vec::new();
        };
        let lists: Vec<_> = varying.into_iter().map(|(_, list)| list).collect();
        let with = |rows: String, values: Vec<Value<'a>>| Self {
            sql: format!("WITH batch ({}) AS (SELECT {rows}) {sql}", names.join(", ")),
            values: shared.iter().cloned().chain(values).collect(),
        };
        if dialect == Dialect::Postgres || lists.is_empty() {
            let column = |number| {
                if number > shared.len() {
                    format!("unnest(${number})")
                } else {
                    format!("${number}")
                }
            };
            let columns: Vec<_> = (1..=names.len()).map(column).collect();
            return vec![with(columns.join(", "), lists.into_iter().map(Value::List).collect())];
        }
        let placeholders = format!("({})", vec!["?"; lists.len()].join(","));
        let chunk = |first: usize| {
            let rows = first..first + SQLITE_ROWS;
            let values: Vec<_> =
                rows.flat_map(|row| lists.iter().filter_map(move |list| list.get(row))).collect();
            let rows = vec![&*placeholders; values.len() / lists.len()].join(",");
            let select = format!("{}* FROM (VALUES {rows})", "?, ".repeat(shared.len()));
            (!values.is_empty()).then(|| with(select, values))
        };
        (0..).step_by(SQLITE_ROWS).map_while(chunk).collect()
    }
}
