//! Metrics and readiness.

use metrics_exporter_prometheus::PrometheusBuilder;
use seawall::ops::Standing;
use seawall_durable::{Failure, Ledger, Message, Outbox};
use seawall_tests::prelude::*;

use crate::{Fresh, eventually, until};

crate::on_each_store!(
    readiness_names_what_needs_an_operator,
    metrics_cover_the_store_the_keys_and_the_backlog
);

/// An unknown key, a dead letter and nine pending ones, all an hour old.
async fn troubled(fresh: &Fresh) -> (Ledger, Outbox) {
    let ledger = Ledger::new(fresh.store.clone());
    ledger.once("s", "k", b"", async |_| Err::<(), _>(())).await.unwrap_err();
    let outbox =
        Outbox::new(fresh.store.clone(), "q").configure(|outbox| outbox.capacity = 10).unwrap();
    outbox.enqueue(&Message::new("dead", ())).await.unwrap();
    let rejecting = service_fn(async |_: Message<()>| Err::<(), _>(Failure::rejected("no")));
    outbox.deliver_messages(rejecting, fresh.settled().map(drop)).await;
    let pending: Vec<_> = (0..9).map(|key| Message::new(key.to_string(), ())).collect();
    outbox.enqueue_all(&pending).await.unwrap();
    for table in ["seawall_ledger", "seawall_outbox"] {
        fresh.sql(&format!("UPDATE {table} SET created_at = created_at - 3600000")).await;
    }
    (ledger, outbox)
}

async fn readiness_names_what_needs_an_operator(fresh: &Fresh) {
    let finds = async |ledger: &Ledger, outbox: &Outbox, expected: &[&str]| {
        let probes = outbox.add_checks(ledger.add_checks(Seawall::default().probes()));
        until(async || {
            let readiness = probes.readiness().await;
            assert_ne!(readiness.status, Standing::NotReady);
            readiness.findings.iter().map(|finding| &*finding.name).eq(expected.iter().copied())
        })
        .await;
    };
    finds(&Ledger::new(fresh.store.clone()), &Outbox::new(fresh.store.clone(), "q"), &[]).await;
    let (ledger, outbox) = troubled(fresh).await;
    finds(
        &ledger,
        &outbox,
        &["ledger unknown keys", "outbox q depth", "outbox q age", "outbox q parked letters"],
    )
    .await;
    fresh.store.close().await;
    finds(&ledger, &outbox, &["ledger store", "outbox q store"]).await;
}

async fn metrics_cover_the_store_the_keys_and_the_backlog(fresh: &Fresh) {
    let recorder = PrometheusBuilder::new().build_recorder();
    let (exporter, _on_this_thread) =
        (recorder.handle(), metrics::set_default_local_recorder(&recorder));
    let (ledger, outbox) = troubled(fresh).await;
    let showing = async |lines: &[&str]| {
        let shown = async || {
            Some(exporter.render()).filter(|all| lines.iter().all(|line| all.contains(line)))
        };
        tokio::select! {
            _ = async { tokio::join!(ledger.record_metrics(), outbox.record_metrics()) } => unreachable!(),
            metrics = eventually(shown) => metrics,
        }
    };
    let metrics = showing(&[
        "seawall_ledger_store_up 1\n",
        "seawall_ledger_unknown_keys 1\n",
        "seawall_ledger_oldest_unknown_seconds 36",
        "seawall_ledger_requests_total{outcome=\"ran\",detail=\"unknown\"} 1\n",
        "seawall_outbox_letters{queue=\"q\",state=\"pending\"} 9\n",
        "seawall_outbox_letters{queue=\"q\",state=\"dead\"} 1\n",
        "seawall_outbox_letters{queue=\"q\",state=\"review\"} 0\n",
        "seawall_outbox_oldest_seconds{queue=\"q\"} 36",
        "seawall_outbox_deliveries_total{queue=\"q\",outcome=\"dead\"} 1\n",
    ])
    .await;

    let shipped = [
        include_str!("../../../ops/alerts.yml"),
        include_str!("../../../ops/dashboard.json"),
        include_str!("../../../docs/telemetry.md"),
    ];
    for text in shipped {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let names: Vec<_> = words
            .filter(|word| {
                word.starts_with("seawall_ledger_") || word.starts_with("seawall_outbox_")
            })
            .collect();
        assert!(names.len() > 4);
        for name in names {
            assert!(metrics.contains(&format!("\n{name}")), "{name} is not in\n{metrics}");
        }
    }

    fresh.store.close().await;
    showing(&["seawall_ledger_store_up 0\n", "seawall_outbox_store_up{queue=\"q\"} 0\n"]).await;
}
