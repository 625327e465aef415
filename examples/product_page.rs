//! A page that fans out, marks the parts that failed, and skips extras when time is short.

use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::routing::get;
use http::StatusCode;
use seawall::{BoxError, Error, Seawall, deadline};
use seawall_examples::serve;
use seawall_reqwest::{Client, error_for_status, response_error};

#[derive(Clone)]
struct Parts {
    client: Client,
    url: String,
}

impl Parts {
    async fn fetch(&self, part: &'static str) -> Result<String, Error> {
        let response =
            self.client.get(format!("{}/{part}", self.url)).operation(part).send().await?;
        error_for_status(response)?.text().await.map_err(response_error)
    }
}

async fn page(State(parts): State<Parts>) -> Result<String, Error> {
    let (product, price, reviews) =
        tokio::join!(parts.fetch("product"), parts.fetch("price"), parts.fetch("reviews"));
    let marked = |part: Result<String, Error>| part.unwrap_or_else(|_| "[unavailable]".to_owned());
    let has_time = deadline::remaining().is_none_or(|left| left > Duration::from_millis(500));
    let related =
        if has_time { marked(parts.fetch("related").await) } else { "[skipped]".to_owned() };
    // Without the product there is no page.
    Ok(format!(
        "{}; price: {}; reviews: {}; related: {related}",
        product?,
        marked(price),
        marked(reviews)
    ))
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let backend = Router::new()
        .route("/product", get("Oak chair"))
        .route("/price", get("120"))
        .route("/reviews", get(StatusCode::INTERNAL_SERVER_ERROR))
        .route("/related", get("Oak table"));
    let wall = Seawall::default();
    let parts =
        Parts { client: Client::new(wall.dependency("catalog"))?, url: serve(backend).await };
    let url =
        serve(Router::new().route("/", get(page)).layer(wall.server()).with_state(parts)).await;

    let browser = Client::new(Seawall::default().dependency("shop"))?;
    for millis in [5000, 450] {
        println!(
            "in {millis} ms: {}",
            browser.get(&url).timeout(Duration::from_millis(millis)).send().await?.text().await?
        );
    }
    Ok(())
}
