//! Loading policy files.

use seawall::file::{LoadError, PolicyFiles};
use seawall_tests::prelude::*;

fn with_files<T>(texts: &[&[u8]], variables: &[(&str, &str)], load: fn(PolicyFiles) -> T) -> T {
    let folder = tempfile::tempdir().unwrap();
    let paths: Vec<_> =
        (0..texts.len()).map(|index| folder.path().join(format!("{index}.toml"))).collect();
    paths.iter().zip(texts).for_each(|(path, text)| std::fs::write(path, text).unwrap());
    load(
        PolicyFiles::new(paths)
            .environment(variables.iter().map(|&(name, value)| (name.into(), value.into()))),
    )
}

fn load(text: impl AsRef<[u8]>) -> Result<Seawall, LoadError> {
    with_files(&[text.as_ref()], &[], Seawall::from_files)
}

#[test]
fn the_later_and_more_specific_wins_key_by_key() {
    let platform = b"defaults = { retry.attempts = 4, retry.max_hint = '9s', circuit.probes = 2 }\ndependencies.user-db.retry.attempts = 5";
    let service = b"defaults.circuit.probes = 3\n[dependencies.user-db.operations.'shop.Users/Get']\nretry.attempts = 6\ndeadline.total = '1s'";
    let variables = [
        ("SEAWALL__DEPENDENCIES__USER_DB__DEADLINE__TOTAL", "2s"),
        ("SEAWALL__DEPENDENCIES__USER_DB__OPERATIONS__SHOP_USERS_GET__READ_ONLY", "TRUE"),
    ];
    let wall = with_files(&[platform, service], &variables, Seawall::from_files).unwrap();
    let (whole, get) = (
        wall.dependency("user-db").settings(None),
        wall.dependency("user-db").settings(Some("shop.Users/Get")),
    );
    assert_eq!(
        (
            wall.dependency("other").settings(None).retry.attempts,
            whole.retry.attempts,
            get.retry.attempts
        ),
        (4, 5, 6)
    );
    assert_eq!(
        (get.retry.max_hint, get.circuit.probes, get.deadline.total, get.read_only),
        (ms(9000), 3, ms(2000).into(), true)
    );

    let explained: Vec<_> = with_files(&[platform, service], &variables, |files| files.load())
        .unwrap()
        .explain()
        .collect();
    let origin = |key| {
        let value = explained[3].settings.iter().find(|value| value.key == key).unwrap();
        value.source.as_deref().map(|source| {
            format!("{} {}", source.rsplit('/').next().unwrap(), value.set_in.as_ref().unwrap())
        })
    };
    assert_eq!(
        [origin("retry.max_hint"), origin("circuit.probes"), origin("streaming")],
        [Some("0.toml defaults".into()), Some("1.toml defaults".into()), None]
    );
    assert!(origin("deadline.total").unwrap().starts_with("$SEAWALL__"));
    assert_eq!((explained[3].worst_case_calls, explained[3].worst_case_seconds), (6, Some(2.0)));
}

#[test]
fn a_variable_reaches_a_name_that_only_the_code_spells() {
    let variables = [
        ("SEAWALL__DEPENDENCIES__USER_DB__RETRY__ATTEMPTS", "5"),
        ("SEAWALL__DEPENDENCIES__USER_DB__OPERATIONS__SHOP_USERS_GET__RETRY__ATTEMPTS", "6"),
    ];
    let attempts = |wall: &Seawall, name| {
        [None, Some("shop.Users/Get")]
            .map(|operation| wall.dependency(name).settings(operation).retry.attempts)
    };
    let file = b"dependencies.mail_out.retry.attempts = 7";
    let wall = with_files(&[file], &variables, Seawall::from_files).unwrap();
    assert_eq!([attempts(&wall, "User-DB"), attempts(&wall, "mail-out")], [[5, 6], [3, 3]]);

    let wall = with_files(&[], &variables, |files| {
        let base = Policy::new().operation("User-DB", "shop.Users/Get", |get| get.read_only = true);
        Seawall::from_files(files.over(base))
    });
    assert_eq!(attempts(&wall.unwrap(), "User-DB"), [5, 6]);
}

#[test]
fn a_server_operation_that_no_request_will_match_gets_a_warning() {
    let text = b"[server.operations]\nchat = {}\n'/users/{id}' = {}\n'shop.Users/Get' = {}";
    let warnings = with_files(&[text], &[], |files| files.load()).unwrap().warnings();
    assert!(warnings.len() == 1 && warnings[0].contains("operations.chat"), "{warnings:?}");
}

#[test]
fn a_file_as_people_save_it_loads_like_a_clean_one() {
    let spellings = [
        ("2 s", 2000),
        ("1.5s", 1500),
        ("1m30s", 90_000),
        ("1m 30s", 90_000),
        (" 250MS ", 250),
        ("2 seconds", 2000),
    ];
    for (text, millis) in spellings {
        let wall = load(format!(
            "\u{feff}# caf\u{e9}\r\n[defaults]\r\n\tdeadline.total = \"{text}\"  \r\n"
        ))
        .unwrap();
        assert_eq!(wall.dependency("a").settings(None).deadline.total, ms(millis).into(), "{text}");
    }
}

