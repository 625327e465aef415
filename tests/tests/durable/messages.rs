//! Storing messages, and what a worker makes of its handler's answers.

use std::future::ready;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use seawall_durable::outbox::{Handled, Letter, LetterState, OutboxError};
use seawall_durable::{Failure, Message, Outbox, SqlStore};
use seawall_tests::prelude::*;

use crate::outbox::quick;
use crate::{Fresh, eventually, until};

crate::on_each_store!(
    a_consumer_defers_what_fails_and_resends_only_what_is_safe,
    a_handler_is_believed,
    a_refusal_is_not_a_delivery_unless_the_handler_may_have_done_more,
    a_handler_that_takes_too_long_is_cut_off,
    a_message_of_a_new_kind_waits_for_a_new_worker,
    a_queue_is_bounded_and_any_deletion_makes_room,
    two_workers_deliver_a_backlog_once,
    a_stopping_worker_hands_back_what_it_has_not_started,
    an_idle_worker_starts_at_once,
    a_worker_with_a_backlog_never_waits_for_its_next_poll,
);

type Keys = Arc<Mutex<Vec<String>>>;

/// A handler that succeeds, and the keys that it has been given.
pub fn recording<T>()
-> (impl Service<Message<T>, Response = (), Error = Failure, Future: Send> + Clone + Send, Keys) {
    let keys = Keys::default();
    let seen = keys.clone();
    let handler = service_fn(move |message: Message<T>| {
        seen.lock().push(message.key);
        ready(Ok(()))
    });
    (handler, keys)
}

/// Delivers the one letter until it has failed, and takes it out of the store.
async fn after_failing<F>(
    fresh: &Fresh,
    message: Message<()>,
    handler: impl Fn() -> F + Clone + Send + 'static,
) -> Letter
where
    F: Future<Output = Result<(), BoxError>> + Send + 'static,
{
    let outbox =
        quick(fresh).configure(|outbox| outbox.backoff = Backoff::fixed(ms(60_000))).unwrap();
    outbox.enqueue(&message).await.unwrap();
    let has_failed = until(async || !fresh.letters().await[0].cause.is_empty());
    outbox.deliver_messages(service_fn(move |_: Message<()>| handler()), has_failed).await;
    let letter = fresh.letters().await.remove(0);
    fresh.sql("DELETE FROM seawall_outbox").await;
    letter
}

async fn a_consumer_defers_what_fails_and_resends_only_what_is_safe(fresh: &Fresh) {
    let (outbox, wall) = (quick(fresh), wall(|_| {}));
    wall.dependency("a").quarantine();
    let handler = service_fn(|message: Message<u32>| {
        ready(if message.body == 0 { Ok(()) } else { Err("down") })
    });
    let consumer = outbox.layer().layer(handler);
    assert_eq!(consumer.clone().oneshot(Message::new("fine", 0)).await.unwrap(), Handled::Done(()));
    for message in [Message::new("safe", 1).idempotent(), Message::new("unsafe", 1)] {
        assert!(matches!(consumer.clone().oneshot(message).await, Ok(Handled::Deferred(_))));
    }
    let refused = (outbox.layer(), wall.dependency("a").stack(Custom::new())).layer(handler);
    refused.oneshot(Message::new("unsent", 1)).await.unwrap();

    let classified = Custom::new().classify_error(|_: &std::io::Error| Verdict::UNSENT);
    let late = service_fn(|_: Message<u32>| {
        wait(1).map(|()| Err::<(), _>(std::io::Error::other("refused")))
    });
    let stacked = (outbox.layer(), wall.dependency("b").stack(classified)).layer(late);
    stacked.oneshot(Message::new("unsent later", 1)).await.unwrap();

    let (recovered, handled) = recording::<u32>();
    let only_unsafe_is_left =
        fresh.settled().map(|left| assert!(left.len() == 1 && left[0].key == "unsafe"));
    outbox.deliver_messages(recovered, only_unsafe_is_left).await;
    handled.lock().sort();
    assert_eq!(*handled.lock(), ["safe", "unsent", "unsent later"]);
}

