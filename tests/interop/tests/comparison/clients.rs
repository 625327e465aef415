//! The clients, each with Seawall under its defaults and with no policy at all.

use std::error::Error as StdError;
use std::iter;

use futures_util::future::BoxFuture;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use seawall::file::PolicyFiles;
use seawall::http::stated_effect;
use seawall_interop::Gateway;
use seawall_tests::echo::{EchoClient, text as message};
use seawall_tests::prelude::*;
use tonic::transport::Channel;

use crate::servers::{Protocol, Server};

/// gRPC does not say which methods are reads, so this is the one thing that the policy sets.
const POLICY: &str = "dependencies.upstream.operations.'test.Echo/Other'.read_only = true";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Library {
    Reqwest,
    Hyper,
    Tonic,
    /// A bare hyper client that calls through the gateway. With no policy it calls the server.
    HttpGateway,
    /// The same, for a bare tonic client.
    GrpcGateway,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Read,
    Write,
    BodilessWrite,
}

/// A call that did not get its answer.
#[derive(Clone, Debug)]
pub struct Failure {
    /// What Seawall said became of it, if it said.
    pub effect: Option<Effect>,
    pub cause: String,
}

type Call = dyn Fn(Kind, String) -> BoxFuture<'static, Result<String, Failure>> + Send + Sync;

pub struct Client {
    pub library: Library,
    call: Box<Call>,
    protection: Protection,
}

enum Protection {
    None,
    InProcess(Events),
    Gateway { gateway: Box<Gateway>, _policy: tempfile::NamedTempFile },
}

impl Library {
    pub fn kinds(self) -> &'static [Kind] {
        match self {
            Self::Tonic | Self::GrpcGateway => &[Kind::Read, Kind::Write],
            _ => &[Kind::Read, Kind::Write, Kind::BodilessWrite],
        }
    }
}

impl Client {
    pub fn bare(library: Library, server: &Server) -> Self {
        Self {
            library,
            call: bare(library, &server.url, server.protocol),
            protection: Protection::None,
        }
    }

    pub async fn protected(library: Library, server: &Server) -> Self {
        let policy = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&policy, POLICY).unwrap();
        let wall = Seawall::from_files(PolicyFiles::new([policy.path()]).environment([])).unwrap();
        let (dependency, url, protocol) =
            (wall.dependency("upstream"), &server.url, server.protocol);
        let call = match library {
            Library::Reqwest => {
                let builder = seawall_reqwest::Client::builder(dependency);
                let client = builder.reqwest(move |builder| speaking(protocol, builder));
                let client = client.build().unwrap();
                over_reqwest(url, move |request| {
                    let client = client.clone();
                    async move { client.execute(request).await }
                })
            }
            Library::Hyper => over_http(url, dependency.http().layer(hyper(protocol))),
            Library::Tonic => over_grpc(seawall_tonic::client(dependency, channel(url))),
            Library::HttpGateway | Library::GrpcGateway => {
                let arguments = ["--policy", policy.path().to_str().unwrap()];
                let gateway = Box::new(Gateway::start(url, &arguments).await);
                let call = bare(library, &gateway.url, protocol);
                return Self {
                    library,
                    call,
                    protection: Protection::Gateway { gateway, _policy: policy },
                };
            }
        };
        Self { library, call, protection: Protection::InProcess(Events::of(&wall)) }
    }

    pub fn is_protected(&self) -> bool {
        !matches!(self.protection, Protection::None)
    }

    /// Makes one call, which succeeds if its id comes back.
    pub fn call(
        &self,
        kind: Kind,
        id: String,
    ) -> impl Future<Output = Result<(), Failure>> + use<> {
        let answer = tokio::time::timeout(ms(60_000), (self.call)(kind, id.clone()));
        answer.map(move |answer| match answer {
            Ok(Ok(answer)) if answer == id => Ok(()),
            Ok(Err(failure)) => Err(failure),
            other => Err(Failure { effect: None, cause: format!("{other:?}") }),
        })
    }

    pub async fn has_opened_a_circuit(&self) -> bool {
        match &self.protection {
            Protection::None => false,
            Protection::InProcess(events) => !events.named("Circuit").is_empty(),
            Protection::Gateway { gateway, .. } => {
                gateway.admin("/metrics").await.contains("\nseawall_circuit_changes_total")
            }
        }
    }
}

