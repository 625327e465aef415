//! The command, as a user runs it.

#![allow(clippy::unwrap_used, reason = "these are tests")]

use std::fs;
use std::path::Path;
use std::process::Command;

/// The exit code, and what was printed to stdout and then stderr.
fn seawall(folder: &Path, arguments: &str) -> (i32, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_seawall"))
        .env_clear()
        .current_dir(folder)
        .args(arguments.split(' '))
        .output()
        .unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

fn json(folder: &Path, arguments: &str) -> serde_json::Value {
    serde_json::Deserializer::from_str(&seawall(folder, arguments).1)
        .into_iter()
        .next()
        .unwrap()
        .unwrap()
}

#[test]
fn a_starter_is_written_once_and_checks_and_explains() {
    let folder = tempfile::tempdir().unwrap();
    let run = |arguments| seawall(folder.path(), arguments);
    assert_eq!(
        [
            run("init").0,
            run("init").0,
            run("check").0,
            run("check missing.toml").0,
            run("--help").0
        ],
        [0, 1, 2, 1, 0]
    );
    assert_eq!(run("check seawall.toml"), (0, "ok\n".into()));

    fs::write(
        folder.path().join("more.toml"),
        "[dependencies.payments]\nowner = \"a\\u001b[2Jb\"\ndeadline.total = '1m'",
    )
    .unwrap();
    let (code, warned) = run("check seawall.toml more.toml");
    assert!(code == 0 && warned.contains("warning: `dependencies.payments.deadline.total`"));
    let explained = run("explain seawall.toml more.toml").1;
    assert!(
        explained
            .contains("[dependencies.payments]  owner: a\\u{1b}[2Jb  worst case: 3 calls, 60 s"),
        "{explained}"
    );
    assert!(explained.contains("more.toml [dependencies.payments]") && !explained.contains('\x1b'));
    assert_eq!(json(folder.path(), "explain seawall.toml --json")[3]["operation"], "search");
}

#[cfg(feature = "simulate")]
#[test]
fn simulate_uses_the_users_own_policy() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("p.toml"), "dependencies.timid.retry.attempts = 1").unwrap();
    let success = |more| {
        json(folder.path(), &format!("simulate p.toml --only 5% --seeds 1 --json{more}"))["rows"][0]
            ["values"]
            .clone()
    };
    let (usual, timid) = (success(""), success(" --dependency timid"));
    assert!(usual[1].as_f64() > Some(0.99) && timid[1] == timid[0]);
    assert_eq!(seawall(folder.path(), "simulate p.toml --dependency typo").0, 1);
}

#[cfg(feature = "store")]
#[test]
fn stores_are_listed_shown_and_changed_with_their_text_escaped() {
    use seawall_durable::{Ledger, Message, Outbox, SqlStore};

    let folder = tempfile::tempdir().unwrap();
    let run =
        |arguments: &str| seawall(folder.path(), &format!("{arguments} --store sqlite://store.db"));
    assert!(run("ledger list").0 == 1 && !folder.path().join("store.db").exists());
    assert_eq!(seawall(folder.path(), "ledger list").0, 2);

    let letter = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap()
        .block_on(async {
            let store = SqlStore::open(&format!("sqlite://{}/store.db", folder.path().display()))
                .await
                .unwrap();
            Ledger::new(store.clone())
                .once("s", "lost", b"", |_| async { Err::<(), _>("halfway") })
                .await
                .unwrap_err();
            Outbox::new(store, "q").enqueue(&Message::new("a\x1b[2J\nb", "\u{202e}")).await.unwrap()
        });
    let id = Ledger::id("s", "lost");
    assert_eq!(
        json(folder.path(), "ledger --store sqlite://store.db list --state unknown --json")[0]["id"],
        *id
    );
    assert!(run(&format!("ledger show {id}")).1.contains("unknown"));
    let resolve = format!("ledger resolve {id} not-applied");
    assert_eq!([run(&resolve).0, run(&resolve).0, run("ledger show nothing").0], [0, 1, 1]);

    for (code, shown) in [run("outbox list"), run(&format!("outbox show {letter}"))] {
        assert!(code == 0 && shown.contains(r"a\u{1b}[2J\nb") && shown.is_ascii(), "{shown}");
    }
    assert_eq!(
        ["requeue", "drop", "drop"].map(|action| run(&format!("outbox {action} {letter}")).0),
        [1, 0, 1]
    );
}

#[cfg(feature = "store")]
mod an_operators_morning {
    use seawall_durable::ledger::{Claim, KeyState, LedgerStore, decode_response};
    use seawall_durable::outbox::{LetterState, NewLetter, OutboxStore};
    use seawall_durable::{Ledger, SqlStore};
    use serde_json::json;

    use super::*;

    struct Desk(tempfile::TempDir);

    impl Desk {
        fn run(&self, arguments: &str) -> (i32, String) {
            seawall(self.0.path(), &format!("{arguments} --store sqlite://store.db"))
        }

        fn json(&self, arguments: &str) -> serde_json::Value {
            json(self.0.path(), &format!("{arguments} --json --store sqlite://store.db"))
        }

        fn with_store<T>(&self, work: impl AsyncFnOnce(SqlStore) -> T) -> T {
            let url = format!("sqlite://{}/store.db", self.0.path().display());
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.block_on(async { work(SqlStore::open(&url).await.unwrap()).await })
        }
    }