async fn a_handler_is_believed(fresh: &Fresh) {
    use LetterState::{Dead, Pending, Review};
    const WHY: &str = "cannot reach https://me:hunter2@mail.test/send?key=hunter2 today";
    // What becomes of a message that is not idempotent, and of one that is.
    let answers: [(fn() -> BoxError, _); 6] = [
        (|| Failure::not_applied(WHY).into(), [Pending, Pending]),
        (|| Failure::unknown(WHY).into(), [Review, Pending]),
        (|| Failure::rejected(WHY).into(), [Dead, Dead]),
        (|| Error::new(WHY, Verdict::UNSENT).into(), [Pending, Pending]),
        (|| Error::new(WHY, Verdict::PERMANENT).into(), [Review, Dead]),
        (|| WHY.into(), [Review, Pending]),
    ];
    for (answer, states) in answers {
        for (message, state) in
            [Message::new("k", ()), Message::new("k", ()).idempotent()].into_iter().zip(states)
        {
            let letter =
                after_failing(fresh, message, move || wait(1).map(move |()| Err(answer()))).await;
            assert_eq!((letter.state, letter.deliveries), (state, 1), "{:?}", answer());
            assert!(
                letter.cause.contains("cannot reach https://mail.test/send today"),
                "{}",
                letter.cause
            );
        }
    }
}

async fn a_refusal_is_not_a_delivery_unless_the_handler_may_have_done_more(fresh: &Fresh) {
    let wall = wall(|_| {});
    wall.dependency("a").quarantine();
    let mail = client(&wall, &upstream([reply(200)]));
    for (charges_first, says_it_did_nothing_else, expected) in [
        (false, false, (LetterState::Pending, 0)),
        (true, false, (LetterState::Review, 1)),
        (true, true, (LetterState::Pending, 0)),
    ] {
        let mail = mail.clone();
        let handler = move || {
            let mail = mail.clone();
            async move {
                if charges_first {
                    wait(1).await;
                }
                match mail.oneshot(post()).await {
                    Err(error) if says_it_did_nothing_else => Err(Failure::of_call(error).into()),
                    sent => Ok(sent.map(drop)?),
                }
            }
        };
        let letter = after_failing(fresh, Message::new("k", ()), handler).await;
        assert_eq!((letter.state, letter.deliveries), expected);
    }

    let billing = wall.dependency("billing").http().layer(upstream([hang()]));
    let both_at_once = move || {
        let (charge, send) = (billing.send(post()), mail.send(post()));
        async { Ok(futures_util::future::try_join(charge, send).await.map(drop)?) }
    };
    let letter = after_failing(fresh, Message::new("k", ()), both_at_once).await;
    assert_eq!(letter.state, LetterState::Review);
}

async fn a_message_of_a_new_kind_waits_for_a_new_worker(fresh: &Fresh) {
    let outbox = quick(fresh).configure(|outbox| outbox.deliveries = 1).unwrap();
    outbox.enqueue(&Message::new("new", "a string")).await.unwrap();
    let has_been_met = until(async || fresh.letters().await[0].cause.contains("cannot read"));
    outbox.deliver_messages(recording::<u32>().0, has_been_met).await;
    let (newer, handled) = recording::<String>();
    outbox.deliver_messages(newer, fresh.settled().map(|left| assert!(left.is_empty()))).await;
    assert_eq!(*handled.lock(), ["new"]);
}

async fn a_queue_is_bounded_and_any_deletion_makes_room(fresh: &Fresh) {
    let outbox = quick(fresh).configure(|outbox| outbox.capacity = 3).unwrap();
    let put = async |key: u32| match outbox.enqueue(&Message::new(key.to_string(), ())).await {
        Err(OutboxError::Full) => false,
        stored => stored.map(|_| true).unwrap(),
    };
    assert_eq!(join_all((0..9).map(put)).await.into_iter().filter(|&stored| stored).count(), 3);
    assert!(put(0).await && !put(10).await);

    fresh.sql("DELETE FROM seawall_outbox WHERE key != '0'").await;
    let three = ["a", "b", "c"].map(|key| Message::new(key, ()));
    assert!(matches!(outbox.enqueue_all(&three).await, Err(OutboxError::Full)));
    assert_eq!(fresh.letters().await.len(), 1);
    assert!(put(10).await && put(11).await && !put(12).await);

    let too_many = vec![Message::new("k", ()); 10_001];
    assert!(quick(fresh).enqueue_all(&too_many).await.unwrap_err().to_string().contains("10000"));
}

