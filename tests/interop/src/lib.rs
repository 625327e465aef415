//! Other processes, for tests: the examples, and other people's programs.

pub mod daemon;

use std::path::PathBuf;
use std::process::Stdio;

use seawall_tests::prelude::*;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

/// An example, which `cargo test --workspace` has built.
pub fn example(name: &str) -> Command {
    let path: PathBuf =
        std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("examples").join(name);
    assert!(path.exists(), "run `cargo build --workspace --examples` first, in the same profile");
    let mut command = Command::new(path);
    command.kill_on_drop(true);
    command
}

/// Runs one function of `peers.py`, with its output piped.
pub fn python(arguments: &[&str]) -> Command {
    let mut command = Command::new("python3");
    command
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/peers.py"))
        .args(arguments)
        .stdout(Stdio::piped())
        .kill_on_drop(true);
    command
}

/// Sends a signal, such as `TERM`, to a process that the test started.
pub fn signal(process: u32, name: &str) {
    let kill = format!("kill -{name} {process}");
    assert!(std::process::Command::new("sh").args(["-c", &kill]).status().unwrap().success());
}

/// A plain client, with no policy.
pub fn plain() -> reqwest::Client {
    reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .timeout(ms(20_000))
        .build()
        .unwrap()
}

/// A running gateway, which is killed when this is dropped.
pub struct Gateway {
    pub process: Child,
    pub url: String,
    pub admin: String,
    pub log: Arc<Mutex<String>>,
}

impl Gateway {
    pub async fn start(upstream: &str, arguments: &[&str]) -> Self {
        let mut command = example("gateway");
        command
            .args(["--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0", "--upstream", upstream])
            .args(arguments);
        let mut process = command.env("RUST_LOG", "info").stderr(Stdio::piped()).spawn().unwrap();
        let (mut lines, mut urls) =
            (BufReader::new(process.stderr.take().unwrap()).lines(), Vec::new());
        while urls.len() < 2 {
            urls.extend(
                lines
                    .next_line()
                    .await
                    .unwrap()
                    .expect("the gateway starts")
                    .split_once(" address=")
                    .map(|(_, address)| format!("http://{address}")),
            );
        }
        let log = Arc::<Mutex<String>>::default();
        let kept = log.clone();
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                *kept.lock() += &format!("{line}\n");
            }
        });
        Self { process, url: urls.remove(1), admin: urls.remove(0), log }
    }

    pub async fn admin(&self, path: &str) -> String {
        plain().get(format!("{}{path}", self.admin)).send().await.unwrap().text().await.unwrap()
    }

    /// A line of its `/proc` status, in KiB.
    pub fn memory(&self, field: &str) -> u64 {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", self.process.id().unwrap()))
                .unwrap();
        status
            .lines()
            .find_map(|line| line.strip_prefix(field))
            .unwrap()
            .trim_matches(|c: char| !c.is_ascii_digit())
            .parse()
            .unwrap()
    }
}

/// A number from the environment, for running a test at its full size.
pub fn size(variable: &str, usual: usize) -> usize {
    std::env::var(variable).map_or(usual, |size| size.parse().unwrap())
}
