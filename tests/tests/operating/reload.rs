//! Changing the policy of a running service.

use std::fs;

use seawall::file::PolicyFiles;
use seawall_tests::prelude::*;

fn open(path: &std::path::Path) -> Seawall {
    Seawall::from_files(PolicyFiles::new([path]).environment([])).unwrap()
}

fn attempts(wall: &Seawall) -> u32 {
    wall.dependency("a").settings(None).retry.attempts
}

#[tokio::test(start_paused = true)]
async fn watching_takes_settled_changes_and_survives_bad_ones() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("seawall.toml");
    fs::write(&path, "dependencies.a.retry.attempts = 4").unwrap();
    let wall = open(&path);
    let events = Events::of(&wall);
    tokio::spawn(wall.watch_files());

    // The first write is valid, and is only the start of the second.
    for (text, pause, expected) in [
        ("dependencies.a.retry.attempts = 1", 700, 4),
        ("dependencies.a.retry.attempts = 12", 2000, 12),
        ("", 5000, 12),
        ("a = ", 5000, 12),
    ] {
        fs::write(&path, text).unwrap();
        wait(pause).await;
        assert_eq!(attempts(&wall), expected);
    }
    fs::remove_file(&path).unwrap();
    wait(5000).await;
    fs::write(&path, "dependencies.a.retry.attempts = 5").unwrap();
    wait(2000).await;
    assert_eq!(
        (attempts(&wall), events.named("PolicyLoaded").len(), events.named("PolicyRejected").len()),
        (5, 2, 3)
    );
}

#[cfg(unix)]
#[tokio::test(start_paused = true)]
async fn watching_follows_a_config_maps_symlink_swap() {
    use std::os::unix::fs::symlink;
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    let publish = |version: &str| {
        fs::create_dir(at(version)).unwrap();
        fs::write(
            at(version).join("seawall.toml"),
            format!("dependencies.a.retry.attempts = {version}"),
        )
        .unwrap();
        symlink(version, at("..next")).unwrap();
        fs::rename(at("..next"), at("..data")).unwrap();
    };
    publish("1");
    symlink("..data/seawall.toml", at("seawall.toml")).unwrap();
    let wall = open(&at("seawall.toml"));
    tokio::spawn(wall.watch_files());
    publish("2");
    wait(2000).await;
    assert_eq!(attempts(&wall), 2);
}

#[test]
fn a_reload_by_call_takes_effect_at_once_or_says_why_not() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "[defaults]").unwrap();
    let wall = open(file.path());
    for (text, is_good) in
        [("defaults.retry.attempts = 7", true), ("defaults.retry.attempts = 0", false)]
    {
        fs::write(&file, text).unwrap();
        assert_eq!((wall.reload().is_ok(), attempts(&wall)), (is_good, 7));
    }
    assert!(Seawall::default().reload().is_err());
}

#[tokio::test(start_paused = true)]
async fn a_change_to_a_setting_that_has_been_read_for_good_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let stale = "defaults.fallback.stale_for = '1m'";
    fs::write(&file, stale).unwrap();
    let wall = open(file.path());
    let request = get().with(Options::new().scope("ann"));
    client(&wall, &upstream([reply(200)])).send(request).await.unwrap();

    for (key, value) in [("deadline.connect", "'4s'"), ("fallback.stale_bytes", "'1 GiB'")] {
        fs::write(&file, format!("{stale}\ndefaults.retry.attempts = 7\ndefaults.{key} = {value}"))
            .unwrap();
        let error = wall.reload().unwrap_err().to_string();
        assert!(error.contains(key) && error.contains("restart"), "{error}");
        assert_eq!(attempts(&wall), 3);

        fs::write(&file, format!("{stale}\ndependencies.unused.{key} = {value}")).unwrap();
        wall.reload().unwrap();
    }
}