impl Failure {
    fn of(error: impl Into<BoxError>) -> Self {
        let error = error.into();
        let mut causes = iter::successors(Some(&*error as &dyn StdError), |&error| error.source());
        let cause = causes.clone().map(ToString::to_string).collect::<Vec<_>>().join(": ");
        let effect = causes.find_map(|cause| match cause.downcast_ref::<tonic::Status>() {
            Some(status) => stated_effect(status.metadata().as_ref()),
            None => cause.downcast_ref::<Error>().map(Error::effect),
        });
        Self { effect, cause }
    }
}

fn bare(library: Library, url: &str, protocol: Protocol) -> Box<Call> {
    match library {
        Library::Reqwest => {
            let client = speaking(protocol, reqwest::Client::builder()).build().unwrap();
            over_reqwest(url, move |request| client.execute(request))
        }
        Library::Hyper | Library::HttpGateway => over_http(url, hyper(protocol)),
        Library::Tonic | Library::GrpcGateway => over_grpc(channel(url)),
    }
}

fn speaking(protocol: Protocol, builder: reqwest::ClientBuilder) -> reqwest::ClientBuilder {
    // Loading the system's certificates would take most of the test's time.
    let builder = builder.no_proxy().tls_certs_only([]);
    if protocol == Protocol::Http1 { builder } else { builder.http2_prior_knowledge() }
}

fn hyper(protocol: Protocol) -> hyper_util::client::legacy::Client<HttpConnector, Body> {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let mut builder = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
    builder.http2_only(protocol != Protocol::Http1).build(connector)
}

fn channel(url: &str) -> Channel {
    Channel::from_shared(url.to_owned()).unwrap().connect_lazy()
}

fn http_request(url: &str, kind: Kind, id: String) -> Request<Option<String>> {
    let request = match kind {
        Kind::Read => Request::get(format!("{url}/items/{id}")).body(None),
        Kind::Write => Request::post(format!("{url}/items")).body(Some(id)),
        Kind::BodilessWrite => Request::post(format!("{url}/items/{id}")).body(None),
    };
    request.unwrap()
}

async fn http_answer<B>(response: Response<B>) -> Result<String, Failure>
where
    B: hyper::body::Body<Error: Into<BoxError>>,
{
    let (head, body) = response.into_parts();
    if head.status != 200 {
        return Err(Failure {
            effect: stated_effect(&head.headers),
            cause: head.status.to_string(),
        });
    }
    let body = body.collect().await.map_err(Failure::of)?.to_bytes();
    Ok(String::from_utf8_lossy(&body).into_owned())
}

fn over_reqwest<F, E>(
    url: &str,
    execute: impl Fn(reqwest::Request) -> F + Send + Sync + 'static,
) -> Box<Call>
where
    F: Future<Output = Result<reqwest::Response, E>> + Send + 'static,
    E: Into<BoxError>,
{
    let url = url.to_owned();
    Box::new(move |kind, id| {
        let (head, body) = http_request(&url, kind, id).into_parts();
        let mut request = reqwest::Request::new(head.method, head.uri.to_string().parse().unwrap());
        *request.body_mut() = body.map(Into::into);
        let response = execute(request).map(|result| result.map_err(Failure::of));
        async { http_answer(Response::from(response.await?)).await }.boxed()
    })
}

fn over_http<S, B>(url: &str, service: S) -> Box<Call>
where
    S: Service<Request<Body>, Response = Response<B>, Error: Into<BoxError>, Future: Send>,
    S: Clone + Send + Sync + 'static,
    B: hyper::body::Body<Error: Into<BoxError>, Data: Send> + Send + 'static,
{
    let url = url.to_owned();
    Box::new(move |kind, id| {
        let request = http_request(&url, kind, id).map(|body| body.unwrap_or_default().into());
        let response = service.send(request).map(|result| result.map_err(Failure::of));
        async { http_answer(response.await?).await }.boxed()
    })
}

fn over_grpc<S, B>(service: S) -> Box<Call>
where
    S: Service<Request<tonic::body::Body>, Response = Response<B>, Future: Send>,
    S: Clone + Send + Sync + 'static,
    S::Error: StdError + Send + Sync,
    B: hyper::body::Body<Data = hyper::body::Bytes, Error: Into<BoxError> + Send> + Send + 'static,
{
    Box::new(move |kind, id| {
        let mut client = EchoClient::new(service.clone());
        Box::pin(async move {
            let reply = match kind {
                Kind::Read => client.other(message(id)).await,
                _ => client.unary(message(id)).await,
            };
            Ok(reply.map_err(Failure::of)?.into_inner().text)
        })
    })
}