    #[test]
    fn dead_letters_are_counted_requeued_and_dropped_in_bulk() {
        let desk = Desk(tempfile::tempdir().unwrap());
        let letter = |id: u32| {
            let mut letter = NewLetter::default();
            letter.id = id.to_string();
            letter.state = if id < 5000 { LetterState::Dead } else { LetterState::Review };
            letter.cause =
                if id.is_multiple_of(5) { "HTTP status 404" } else { "HTTP status 422" }.into();
            letter
        };
        desk.with_store(async |store| {
            store.put("hooks", &(0..5010).map(letter).collect::<Vec<_>>()).await.unwrap()
        });
        let count =
            |filter: &str| desk.json(&format!("outbox count {filter}"))[0]["count"].as_u64();
        assert_eq!(
            [count("--state dead"), count("--cause 404"), count("--queue other")],
            [Some(5000), Some(1000), None]
        );
        assert_eq!([count("--older-than 1h"), count("--newer-than 1h")], [None, Some(5000)]);

        assert_eq!(
            [desk.run("outbox drop-all").0, desk.run("outbox requeue-all --state pending").0],
            [2, 1]
        );
        assert_eq!(
            desk.run("outbox drop-all --state dead --cause 404 --dry-run"),
            (0, "1000 of 1000 would be dropped\n".into())
        );
        assert_eq!(count("--state dead"), Some(5000));
        assert_eq!(desk.json("outbox drop-all --state dead --cause 404")["dropped"], 1000);
        let (code, printed) = desk.run("outbox requeue-all --state dead");
        assert!(
            code == 0 && printed.starts_with("4000 of 4000 requeued\nrequeued 500 of 4000\n"),
            "{printed}"
        );
        assert_eq!(
            ["dead", "pending", "review"].map(|state| count(&format!("--state {state}"))),
            [None, Some(4000), Some(10)]
        );
    }

    #[test]
    fn unknown_keys_are_resolved_with_their_responses() {
        let desk = Desk(tempfile::tempdir().unwrap());
        desk.with_store(async |store| {
            for id in 0..600 {
                // It has no lease, so it is unknown at once.
                let mut claim = Claim::default();
                (claim.id, claim.label) = (
                    id.to_string(),
                    format!("POST /{}", ["charges", "refunds"][usize::from(id >= 10)]),
                );
                store.claim(&claim).await.unwrap();
            }
        });
        for wrong in
            ["not-applied --status 201", "completed --body x", "completed --status 201 --header x"]
        {
            assert_eq!(desk.run(&format!("ledger resolve 0 {wrong}")).0, 1, "{wrong}");
        }
        assert_eq!(
            desk.run("ledger resolve 0 completed --status 201 --header location:/7 --body made").0,
            0
        );
        let stored =
            desk.with_store(async |store| Ledger::new(store).record("0").await.unwrap().unwrap());
        let response = decode_response(stored.result.as_ref().unwrap()).unwrap();
        assert!(response.status() == 201 && response.headers()["location"] == "/7");
        assert_eq!(
            desk.json("ledger show 0 --key-for charge")["key_for"],
            *stored.key_for("charge")
        );

        let lines = [
            json!({ "id": "1", "outcome": "completed", "status": 402, "body": "declined" }),
            json!({ "id": "2", "outcome": "not-applied" }),
        ];
        let write = |last: &str| {
            fs::write(desk.0.path().join("found"), format!("{}\n{}\n{last}", lines[0], lines[1]))
                .unwrap()
        };
        write(r#"{"id": "typo", "outcome": "completed"}"#);
        assert_eq!(desk.run("ledger resolve-from found").0, 1);
        write("");
        let resolved = [" --dry-run", "", ""]
            .map(|flag| desk.json(&format!("ledger resolve-from found{flag}"))["resolved"].clone());
        assert_eq!(resolved, [2, 2, 0]);
        assert_eq!(desk.json("ledger show 1")["body"], "declined");

        assert_eq!(
            desk.json("ledger resolve-all not-applied --target /refunds --dry-run")["resolved"],
            590
        );
        assert_eq!(desk.json("ledger resolve-all not-applied --target /refunds")["resolved"], 590);
        let counts = desk
            .with_store(async |store| Ledger::new(store).count(Default::default()).await.unwrap());
        let counts: Vec<_> = counts.iter().map(|count| (count.state, count.count)).collect();
        assert_eq!(
            counts,
            [(KeyState::Completed, 2), (KeyState::NotApplied, 591), (KeyState::Unknown, 7)]
        );
    }

    #[test]
    fn only_migrate_changes_a_databases_tables() {
        let desk = Desk(tempfile::tempdir().unwrap());
        let file = desk.0.path().join("store.db");
        fs::write(&file, "").unwrap();
        let (code, printed) = desk.run("ledger list");
        assert!(code == 1 && printed.contains("no Seawall tables"), "{printed}");
        assert!(desk.run("store migrate --print").1.contains("CREATE TABLE seawall_ledger"));
        assert!(fs::read(&file).unwrap().is_empty());

        assert_eq!([desk.run("store migrate").0, desk.run("ledger list").0], [0, 0]);
        assert_eq!(desk.run("store migrate --print"), (0, String::new()));
        let offline =
            seawall(desk.0.path(), "store migrate --print --from-version 1 --store postgres://").1;
        assert!(offline.contains("ALTER TABLE") && !offline.contains("CREATE TABLE"), "{offline}");
    }
}