fn backlog(letters: usize) -> Vec<Message<()>> {
    (0..letters).map(|key| Message::new(key.to_string(), ())).collect()
}

async fn two_workers_deliver_a_backlog_once(fresh: &Fresh) {
    let other = Outbox::new(SqlStore::open(&fresh.url).await.unwrap(), "q");
    assert_eq!(other.enqueue_all(&backlog(3000)).await.unwrap().len(), 3000);
    let (handler, handled) = recording::<()>();
    let outboxes = [quick(fresh), other];
    let is_done = || until(async || handled.lock().len() >= 3000);
    join_all(outboxes.iter().map(|outbox| outbox.deliver_messages(handler.clone(), is_done())))
        .await;
    assert!(fresh.letters().await.is_empty());
    let handled = handled.lock();
    assert_eq!(
        (handled.len(), handled.iter().collect::<std::collections::HashSet<_>>().len()),
        (3000, 3000)
    );
}

async fn a_stopping_worker_hands_back_what_it_has_not_started(fresh: &Fresh) {
    let (outbox, handled) = (quick(fresh), Arc::new(AtomicU32::new(0)));
    outbox.enqueue_all(&backlog(2000)).await.unwrap();
    // It is quick at first, so that the worker takes letters ahead.
    let count = handled.clone();
    let handler = service_fn(move |_: Message<()>| {
        let is_slow = count.fetch_add(1, SeqCst) >= 100;
        async move {
            if is_slow {
                wait(200).await;
            }
            Ok::<_, Failure>(())
        }
    });
    outbox.deliver_messages(handler, until(async || handled.load(SeqCst) > 100)).await;
    let left = fresh.letters().await;
    assert_eq!(left.len() + handled.load(SeqCst) as usize, 2000);
    assert!(
        left.iter().all(|letter| (letter.state, letter.deliveries) == (LetterState::Pending, 0))
    );
}

async fn an_idle_worker_starts_at_once(fresh: &Fresh) {
    let worker = quick(fresh).configure(|outbox| outbox.poll = Duration::MAX).unwrap();
    let (handler, handled) = recording::<()>();
    let feed = async {
        for (before, message) in backlog(3).iter().enumerate() {
            wait(50).await;
            Outbox::new(fresh.store.clone(), "q").enqueue(message).await.unwrap();
            eventually(async || (handled.lock().len() > before).then_some(())).await;
        }
    };
    worker.deliver_messages(handler, feed).await;
    assert_eq!(*handled.lock(), ["0", "1", "2"]);
}

async fn a_handler_that_takes_too_long_is_cut_off(fresh: &Fresh) {
    let outbox = quick(fresh).configure(|outbox| outbox.timeout = ms(50)).unwrap();
    outbox.enqueue(&Message::new("k", ())).await.unwrap();
    let hanging = service_fn(|_: Message<()>| {
        assert!(seawall::deadline::remaining().unwrap() <= ms(50));
        std::future::pending::<Result<(), Failure>>()
    });
    outbox.deliver_messages(hanging, fresh.settled().map(drop)).await;
    let letter = fresh.letters().await.remove(0);
    assert!(
        letter.state == LetterState::Review && letter.cause.contains("timeout"),
        "{}",
        letter.cause
    );
}

async fn a_worker_with_a_backlog_never_waits_for_its_next_poll(fresh: &Fresh) {
    let outbox = quick(fresh).configure(|outbox| outbox.poll = Duration::MAX).unwrap();
    for (letters, destinations, millis) in [(3000, 1, 0), (200, 1, 5), (600, 40, 5)] {
        let spread = backlog(letters).into_iter().zip((0..destinations).cycle());
        let messages: Vec<_> =
            spread.map(|(message, to)| message.destination(to.to_string())).collect();
        outbox.enqueue_all(&messages).await.unwrap();
        let handler = service_fn(move |_: Message<()>| async move {
            if millis > 0 {
                wait(millis).await;
            }
            Ok::<_, Failure>(())
        });
        outbox
            .deliver_messages(handler, until(async || outbox.count().await.unwrap().is_empty()))
            .await;
    }
}
