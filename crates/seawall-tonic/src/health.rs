//! The standard gRPC health service, `grpc.health.v1`.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use seawall::ops::Probes;
use tonic::{Request, Response, Status};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_server::{Health, HealthServer};
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};

/// How often the status is checked for a `Watch` call.
const WATCH_INTERVAL: Duration = Duration::from_millis(500);

/// The standard health service, answering from `probes`.
///
/// The empty name and each of `services` follow readiness, and `liveness` is always serving.
///
/// ```
/// let wall = seawall::Seawall::default();
/// let health = seawall_tonic::health(wall.probes(), ["shop.Inventory"]);
/// // Server::builder().layer(wall.server()).add_service(health)
/// ```
pub fn health(
    probes: Probes,
    services: impl IntoIterator<Item = impl Into<String>>,
) -> HealthServer<ProbedHealth> {
    HealthServer::new(ProbedHealth {
        probes,
        services: services.into_iter().map(Into::into).collect(),
    })
}

/// What [`health`] serves.
#[derive(Clone, Debug)]
pub struct ProbedHealth {
    probes: Probes,
    services: Arc<[String]>,
}

impl ProbedHealth {
    async fn status(&self, service: &str) -> ServingStatus {
        if service == "liveness" {
            ServingStatus::Serving
        } else if !service.is_empty() && !self.services.iter().any(|known| known == service) {
            ServingStatus::ServiceUnknown
        } else if self.probes.readiness().await.is_ready() {
            ServingStatus::Serving
        } else {
            ServingStatus::NotServing
        }
    }
}

#[tonic::async_trait]
impl Health for ProbedHealth {
    type WatchStream = BoxStream<'static, Result<HealthCheckResponse, Status>>;

    async fn check(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<HealthCheckResponse>, Status> {
        match self.status(&request.get_ref().service).await {
            ServingStatus::ServiceUnknown => Err(Status::not_found("no such service")),
            status => Ok(Response::new(HealthCheckResponse { status: status.into() })),
        }
    }

    async fn watch(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        let watcher = (self.clone(), request.into_inner().service, None);
        let changes = stream::unfold(watcher, |(health, service, told)| async move {
            loop {
                let status = health.status(&service).await;
                if told != Some(status) {
                    let change = HealthCheckResponse { status: status.into() };
                    return Some((Ok(change), (health, service, Some(status))));
                }
                // A watch that stayed open would hold up the shutdown for its whole grace period.
                if health.probes.is_shutting_down() {
                    return None;
                }
                tokio::time::sleep(WATCH_INTERVAL).await;
            }
        });
        Ok(Response::new(changes.boxed()))
    }
}
