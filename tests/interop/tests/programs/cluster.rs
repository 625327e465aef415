//! PostgreSQL as it is run in production: with a standby to fail over to, or behind PgBouncer.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, Stdio};

use seawall_tests::loopback::listen;
use seawall_tests::prelude::*;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};
use tokio::net::TcpStream;
use tokio::sync::watch;

async fn free_port() -> u16 {
    listen().await.1.port()
}

/// PostgreSQL and PgBouncer both refuse to run as root.
fn is_root(own_folder: &Path) -> bool {
    own_folder.metadata().unwrap().uid() == 0
}

/// A primary and a synchronous standby, behind one address that moves when they fail over.
pub struct Pair {
    pub url: String,
    folder: tempfile::TempDir,
    is_root: bool,
    standby_port: u16,
    port_in_use: watch::Sender<u16>,
}

impl Pair {
    pub async fn start() -> Self {
        let (folder, (listener, address)) = (tempfile::tempdir().unwrap(), listen().await);
        let (is_root, primary_port) = (is_root(folder.path()), free_port().await);
        if is_root {
            assert!(
                Command::new("chown")
                    .arg("postgres")
                    .arg(folder.path())
                    .status()
                    .unwrap()
                    .success()
            );
        }
        let url = format!("postgres://seawall@{address}/postgres");
        let port_in_use = watch::Sender::new(primary_port);
        let mut pair = Self { url, folder, is_root, standby_port: 0, port_in_use };

        pair.run(
            "initdb",
            &[
                "--no-sync",
                "--auth",
                "trust",
                "--username",
                "seawall",
                "-E",
                "UTF8",
                "-D",
                "primary",
            ],
        );
        pair.serve("primary", primary_port, "-c synchronous_standby_names=walreceiver");
        let port = primary_port.to_string();
        pair.run(
            "pg_basebackup",
            &[
                "-h",
                "127.0.0.1",
                "-p",
                &port,
                "-U",
                "seawall",
                "-c",
                "fast",
                "--no-sync",
                "-R",
                "-D",
                "standby",
            ],
        );
        pair.standby_port = free_port().await;
        pair.serve("standby", pair.standby_port, "");

        let port_in_use = pair.port_in_use.subscribe();
        tokio::spawn(async move {
            loop {
                tokio::spawn(relay(listener.accept().await.unwrap().0, port_in_use.clone()));
            }
        });
        pair
    }

    /// The primary dies without a word: its connections go silent, and new ones reach the standby.
    pub fn fail_over(&self) {
        self.port_in_use.send_replace(0);
        self.run("pg_ctl", &["stop", "-m", "immediate", "-D", "primary"]);
        self.run("pg_ctl", &["promote", "--wait", "-D", "standby"]);
        self.port_in_use.send_replace(self.standby_port);
    }

    fn serve(&self, data: &str, port: u16, more: &str) {
        let options = format!("-h 127.0.0.1 -p {port} -k {} {more}", self.folder.path().display());
        self.run(
            "pg_ctl",
            &["start", "--wait", "-D", data, "-l", &format!("{data}.log"), "-o", &options],
        );
    }

    fn command(&self, program: &str, arguments: &[&str]) -> Command {
        let bin = std::env::var("SEAWALL_TEST_POSTGRES_BIN").expect("run it under .ci/interop");
        let mut command = Command::new(if self.is_root { "runuser" } else { "env" });
        command.args(if self.is_root { &["-u", "postgres", "--"][..] } else { &[] });
        command.arg(format!("{bin}/{program}")).args(arguments);
        command.current_dir(self.folder.path()).stdout(Stdio::null());
        command
    }

    fn run(&self, program: &str, arguments: &[&str]) {
        let status = tokio::task::block_in_place(|| self.command(program, arguments).status());
        assert!(status.unwrap().success(), "{program} {arguments:?}");
    }
}

impl Drop for Pair {
    fn drop(&mut self) {
        for data in ["primary", "standby"] {
            // One of them may have stopped already.
            let _ = self
                .command("pg_ctl", &["stop", "-m", "immediate", "-D", data])
                .stderr(Stdio::null())
                .status();
        }
    }
}

/// Passes one connection on until the address moves. It then stays open, and says nothing more.
async fn relay(mut client: TcpStream, mut port_in_use: watch::Receiver<u16>) {
    let port = *port_in_use.borrow_and_update();
    let Ok(mut server) = TcpStream::connect(("127.0.0.1", port)).await else { return };
    for socket in [&client, &server] {
        let _ = socket.set_nodelay(true);
    }
    tokio::select! {
        biased;
        _ = port_in_use.changed() => {}
        _ = tokio::io::copy_bidirectional(&mut client, &mut server) => return,
    }
    drop(server);
    let _ = tokio::io::copy(&mut client, &mut tokio::io::sink()).await;
}

/// PgBouncer in transaction mode, in front of a new database. It has few server connections and
/// takes them in turn, so a client's next transaction is nearly always on another.
pub struct Pooler {
    pub url: String,
    /// The same database, without the pooler.
    pub direct_url: String,
    _process: tokio::process::Child,
    _folder: tempfile::TempDir,
}

impl Pooler {
    pub async fn start() -> Self {
        let server = std::env::var("SEAWALL_TEST_POSTGRES").expect("run it under .ci/interop");
        let database = format!("pooled_{}", rand::random::<u32>());
        let create = AssertSqlSafe(format!("CREATE DATABASE {database}"));
        PgConnection::connect(&server).await.unwrap().execute(create).await.unwrap();
        let server_port = server.parse::<sqlx::postgres::PgConnectOptions>().unwrap().get_port();

        let (folder, port) = (tempfile::tempdir().unwrap(), free_port().await);
        let settings = format!(
            "[databases]\n{database} = host=127.0.0.1 port={server_port} user=seawall\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
             auth_type = any\npool_mode = transaction\ndefault_pool_size = 4\nserver_round_robin = 1\n"
        );
        let file = folder.path().join("pgbouncer.ini");
        std::fs::write(&file, settings).unwrap();
        let mut command = tokio::process::Command::new("pgbouncer");
        command.args(if is_root(folder.path()) { &["-u", "postgres"][..] } else { &[] });
        let process = command.arg("-q").arg(file).kill_on_drop(true).spawn().unwrap();
        for _ in 0..500 {
            if TcpStream::connect(("127.0.0.1", port)).await.is_err() {
                wait(20).await;
            }
        }
        let url = |port| format!("postgres://seawall@127.0.0.1:{port}/{database}");
        Self { url: url(port), direct_url: url(server_port), _process: process, _folder: folder }
    }
}
