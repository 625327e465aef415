//! How each type of setting is written.

use std::sync::Arc;
use std::time::Duration;

use seawall_core::settings::{
    BudgetSettings, HeaderFormat, Jitter, Limit, Priority, Rate, Statuses, Window,
};

use crate::Settings;

/// Sets one key to the value that a source gave it.
pub(crate) type Change = Arc<dyn Fn(&mut Settings) + Send + Sync>;

/// One way to write a value, for the schema.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "schema"), expect(dead_code))]
pub(crate) enum Form {
    Type(&'static str),
    Word(&'static str),
    Pattern(&'static str),
    /// A list of whole numbers.
    Numbers,
}

const DURATION: Form = Form::Pattern(r"^\s*([0-9]+(\.[0-9]+)?\s*[a-zµ]+\s*)+$");

/// A type of setting. Values come as text, so that files and the environment are read alike.
pub(crate) trait Value: Sized + Clone + Send + Sync + 'static {
    /// The error says what is expected, as the rest of a sentence that begins with the key's name.
    fn parse(text: &str) -> Result<Self, String>;
    fn show(&self) -> String;
    fn forms() -> Vec<Form>;
}

/// Parses `text`, and returns the change that hands its value to `set`.
pub(crate) fn change<T: Value>(text: &str, set: fn(&mut Settings, T)) -> Result<Change, String> {
    let value = T::parse(text)?;
    Ok(Arc::new(move |settings| set(settings, value.clone())))
}

/// The forms of a field's type. The getter is never called, and is there only to name that type.
pub(crate) fn forms_of<T: Value>(_getter: fn(&Settings) -> T) -> Vec<Form> {
    T::forms()
}

fn is_word(text: &str, word: &str) -> bool {
    text.eq_ignore_ascii_case(word)
}

macro_rules! plain {
    ($($type:ty: $json:literal, $expected:literal;)*) => {$(
        impl Value for $type {
            fn parse(text: &str) -> Result<Self, String> {
                text.to_ascii_lowercase().parse().map_err(|_| concat!("must be ", $expected).to_owned())
            }

            fn show(&self) -> String {
                self.to_string()
            }

            fn forms() -> Vec<Form> {
                vec![Form::Type($json)]
            }
        }
    )*};
}

plain! {
    bool: "boolean", "true or false";
    u32: "integer", "a whole number from 0 to 4294967295";
    f64: "number", "a number, such as 0.5";
}

macro_rules! words {
    ($($type:ty: $($word:literal => $variant:ident),*;)*) => {$(
        impl Value for $type {
            fn parse(text: &str) -> Result<Self, String> {
                let words = [$(($word, Self::$variant)),*];
                let found = words.into_iter().find(|(word, _)| is_word(text, word));
                found.map(|(_, value)| value).ok_or_else(|| format!("must be one of {:?}", [$($word),*]))
            }

            fn show(&self) -> String {
                let words = [$(($word, Self::$variant)),*];
                words.into_iter().filter(|(_, value)| value == self).map(|(word, _)| word).collect()
            }

            fn forms() -> Vec<Form> {
                vec![$(Form::Word($word)),*]
            }
        }
    )*};
}

words! {
    HeaderFormat: "grpc" => Grpc, "millis" => Millis;
    Priority: "critical" => Critical, "normal" => Normal, "sheddable" => Sheddable;
}

impl Value for String {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.to_owned())
    }

    fn show(&self) -> String {
        self.clone()
    }

    fn forms() -> Vec<Form> {
        vec![Form::Type("string")]
    }
}

impl Value for Duration {
    fn parse(text: &str) -> Result<Self, String> {
        // humantime would read "2M" as two months, and "0" with no unit.
        let cause = if text.parse::<f64>().is_ok() {
            "has no unit".to_owned()
        } else if text.len() > 64
            || text.split(|c: char| !c.is_ascii_digit() && c != ' ').any(|digits| digits.len() > 11)
        {
            // humantime panics on a sum that only just overflows.
            "is too long".to_owned()
        } else if text.contains(',') {
            "has a comma, where a decimal needs a point".to_owned()
        } else if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
            "has a capital M, which could be minutes or months".to_owned()
        } else {
            match humantime::parse_duration(&text.to_lowercase()) {
                Ok(duration) => return Ok(duration),
                Err(error) => format!("is not a duration ({error})"),
            }
        };
        Err(format!(r#"{cause}; write it as "500ms", "1.5s" or "2m""#))
    }

    fn show(&self) -> String {
        humantime::format_duration(*self).to_string()
    }

    fn forms() -> Vec<Form> {
        vec![DURATION]
    }
}

/// A size in bytes.
impl Value for usize {
    fn parse(text: &str) -> Result<Self, String> {
        let size =
            text.parse::<bytesize::ByteSize>().ok().and_then(|size| size.as_u64().try_into().ok());
        size.ok_or_else(|| r#"must be a size, such as 4096, "64 KiB" or "1 MB""#.to_owned())
    }

    fn show(&self) -> String {
        let unit = [(30, "GiB"), (20, "MiB"), (10, "KiB")]
            .into_iter()
            .find(|(bits, _)| self.trailing_zeros() >= *bits);
        unit.map_or_else(|| self.to_string(), |(bits, unit)| format!("{} {unit}", self >> bits))
    }

    fn forms() -> Vec<Form> {
        vec![Form::Type("integer"), Form::Pattern(r"^\s*[0-9]+(\.[0-9]+)?\s*[A-Za-z]*\s*$")]
    }
}

impl Value for Rate {
    fn parse(text: &str) -> Result<Self, String> {
        let rate = text.split_once('/').and_then(|(calls, per)| {
            let count =
                if per.trim_start().starts_with(|c: char| c.is_ascii_digit()) { "" } else { "1" };
            let per = Duration::parse(&format!("{count}{}", per.trim())).ok()?;
            Some(Self { calls: calls.trim().parse().ok()?, per })
        });
        rate.ok_or_else(|| {
            r#"must be whole calls over a time, such as "100/s" or "30/5m""#.to_owned()
        })
    }

