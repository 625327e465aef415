//! What answers the calls behind every server but grpcio, and records the writes that it runs.

use std::collections::HashSet;

use axum::extract::{Path, Request, State};
use axum::{Router, middleware, routing};
use seawall_tests::echo::Text;
use seawall_tests::prelude::*;
use tonic_prost::ProstCodec;

/// What the application has seen.
#[derive(Default)]
pub struct Record {
    /// The id of each write, once for each time that it ran.
    pub writes: Vec<String>,
    /// A name for each connection or worker process that a server has retired or replaced.
    pub retirements: HashSet<String>,
}

pub type SharedRecord = Arc<Mutex<Record>>;

/// Answers each call with its id.
pub fn router(record: &SharedRecord) -> Router {
    let read = async |Path(id): Path<String>| id;
    // This handler runs as soon as the head has arrived, whatever becomes of the stream after that.
    let bodiless = async |State(record): State<SharedRecord>, Path(id): Path<String>| {
        record.lock().writes.push(id.clone());
        id
    };
    let write = async |State(record): State<SharedRecord>, id: String| {
        record.lock().writes.push(id.clone());
        id
    };
    Router::new()
        .route("/items/{id}", routing::get(read).post(bodiless))
        .route("/items", routing::post(write))
        .route("/test.Echo/{method}", routing::post(grpc))
        .layer(middleware::map_request_with_state(record.clone(), note_retirement))
        .with_state(record.clone())
}

/// `Unary` is the write, and `Other` is the read.
async fn grpc(
    State(record): State<SharedRecord>,
    Path(method): Path<String>,
    request: Request,
) -> Response<tonic::body::Body> {
    let handler = service_fn(|request: tonic::Request<Text>| {
        if method == "Unary" {
            record.lock().writes.push(request.get_ref().text.clone());
        }
        std::future::ready(Ok(tonic::Response::new(request.into_inner())))
    });
    tonic::server::Grpc::new(ProstCodec::default()).unary(handler, request).await
}

/// A proxy names its worker or its connection in a header, so that the tests can tell that it has
/// really been replacing them.
async fn note_retirement(State(record): State<SharedRecord>, request: Request) -> Request {
    if let Some(name) = request.headers().get("x-retires") {
        record.lock().retirements.insert(name.to_str().unwrap().to_owned());
    }
    request
}
