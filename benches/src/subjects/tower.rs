//! tower's retry with its budget, and its concurrency limit with `load_shed`.

use seawall_sim::{Endpoint, Needs, Subject};
use tower::{ServiceBuilder, ServiceExt};

use super::attempt::{attempts, endpoint, shedding_server};
use crate::peers::tower::retry;
use crate::work::Failed;

pub struct Tower {
    pub limit: Option<usize>,
}

impl Subject for Tower {
    fn client(&self, inner: Endpoint, needs: Needs) -> Endpoint {
        let inner = attempts(inner, needs);
        let Some(limit) = self.limit else { return endpoint(retry(inner)) };
        let limited = ServiceBuilder::new().load_shed().concurrency_limit(limit).service(inner);
        endpoint(retry(limited.map_err(|_| Failed)))
    }

    fn server(&self, inner: Endpoint, _: Needs) -> Endpoint {
        let Some(limit) = self.limit else { return inner };
        let limited = ServiceBuilder::new().load_shed().concurrency_limit(limit).service(inner);
        shedding_server(limited.map_err(|_| Failed))
    }
}
