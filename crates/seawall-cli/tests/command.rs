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
