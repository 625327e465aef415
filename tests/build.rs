//! Generates the echo service, with no `protoc`, and a doctest module for each page of the manual.

use std::path::Path;
use std::{env, fs, io};

use tonic_build::manual::{Builder, Method, Service};

fn main() -> io::Result<()> {
    generate_echo();
    list_pages()
}

fn list_pages() -> io::Result<()> {
    println!("cargo::rerun-if-changed=../docs");
    let mut modules = String::new();
    for entry in fs::read_dir("../docs")? {
        let page = std::path::absolute(entry?.path())?;
        if page.extension().is_some_and(|extension| extension == "md") {
            let name = page.file_stem().unwrap_or_default().to_string_lossy().replace('-', "_");
            modules += &format!("#[doc = include_str!({page:?})] mod {name} {{}}\n");
        }
    }
    fs::write(Path::new(&env::var_os("OUT_DIR").unwrap_or_default()).join("pages.rs"), modules)
}

fn generate_echo() {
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
