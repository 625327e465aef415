//! Follows a feed that keeps dropping. Each reconnection is capped, and so is their number.

use std::time::Duration;

use seawall::{BoxError, Policy, Seawall};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

const MAX_SESSIONS: u32 = 5;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    // The feed sends one line to each of two connections, and then goes away.
    tokio::spawn(async move {
        for line in ["first", "second"] {
            listener.accept().await?.0.write_all(line.as_bytes()).await?;
        }
        std::io::Result::Ok(())
    });

    let wall = Seawall::new(Policy::new().dependency("feed", |feed| {
        feed.deadline.total = Duration::from_secs(10).into();
        feed.retry.attempts = 4;
    }))?;
    for _ in 0..MAX_SESSIONS {
        // Only connecting is under the policy. The session itself may last for hours.
        match wall
            .dependency("feed")
            .operation("connect")
            .idempotent()
            .run(|| TcpStream::connect(address))
            .await
        {
            Ok(mut session) => {
                let mut text = String::new();
                let ended = session.read_to_string(&mut text).await;
                println!(
                    "session: {text:?}, then {}",
                    if ended.is_ok() { "closed" } else { "reset" }
                );
            }
            Err(error) => {
                println!("giving up: {error}");
                break;
            }
        }
    }
    Ok(())
}
