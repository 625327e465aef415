//! The shapes in which calls are sent.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::{StreamExt, stream};
use seawall_tests::prelude::*;

use crate::clients::{Client, Failure, Kind, Library};
use crate::servers::{IDLE_TIMEOUT, Server};

const AT_ONCE: usize = 32;

#[derive(Clone, Copy, Debug)]
pub enum Shape {
    /// 60 calls, each after the last has ended, with a pause after every fourth.
    OneAtATime,
    /// Eight bursts of 32, with a pause after each.
    Bursts,
    /// 200 calls, one every 4 ms whether or not the last has ended.
    Steady,
    /// This many calls, 32 at a time.
    Calls(usize),
    /// 32 at a time, until the server has retired this many connections.
    Retirements(usize),
}

/// What came of the calls that one client sent.
pub struct Run {
    pub library: Library,
    pub kind: Kind,
    pub is_protected: bool,
    pub has_opened_a_circuit: bool,
    /// The id of each call, and how it ended.
    pub calls: Vec<(String, Result<(), Failure>)>,
}

impl Shape {
    pub async fn send(self, client: Client, kind: Kind, server: &Server) -> Run {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let start = || {
            let id = NEXT_ID.fetch_add(1, Relaxed).to_string();
            tokio::spawn(client.call(kind, id.clone())).map(|result| (id, result.unwrap()))
        };
        let mut calls = Vec::new();
        match self {
            Self::OneAtATime => {
                for round in 0..15 {
                    for _ in 0..4 {
                        calls.push(start().await);
                    }
                    pause(round).await;
                }
            }
            Self::Bursts => {
                for round in 0..8 {
                    calls.extend(join_all((0..AT_ONCE).map(|_| start())).await);
                    pause(round).await;
                }
            }
            Self::Steady => {
                let started = stream::repeat(()).take(200).then(|()| wait(4)).map(|()| start());
                calls = join_all(started.collect::<Vec<_>>().await).await;
            }
            Self::Calls(count) => {
                calls = stream::repeat_with(start)
                    .take(count)
                    .buffer_unordered(AT_ONCE)
                    .collect()
                    .await;
            }
            Self::Retirements(count) => {
                let retired = || server.record.lock().retirements.len();
                let enough = retired() + count;
                let more = std::iter::from_fn(|| (retired() < enough).then(start));
                // The cap ends the run if the calls stop reaching the server.
                calls =
                    stream::iter(more).take(200 * count).buffer_unordered(AT_ONCE).collect().await;
                assert!(retired() >= enough, "the calls stopped reaching the server");
            }
        }
        let has_opened_a_circuit = client.has_opened_a_circuit().await;
        Run {
            library: client.library,
            kind,
            is_protected: client.is_protected(),
            has_opened_a_circuit,
            calls,
        }
    }
}

/// Waits for between a little less and a little more than the proxies' idle timeout.
async fn pause(round: u64) {
    wait(IDLE_TIMEOUT - 4 + round % 8).await;
}
