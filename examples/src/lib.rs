//! What the examples share.

pub mod inventory;
pub mod proxy;

use axum::Router;
use axum::serve::ListenerExt;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::{Builder, Client};
use hyper_util::rt::TokioExecutor;
use seawall::Body;
use tokio::net::TcpListener;

pub type Hyper = Client<HttpConnector, Body>;

/// Serves `app` on a free loopback port, over HTTP/1 and HTTP/2, and returns its base URL.
pub async fn serve(app: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free loopback port");
    let url = format!("http://{}", listener.local_addr().expect("a bound listener"));
    let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
    tokio::spawn(async move { axum::serve(listener, app).await });
    url
}

pub fn hyper_client() -> Hyper {
    hyper_client_with(&Client::builder(TokioExecutor::new()), None)
}

fn hyper_client_with(builder: &Builder, connect_timeout: Option<std::time::Duration>) -> Hyper {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    connector.set_connect_timeout(connect_timeout);
    builder.build(connector)
}
