//! Keeps the rustdoc of each setting as text, so that the schema and the manual can repeat it.

use super::{
    Backoff, BudgetSettings, BulkheadSettings, CircuitSettings, DeadlineSettings, FallbackSettings,
    HedgeSettings, PaceSettings, RetrySettings, Settings,
};

/// Declares a struct unchanged, and lists each field's name and rustdoc in its `FIELDS`.
macro_rules! described {
    (
        $(#[$outer:meta])*
        pub struct $name:ident {
            $($(#[$($attribute:tt)*])* $visibility:vis $field:ident: $type:ty,)*
        }
    ) => {
        $(#[$outer])*
        pub struct $name {
            $($(#[$($attribute)*])* $visibility $field: $type,)*
        }

        impl $name {
            pub(super) const FIELDS: &[(&str, &str)] =
                &[$((stringify!($field), concat!($(described!(@text $($attribute)*)),*))),*];
        }
    };
    (@text doc = $line:literal) => { $line };
    (@text $($other:tt)*) => { "" };
}

pub(super) use described;

/// The rustdoc of the setting with this dotted name, such as `retry.backoff.max`, on one line.
#[must_use]
pub fn describe(key: &str) -> Option<&'static str> {
    let (table, field) = key.rsplit_once('.').unwrap_or(("", key));
    let fields = match table {
        "" => Settings::FIELDS,
        "bulkhead" => BulkheadSettings::FIELDS,
        "circuit" => CircuitSettings::FIELDS,
        "deadline" => DeadlineSettings::FIELDS,
        "fallback" => FallbackSettings::FIELDS,
        "hedge" => HedgeSettings::FIELDS,
        "pace" => PaceSettings::FIELDS,
        "retry" => RetrySettings::FIELDS,
        "retry.backoff" => Backoff::FIELDS,
        "retry.budget" => BudgetSettings::FIELDS,
        _ => return None,
    };
    fields.iter().find(|(name, _)| *name == field).map(|(_, text)| text.trim())
}
