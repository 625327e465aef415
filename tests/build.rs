//! Generates the client and server of the echo service, with no `protoc`.

use tonic_build::manual::{Builder, Method, Service};

fn main() {
    let method = |name: &str, route: &str| {
        Method::builder()
            .name(name)
            .route_name(route)
            .input_type("crate::echo::Text")
            .output_type("crate::echo::Text")
            .codec_path("tonic_prost::ProstCodec")
    };
    let service = Service::builder()
        .package("test")
        .name("Echo")
        .method(method("unary", "Unary").build())
        .method(method("other", "Other").build())
        .method(method("upload", "Upload").client_streaming().build())
        .method(method("download", "Download").server_streaming().build())
        .method(method("chat", "Chat").client_streaming().server_streaming().build())
        .build();
    Builder::new().compile(&[service]);
}
