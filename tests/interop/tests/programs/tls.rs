//! HTTPS and HTTP/2, with a certificate made here.

use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use seawall_reqwest::Client;
use seawall_tests::loopback::listen;
use seawall_tests::prelude::*;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;

#[tokio::test]
async fn a_trusted_server_is_retried_over_http2_and_a_bad_certificate_is_not() {
    let certified = |name: &str| rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
    let (own, other) = (certified("127.0.0.1"), certified("other.test"));
    let key = own.signing_key.serialize_der().try_into().unwrap();
    let mut config = ServerConfig::builder_with_provider(
        tokio_rustls::rustls::crypto::aws_lc_rs::default_provider().into(),
    )
    .with_safe_default_protocol_versions()
    .unwrap()
    .with_no_client_auth()
    .with_single_cert(vec![own.cert.der().clone()], key)
    .unwrap();
    config.alpn_protocols = vec![b"h2".to_vec()];
    let (acceptor, (listener, address), upstream) =
        (TlsAcceptor::from(Arc::new(config)), listen().await, upstream([reply(503), reply(200)]));
    tokio::spawn(async move {
        loop {
            let Ok(socket) = acceptor.accept(listener.accept().await.unwrap().0).await else {
                continue;
            };
            let service = TowerToHyperService::new(
                upstream.clone().map_request(|request: Request<_>| request.map(Body::new)),
            );
            tokio::spawn(async {
                Builder::new(TokioExecutor::new())
                    .serve_connection(TokioIo::new(socket), service)
                    .await
            });
        }
    });

    let wall = wall(|all| all.circuit.consecutive_failures = Some(2));
    let trusting = |root: &rcgen::Certificate| {
        let root = reqwest::Certificate::from_der(root.der()).unwrap();
        let client = Client::builder(wall.dependency("secure"))
            .reqwest(|reqwest| reqwest.no_proxy().tls_certs_only([root]));
        client.build().unwrap().get(format!("https://{address}/")).send()
    };
    for _ in 0..3 {
        let error = trusting(&other.cert).await.unwrap_err();
        assert_eq!(
            (error.attempts(), error.effect(), error.stop()),
            (1, Effect::NotApplied, Some(Stop::NotTransient))
        );
    }
    let response = trusting(&own.cert).await.unwrap();
    assert_eq!(
        (
            response.version(),
            response.status().as_u16(),
            Report::of(response.extensions()).attempts
        ),
        (http::Version::HTTP_2, 200, 2)
    );
}
