//! Generates the examples' gRPC service, with no `protoc`.

use tonic_build::manual::{Builder, Method, Service};

fn main() {
    let count =
        Method::builder().name("count").route_name("Count").codec_path("tonic_prost::ProstCodec");
    let count = count.input_type("crate::inventory::Item").output_type("crate::inventory::Stock");
    Builder::new().compile(&[Service::builder()
        .package("shop")
        .name("Inventory")
        .method(count.build())
        .build()]);
}
