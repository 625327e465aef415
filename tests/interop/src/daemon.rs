//! nginx and haproxy, each run from a folder of its own on a loopback port.

use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;
use tokio::net::TcpSocket;

/// A loopback port that is kept free for another program.
///
/// The socket is bound but does not listen. That lets a server bind the same port, and stops the
/// system from handing it to any other socket in the meantime.
pub fn reserved_port() -> (TcpSocket, SocketAddr) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

/// A server's main process, which is stopped with its workers when this is dropped.
pub struct Daemon {
    process: Child,
    _folder: TempDir,
}

impl Daemon {
    /// Runs nginx with `main` at the top level of its configuration, and `http` in that block.
    pub fn nginx(main: &str, http: &str) -> Self {
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"))
            .concat();
        let config = format!(
            "daemon off; pid pid; {main} events {{ worker_connections 1000; }}
             http {{ access_log off; {temporary} {http} }}"
        );
        Self::start("nginx", &["-p", ".", "-e", "error.log", "-c", "config"], &config)
    }

    /// Runs haproxy with a master process, which is what lets it reload.
    pub fn haproxy(config: &str) -> Self {
        Self::start("haproxy", &["-W", "-q", "-f", "config"], config)
    }

    /// Sends a signal, such as `HUP`.
    pub fn signal(&self, name: &str) {
        crate::signal(self.process.id(), name);
    }

    fn start(program: &str, arguments: &[&str], config: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("config"), config).unwrap();
        let mut command = Command::new(program);
        let process = command.args(arguments).current_dir(&folder).stdin(Stdio::null()).spawn();
        Self { process: process.expect(program), _folder: folder }
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        // Killing it outright would leave its workers running.
        self.signal("TERM");
        self.process.wait().unwrap();
    }
}