#[test]
fn every_kind_of_value_is_read() {
    let wall = load(
        r#"[defaults]
        hedge.delay = "5ms"
        [dependencies.a]
        retry = { budget = "unlimited", max_body = "64 KiB", backoff.jitter = 0.25 }
        pace.rate = "30/5m"
        circuit = { window = 50, failure_rate = 0.5 }
        bulkhead = { limit = "unlimited", priority = "sheddable" }
        hedge.delay = "unset""#,
    );
    let a = wall.unwrap().dependency("a").settings(None);
    assert_eq!(
        (a.retry.budget, a.retry.max_body, a.bulkhead.limit, a.hedge.delay),
        (Limit::Unlimited, 65_536, Some(Limit::Unlimited), None)
    );
    assert_eq!(
        format!(
            "{:?}",
            (a.retry.backoff.jitter, a.pace.rate.unwrap(), a.circuit.window, a.bulkhead.priority)
        ),
        "(Fraction(0.25), Rate { calls: 30, per: 300s }, Calls(50), Sheddable)"
    );
}

#[test]
fn a_mistake_is_refused_with_the_file_the_key_and_a_remedy() {
    let cases = [
        ("defaults.retry.atempts = 3", "defaults.retry.atempts", "did you mean `retry.attempts`"),
        ("[defaults.retyr]", "defaults.retyr", "not a setting"),
        ("defaults.retry = 3", "defaults.retry", "is a table"),
        ("default.retry.attempts = 3", "default", "[defaults]"),
        ("defaults.deadline.total = 30", "defaults.deadline.total", "no unit"),
        ("defaults.deadline.total = '2M'", "defaults.deadline.total", "minutes or months"),
        ("defaults.deadline.total = '1,5s'", "defaults.deadline.total", "comma"),
        ("defaults.deadline.total = '0s'", "defaults.deadline.total", "unlimited"),
        (
            "defaults.deadline.total = '18446744073709551615s 1000ms'",
            "defaults.deadline.total",
            "too long",
        ),
        ("defaults.retry.attempts = 2.5", "defaults.retry.attempts", "whole number"),
        ("defaults.retry.attempts = [1]", "defaults.retry.attempts", "one value"),
        ("defaults.circuit.failure_rate = 50", "defaults.circuit.failure_rate", "at most 1"),
        (
            "dependencies.a.deadline = { total = '30s', attempt = '1m' }",
            "dependencies.a.deadline.attempt",
            "lower it",
        ),
        (
            "dependencies.a.idempotent = true",
            "dependencies.a.idempotent",
            "move it to that operation",
        ),
        (
            "dependencies.a.operations.b.route = '/x'",
            "dependencies.a.operations.b.route",
            "a method and a path",
        ),
        ("dependencies.a.fault.rate = 0.5", "dependencies.a.fault.rate", "not a setting"),
        ("server.retry.attempts = 2", "server.retry.attempts", "dependencies only"),
    ];
    for (text, key, remedy) in cases {
        let error = load(text).unwrap_err();
        assert!(
            error.origin().ends_with("0.toml")
                && error.key() == Some(key)
                && error.to_string().contains(remedy),
            "{text}: {error}"
        );
    }
}

#[test]
fn a_file_that_is_no_policy_is_refused_with_the_cause() {
    let huge = vec![b'#'; (16 << 20) + 1];
    let cases: [(&[u8], _); 5] = [
        (b"", "empty"),
        (b"# later\n", "empty"),
        (b"[defaults\n\x1b[2J", "line 1"),
        (b"\xff\xfe[\0", "UTF-8"),
        (&huge, "16 MiB"),
    ];
    for (bytes, cause) in cases {
        let message = load(bytes).unwrap_err().to_string();
        assert!(message.contains(cause) && !message.contains('\x1b'), "{message}");
    }
    let error = with_files(
        &[b"[defaults]"],
        &[("SEAWALL__DEFAULTS__RETRY__ATTEMPTS", "0")],
        Seawall::from_files,
    )
    .unwrap_err();
    assert_eq!(error.origin(), "$SEAWALL__DEFAULTS__RETRY__ATTEMPTS");
}

#[test]
fn likely_mistakes_are_reported() {
    let text = "server.deadline.total = '5s'\ndependencies = { fast.deadline.total = '5s', payments.deadline.total = '6s' }";
    let warnings = with_files(&[text.as_bytes()], &[], |files| files.load()).unwrap().warnings();
    assert!(warnings.len() == 1 && warnings[0].contains("dependencies.payments"));

    let wall = load(text).unwrap();
    let events = Events::of(&wall);
    for name in ["payments", "paymnets", "paymnets"] {
        let _ = wall.dependency(name);
    }
    assert_eq!(events.named("UnknownDependency").len(), 1);
}

proptest::proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_value_is_loaded_or_refused_by_name(
        key in proptest::sample::select(&["deadline.total", "retry.max_body", "pace.rate", "circuit.window", "retry.backoff.jitter"][..]),
        value in "[-0-9]{0,22}[./, e]?[0-9]{0,22} ?(ms|s|y|KiB|EiB|µs|nan|inf|\\PC)?",
    ) {
        if let Err(error) = load(format!("defaults.{key} = {}", serde_json::Value::from(value))) {
            assert!(error.key().unwrap().starts_with("defaults."), "{error}");
        }
    }
}
