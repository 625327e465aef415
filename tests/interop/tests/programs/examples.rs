//! Each example does what it says.

use seawall_interop::example;

#[tokio::test]
async fn each_example_prints_what_it_promises() {
    let promises: [(&str, &[&str]); 9] = [
        ("chain", &["axum   received", "tonic  received", "hyper  received", "200 OK"]),
        (
            "chat",
            &[
                "from small",
                "from large, as small's answer was invalid",
                "from cached",
                "circuit is open",
            ],
        ),
        ("grpc", &["chair: 3 after 2 attempts", "piano: DeadlineExceeded"]),
        (
            "payment",
            &[
                "killed after the provider charged",
                "next try: 201 Created ch_1, replayed: false",
                "one more: 201 Created ch_1, replayed: true",
                "times charged: 1, rows: 1, webhooks: 1",
            ],
        ),
        ("polling", &["Done after 5 polls"]),
        ("product_page", &["reviews: [unavailable]; related: Oak table", "related: [skipped]"]),
        ("reconnect", &["\"first\"", "\"second\"", "attempts: 4"]),
        ("token_refresh", &["201 Created after 2 attempts", "201 Created after 1 attempts"]),
        ("webhook", &["202 Accepted", "Err(", "Ok(())"]),
    ];
    for (name, lines) in promises {
        let output = example(name).output().await.unwrap();
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(
            output.status.success() && lines.iter().all(|line| printed.contains(line)),
            "{name}:\n{printed}"
        );
    }
}