    fn show(&self) -> String {
        format!("{}/{}", self.calls, self.per.show())
    }

    fn forms() -> Vec<Form> {
        vec![Form::Pattern(r"^\s*[0-9]+\s*/.+$")]
    }
}

impl Value for Statuses {
    fn parse(text: &str) -> Result<Self, String> {
        let list = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        let statuses = list.split(',').map(str::trim).filter(|status| !status.is_empty());
        let statuses = statuses.map(str::parse).collect::<Result<_, _>>();
        statuses.map_err(|_| "must be a list of HTTP statuses, such as [423, 507]".to_owned())
    }

    fn show(&self) -> String {
        format!("{self:?}")
    }

    fn forms() -> Vec<Form> {
        vec![Form::Numbers]
    }
}

impl Value for Window {
    fn parse(text: &str) -> Result<Self, String> {
        text.parse().map(Self::Calls).or_else(|_| Duration::parse(text).map(Self::Time))
    }

    fn show(&self) -> String {
        match self {
            Self::Calls(calls) => calls.show(),
            Self::Time(span) => span.show(),
        }
    }

    fn forms() -> Vec<Form> {
        vec![Form::Type("integer"), DURATION]
    }
}

const JITTERS: [(&str, Jitter); 3] =
    [("full", Jitter::Full), ("decorrelated", Jitter::Decorrelated), ("none", Jitter::None)];

impl Value for Jitter {
    fn parse(text: &str) -> Result<Self, String> {
        let named =
            JITTERS.into_iter().find(|(word, _)| is_word(text, word)).map(|(_, jitter)| jitter);
        let jitter = named.or_else(|| text.parse().ok().map(Self::Fraction));
        jitter.ok_or_else(|| r#"must be "full", "decorrelated", "none" or a fraction"#.to_owned())
    }

    fn show(&self) -> String {
        match self {
            Self::Fraction(fraction) => fraction.show(),
            named => JITTERS
                .into_iter()
                .filter(|(_, jitter)| jitter == named)
                .map(|(word, _)| word)
                .collect(),
        }
    }

    fn forms() -> Vec<Form> {
        JITTERS.into_iter().map(|(word, _)| Form::Word(word)).chain(f64::forms()).collect()
    }
}

/// The budget as a whole. Its parts have keys of their own.
impl Value for BudgetSettings {
    fn parse(text: &str) -> Result<Self, String> {
        let expected = r#"must be a table of `initial`, `per_success` and `max`, or "limited""#;
        is_word(text, "limited").then(Self::default).ok_or_else(|| expected.to_owned())
    }

    fn show(&self) -> String {
        "limited".to_owned()
    }

    fn forms() -> Vec<Form> {
        vec![Form::Word("limited")]
    }
}

impl<T: Value> Value for Limit<T> {
    fn parse(text: &str) -> Result<Self, String> {
        if is_word(text, "unlimited") {
            return Ok(Self::Unlimited);
        }
        T::parse(text).map(Self::Of).map_err(|problem| format!(r#"{problem}, or "unlimited""#))
    }

    fn show(&self) -> String {
        self.clone().get().map_or_else(|| "unlimited".to_owned(), |limit| limit.show())
    }

    fn forms() -> Vec<Form> {
        [T::forms(), vec![Form::Word("unlimited")]].concat()
    }
}

/// "unset" takes back what an earlier table has set.
impl<T: Value> Value for Option<T> {
    fn parse(text: &str) -> Result<Self, String> {
        if is_word(text, "unset") { Ok(None) } else { T::parse(text).map(Some) }
    }

    fn show(&self) -> String {
        self.as_ref().map_or_else(|| "unset".to_owned(), T::show)
    }

    fn forms() -> Vec<Form> {
        [T::forms(), vec![Form::Word("unset")]].concat()
    }
}
