//! An effect is claimed only on proof.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use futures_util::future::try_join;
use seawall::Turnover;
use seawall_tests::prelude::*;

fn turned_over(turnover: Turnover) -> BoxError {
    Error::new("turnover", Verdict::turned_over(turnover)).into()
}

#[tokio::test(start_paused = true)]
async fn a_closure_or_service_that_makes_two_calls_is_not_judged_by_the_one_that_failed() {
    let wall =
        Seawall::new(Policy::new().dependency("mail", |mail| mail.retry.attempts = 1)).unwrap();
    let charges = upstream([reply(200)]);
    let billing = wall.dependency("billing").http().layer(charges.clone());
    let mail = wall.dependency("mail").http().layer(upstream([unsent().after(1)]));
    let both = move || try_join(billing.clone().call(post()), mail.clone().call(post()));

    let error = wall.dependency("job").operation("a").run(both.clone()).await.unwrap_err();
    assert_eq!((charges.calls(), error.effect()), (1, Effect::Unknown));

    let service = wall.dependency("job").stack(Custom::new()).layer(service_fn(move |()| both()));
    let error = service.oneshot(()).await.unwrap_err();
    assert_eq!((charges.calls(), error.effect()), (2, Effect::Unknown));
}

#[tokio::test(start_paused = true)]
async fn a_service_that_starts_one_call_early_may_still_have_done_other_work() {
    let (wall, charges) = (wall(|all| all.retry.attempts = 1), Arc::<AtomicU32>::default());
    let (mut mail, counter) = (client(&wall, &upstream([unsent()])), charges.clone());
    let service = service_fn(move |()| {
        let (sending, charges) = (mail.call(post()), counter.clone());
        async move {
            charges.fetch_add(1, SeqCst);
            sending.await
        }
    });
    let error = RetryLayer::new(Custom::new()).layer(service).oneshot(()).await.unwrap_err();
    assert_eq!((charges.load(SeqCst), error.effect()), (1, Effect::Unknown));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_by_the_very_next_layer_is_known_not_to_have_been_applied() {
    let circuit = CircuitLayer::new(Custom::new());
    circuit.dependency().quarantine();
    let leaf = service_fn(|()| async { std::io::Result::Ok(()) });
    let error =
        (RetryLayer::new(Custom::new()), circuit).layer(leaf).oneshot(()).await.unwrap_err();
    assert_eq!((error.effect(), error.attempts()), (Effect::NotApplied, 0));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_that_an_earlier_attempt_could_have_caused_is_an_unknown_outcome() {
    for (method, status, is_in_doubt) in [
        ("PUT", 412, true),
        ("PUT", 409, true),
        ("DELETE", 404, true),
        ("DELETE", 410, true),
        ("PUT", 404, false),
        ("PUT", 400, false),
        ("GET", 412, false),
    ] {
        for is_by_hand in [false, true] {
            let upstream = upstream([reset(), reply(status)]);
            let request = request(method, URL).and("if-none-match", "*");
            let result = match is_by_hand {
                true => {
                    (RetryLayer::http(), CircuitLayer::http()).layer(upstream).send(request).await
                }
                false => client(&wall(|_| {}), &upstream).send(request).await,
            };
            let found = result.map(|response| response.status().as_u16());
            let found = found.map_err(|error| (error.kind(), error.effect(), error.attempts()));
            let doubt = (ErrorKind::OutcomeUnknown, Effect::Unknown, 2);
            assert_eq!(
                found,
                if is_in_doubt { Err(doubt) } else { Ok(status) },
                "{method} {status}"
            );
        }
    }
    let after_unsent = client(&wall(|_| {}), &upstream([unsent(), reply(412)]));
    assert_eq!(after_unsent.send(request("PUT", URL)).await.unwrap().status(), 412);

    let exists = upstream([reset(), reply(200).header("grpc-status", "6")]);
    let create = post().and("content-type", "application/grpc").with(Options::new().idempotent());
    let result = client(&wall(|_| {}), &exists).send(create).await;
    assert_eq!(kind(result), Some(ErrorKind::OutcomeUnknown));
}

#[tokio::test(start_paused = true)]
async fn a_keyed_write_whose_first_attempt_may_still_be_running_is_retried_after_a_409() {
    let replayed = reply(409).header("idempotent-replayed", "true");
    for (replies, expected) in [
        (vec![reply(504), reply(409), reply(201)], (201, 3, Effect::Applied)),
        (vec![reply(504), reply(409)], (409, 3, Effect::Unknown)),
        (vec![reply(504), replayed], (409, 2, Effect::Applied)),
        (vec![reply(409)], (409, 1, Effect::Applied)),
    ] {
        let keyed = post().with(Options::new().idempotency_key("k"));
        let response = client(&fail_fast(|_| {}), &upstream(replies)).send(keyed).await.unwrap();
        let Report { attempts, effect, .. } = *report(&response);
        assert_eq!((response.status().as_u16(), attempts, effect), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_connections_routine_life_costs_no_attempt_token_wait_or_circuit() {
    let wall = wall(|all| {
        (all.retry.attempts, all.circuit.consecutive_failures) = (1, Some(1));
        all.retry.budget = seawall::settings::BudgetSettings::new(0, 0.1, 9).into();
    });
    let (go_away, refused) =
        (fail(|| turned_over(Turnover::GoAway)), fail(|| turned_over(Turnover::Refused)));
    let upstream = upstream([go_away.clone(), go_away.clone(), refused.clone(), reply(200)]);
    let response = client(&wall, &upstream).send(get()).await.unwrap();
    assert_eq!((report(&response).attempts, upstream.times()), (1, vec![0; 4]));

    upstream.switch_to([go_away, reply(200)]);
    let error = client(&wall, &upstream).send(post().carrying("charge")).await.unwrap_err();
    assert_eq!((error.effect(), upstream.calls()), (Effect::Unknown, 5));
    assert_eq!(wall.dependency("a").status()[0].circuit, CircuitState::Closed);

    upstream.switch_to([refused]);
    let error = client(&wall, &upstream).send(post()).await.unwrap_err();
    assert_eq!((error.effect(), upstream.calls()), (Effect::NotApplied, 7));
    assert_eq!(wall.dependency("a").status()[0].circuit, CircuitState::Open);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_only_ever_closes_connections_is_not_called_for_ever() {
    let upstream = upstream([fail(|| turned_over(Turnover::Closed))]);
    let error = client(&wall(|_| {}), &upstream).send(get().with(Options::new().attempts(3))).await;
    assert_eq!((error.unwrap_err().attempts(), upstream.calls()), (3, 23));
}

#[tokio::test(start_paused = true)]
async fn a_policy_can_overrule_what_the_method_suggests() {
    let policy = Policy::new()
        .operation("a", "append", |append| append.idempotent = false)
        .operation("a", "other", |other| other.retry.max_body = 9);
    let wall = Seawall::new(policy).unwrap();
    for (operation, method, calls) in
        [("append", "PUT", 1), ("append", "GET", 1), ("other", "PUT", 2)]
    {
        let upstream = upstream([reset(), reply(200)]);
        let request = request(method, URL).with(Options::new().operation(operation));
        let _ = client(&wall, &upstream).send(request).await;
        assert_eq!(upstream.calls(), calls, "{operation} {method}");
    }
}
