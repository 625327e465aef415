//! Runs a client, an axum service and a flaky dependency on loopback, without Seawall and with it.

mod services;

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use comfy_table::{Table, presets};
use futures_util::future::try_join_all;
use seawall::BoxError;
use seawall_reqwest::reqwest;
use tokio::time::sleep;

type Told = Result<String, BoxError>;

/// A plain client of a fresh pair of services.
struct Caller {
    client: reqwest::Client,
    url: String,
    dependency: Arc<services::Dependency>,
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let mut table = Table::new();
    table.load_style(presets::ASCII_FULL).set_header([
        "What happens",
        "Without Seawall",
        "With Seawall",
    ]);
    let mut row = |name: &str, [without, with]: [String; 2]| {
        table.add_row([name, &without, &with]);
    };
    row("The dependency answers 429\nwith Retry-After: 1", both(throttled).await?);
    row("The client allows 500 ms, and\nthe service uses 150 ms of it", both(budget).await?);
    row("Search fails 100 calls in a\nrow, then comes back", both(outage).await?);
    row("20 slow reports at once,\nwith room for 4", both(crowd).await?);
    row("The tips service fails", both(fallback).await?);
    row("A PUT, then a POST, each gets\n503 and may have been applied", both(writes).await?);
    println!("client -> axum service -> flaky dependency, all on loopback\n\n{table}");
    Ok(())
}

async fn both(step: impl AsyncFn(Caller) -> Told) -> Result<[String; 2], BoxError> {
    let run = async |is_protected| {
        let (url, dependency) = services::start(is_protected).await?;
        step(Caller { client: reqwest::Client::builder().no_proxy().build()?, url, dependency })
            .await
    };
    Ok([run(false).await?, run(true).await?])
}

impl Caller {
    fn request(&self, method: reqwest::Method, path: &str) -> reqwest::RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url))
    }

    async fn status(&self, path: &str) -> Result<u16, BoxError> {
        Ok(self.request(reqwest::Method::GET, path).send().await?.status().as_u16())
    }

    fn requests(&self) -> u32 {
        self.dependency.requests.swap(0, SeqCst)
    }
}

async fn throttled(caller: Caller) -> Told {
    let began = Instant::now();
    let status = caller.status("/quota").await?;
    Ok(format!(
        "{status} after {:.1} s\nrequests sent: {}",
        began.elapsed().as_secs_f64(),
        caller.requests()
    ))
}

async fn budget(caller: Caller) -> Told {
    let response = caller
        .request(reqwest::Method::GET, "/budget")
        .header("grpc-timeout", "500m")
        .send()
        .await?;
    Ok(format!("the dependency thinks\nthat it has {} ms", response.text().await?))
}

async fn outage(caller: Caller) -> Told {
    caller.dependency.search_is_down.store(true, SeqCst);
    for _ in 0..100 {
        caller.status("/search").await?;
    }
    let (reached, other) = (caller.requests(), caller.status("/item").await?);
    caller.dependency.search_is_down.store(false, SeqCst);
    let began = Instant::now();
    while caller.status("/search").await? != 200 {
        sleep(Duration::from_millis(5)).await;
    }
    Ok(format!(
        "{reached} requests reach it\nanother operation: {other}\nback after {} ms",
        began.elapsed().as_millis()
    ))
}

async fn crowd(caller: Caller) -> Told {
    let statuses = try_join_all((0..20).map(|_| caller.status("/report"))).await?;
    let refused = statuses.iter().filter(|&&status| status == 503).count();
    Ok(format!("{} run at once\n{refused} are refused", caller.dependency.peak.load(SeqCst)))
}

async fn fallback(caller: Caller) -> Told {
    let response = caller.request(reqwest::Method::GET, "/tips").send().await?;
    let mark = response
        .headers()
        .get("seawall-degraded")
        .map(|mark| mark.to_str().map(|mark| format!(", marked\n{mark}")));
    Ok(format!("{}{}", response.status().as_u16(), mark.transpose()?.unwrap_or_default()))
}

async fn writes(caller: Caller) -> Told {
    let mut lines = Vec::new();
    for method in [reqwest::Method::PUT, reqwest::Method::POST] {
        let status = caller
            .request(method.clone(), "/order")
            .body("one chair")
            .send()
            .await?
            .status()
            .as_u16();
        lines.push(format!("{method}: {status}, requests sent: {}", caller.requests()));
    }
    Ok(lines.join("\n"))
}
