//! Letters and keys that commit with the user's own data.

use seawall_durable::ledger::{CompletionError, KeyState, OnceError, Refusal};
use seawall_durable::outbox::OutboxError;
use seawall_durable::{Ledger, Message, Outbox, Receipt, SqlStore};
use seawall_tests::prelude::*;
use sqlx::Executor;
use tokio::sync::oneshot;

use crate::ledger::{keyed, once};
use crate::messages::recording;
use crate::{Fresh, until};

/// Compiles the tests for one kind of pool, as a user's own code would be.
macro_rules! suite {
    ($store:ident, $database:ty $(, $ignored:meta)?) => { mod $store {
        use super::*;

        /// The store shares a pool of one connection, so nothing may ask for a second meanwhile.
        async fn start() -> (Fresh, sqlx::Pool<$database>, SqlStore) {
            let fresh = Fresh::$store().await;
            fresh.sql("CREATE TABLE orders (id INTEGER)").await;
            let options = sqlx::pool::PoolOptions::<$database>::new().max_connections(1);
            let pool = options.connect(&fresh.url).await.unwrap();
            (fresh, pool.clone(), SqlStore::from_pool(pool).await.unwrap())
        }

        #[tokio::test]
        $(#[$ignored])?
        async fn letters_are_stored_only_if_the_transaction_commits() {
            let (fresh, pool, store) = start().await;
            let outbox = Outbox::new(store, "q").configure(|outbox| outbox.capacity = 2).unwrap();
            for commits in [false, true] {
                let mut transaction = pool.begin().await.unwrap();
                transaction.execute("INSERT INTO orders VALUES (1)").await.unwrap();
                for _ in 0..2 {
                    outbox.enqueue_in(&mut transaction, &Message::new("m", ())).await.unwrap();
                }
                outbox.enqueue_request_in(&mut transaction, post()).await.unwrap();
                let third = outbox.enqueue_request_in(&mut transaction, post()).await;
                assert!(matches!(third, Err(OutboxError::Full)) && fresh.letters().await.is_empty());
                if commits { transaction.commit().await } else { transaction.rollback().await }.unwrap();
                let stored = (fresh.sql("SELECT * FROM orders").await, fresh.letters().await.len());
                assert_eq!(stored, if commits { (1, 2) } else { (0, 0) });
            }
        }

        #[tokio::test]
        $(#[$ignored])?
        async fn an_idle_worker_notices_the_commit() {
            let (fresh, pool, _) = start().await;
            let outbox = Outbox::new(fresh.store.clone(), stringify!($store));
            let outbox = outbox.configure(|outbox| outbox.poll = Duration::MAX).unwrap();
            let (handler, handled) = recording::<()>();
            let feed = async {
                wait(50).await;
                let mut transaction = pool.begin().await.unwrap();
                outbox.enqueue_in(&mut transaction, &Message::new("m", ())).await.unwrap();
                wait(50).await;
                assert!(handled.lock().is_empty());
                transaction.commit().await.unwrap();
                until(async || handled.lock().len() == 1).await;
            };
            outbox.deliver_messages(handler, feed).await;
        }

        #[tokio::test]
        $(#[$ignored])?
        async fn a_key_is_completed_only_if_the_transaction_commits() {
            let (fresh, pool, store) = start().await;
            let handler = service_fn(move |request: Request<Body>| {
                let (pool, receipt) = (pool.clone(), request.extensions().get::<Receipt>().unwrap().clone());
                let then = request.headers()["then"].clone();
                async move {
                    let mut transaction = pool.begin().await?;
                    transaction.execute("INSERT INTO orders VALUES (1)").await?;
                    let response = receipt.complete_in(&mut transaction, Response::new("made".to_owned())).await?;
                    if then != "forget to commit" {
                        transaction.commit().await?;
                    }
                    if then == "fail" { Err(BoxError::from("too late")) } else { Ok(response) }
                }
            });
            let service = once(&Ledger::new(store)).resumable().layer(handler);
            let send = |then| service.send(keyed("k").and("then", then));
            // The caller is never told of a success that was rolled back.
            assert_eq!(send("forget to commit").await.unwrap().status(), 409);
            assert_eq!(fresh.sql("SELECT * FROM orders").await, 0);
            assert!(send("fail").await.is_err());
            assert_eq!(text(send("commit").await.unwrap()).await, "made");
            assert_eq!(fresh.sql("SELECT * FROM orders").await, 1);
        }

        #[tokio::test]
        $(#[$ignored])?
        async fn a_run_that_has_been_taken_over_cannot_commit() {
            let (fresh, pool, store) = start().await;
            let ledger = Ledger::new(store).resumable();
            let run = |value: u32, go: Option<oneshot::Receiver<()>>| {
                let pool = pool.clone();
                ledger.once("s", "k", b"", async move |receipt| {
                    futures_util::future::OptionFuture::from(go).await;
                    let mut transaction = pool.begin().await.unwrap();
                    transaction.execute("INSERT INTO orders VALUES (1)").await.unwrap();
                    let misplaced = receipt.complete_grpc_in(&mut transaction, b"").await;
                    assert!(matches!(misplaced, Err(CompletionError::Unrecordable(_))));
                    receipt.complete_value_in(&mut transaction, &value).await?;
                    transaction.commit().await.unwrap();
                    Ok::<_, CompletionError>(value)
                })
            };
            let (release, stalled) = oneshot::channel();
            let take_over = async {
                until(async || fresh.sql("UPDATE seawall_ledger SET lease_until = 0 RETURNING id").await == 1).await;
                assert_eq!(run(2, None).await.unwrap().value, 2);
                drop(release);
            };
            let (first, ()) = tokio::join!(run(1, Some(stalled)), take_over);
            assert!(matches!(first, Err(OnceError::Handler(CompletionError::NotHeld))));
            assert_eq!(run(3, None).await.unwrap().value, 2);
            assert_eq!(fresh.sql("SELECT * FROM orders").await, 1);
        }

        #[tokio::test]
        $(#[$ignored])?
        async fn a_success_that_was_rolled_back_is_unknown_if_it_cannot_be_resumed() {
            let (_fresh, pool, store) = start().await;
            let ledger = Ledger::new(store);
            let forgetful = ledger.once("s", "k", b"", async move |receipt| {
                receipt.complete_value_in(&mut pool.begin().await.unwrap(), &()).await
            });
            assert!(matches!(forgetful.await, Err(OnceError::Refused(Refusal::Unknown))));
            let record = ledger.record(&Ledger::id("s", "k")).await.unwrap().unwrap();
            assert!(record.state == KeyState::Unknown && record.cause.contains("did not commit"));
        }

        #[tokio::test]
        $(#[$ignored])?
        async fn a_grpc_reply_is_replayed_from_the_transaction() {
            let (_fresh, pool, store) = start().await;
            let handler = service_fn(move |request: Request<Body>| {
                let (pool, receipt) = (pool.clone(), request.extensions().get::<Receipt>().unwrap().clone());
                async move {
                    let mut transaction = pool.begin().await?;
                    let reply = prost::Message::encode_to_vec(&seawall_tests::echo::text("paid"));
                    receipt.complete_grpc_in(&mut transaction, &reply).await?;
                    transaction.commit().await?;
                    Err::<Response<Body>, BoxError>("the reply is lost".into())
                }
            });
            let service = once(&Ledger::new(store)).layer(handler);
            let service = service.map_request(|request: Request<_>| request.map(Body::new).and("user", "ann").and("idempotency-key", "k"));
            let mut client = seawall_tests::echo::EchoClient::with_origin(service, URL.parse().unwrap());
            assert!(client.unary(seawall_tests::echo::text("pay")).await.is_err());
            let replayed = client.unary(seawall_tests::echo::text("pay")).await.unwrap();
            assert_eq!(replayed.into_inner(), seawall_tests::echo::text("paid"));
        }
    }};
}

suite!(sqlite, sqlx::Sqlite);
suite!(postgres, sqlx::Postgres, ignore = "needs PostgreSQL; run .ci/interop");
