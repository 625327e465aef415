//! `FaultLayer`.

use seawall::fault::{Fault, FaultLayer};
use seawall_tests::prelude::*;

#[tokio::test(start_paused = true)]
async fn each_fault_does_what_it_says() {
    let throttled = Fault::Status(http::StatusCode::TOO_MANY_REQUESTS, Some(ms(1500)));
    let faults = [
        Fault::Refused,
        Fault::Reset,
        Fault::LostReply,
        Fault::Hang,
        throttled,
        Fault::Delay(ms(70)),
        Fault::ResetInBody(2),
    ];
    let upstream = upstream([reply(200).text("whole")]);
    let client =
        (DeadlineLayer::http(ms(1000)), FaultLayer::script(faults)).layer(upstream.clone());
    for (effect, calls) in
        [(Effect::NotApplied, 0), (Effect::Unknown, 0), (Effect::Unknown, 1), (Effect::Unknown, 1)]
    {
        assert_eq!(
            (client.send(post()).await.unwrap_err().effect(), upstream.calls()),
            (effect, calls)
        );
    }
    assert_eq!(report(&client.send(get()).await.unwrap()).retry_after, Some(ms(1500)));
    client.send(get()).await.unwrap();
    assert_eq!(upstream.times(), [0, 1070]);
    let mut body = client.send(get()).await.unwrap().into_body();
    assert!(
        body.frame().await.unwrap().unwrap().into_data().unwrap() == "wh"
            && body.frame().await.unwrap().is_err()
    );
    assert_eq!(text(client.send(get()).await.unwrap()).await, "whole");
}

#[tokio::test(start_paused = true)]
async fn a_seed_gives_the_same_faults_at_about_their_rate() {
    let run = async |seed| {
        let service = FaultLayer::random(seed, [(0.2, Fault::Reset)])
            .for_any_service()
            .layer(service_fn(|()| async { std::io::Result::Ok(()) }));
        join_all((0..1000).map(|_| service.clone().oneshot(()).map(|result| result.is_err()))).await
    };
    assert!(run(1).await == run(1).await && run(1).await != run(2).await);
    assert!((160..240).contains(&run(1).await.into_iter().filter(|&failed| failed).count()));
}
