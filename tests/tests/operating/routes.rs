//! The routes that name operations.

use seawall::SettingsError;
use seawall_tests::prelude::*;

/// A policy in which each route is an operation of the dependency `a`, named after the route.
fn with_routes(routes: &[&str]) -> Result<Seawall, SettingsError> {
    Seawall::new(routes.iter().fold(Policy::new(), |policy, &route| {
        let owned = route.to_owned();
        policy.operation("a", route, move |operation| operation.route = Some(owned.clone()))
    }))
}

#[test]
fn a_route_that_could_never_match_is_refused_with_the_remedy() {
    let many: String = (0..26).map(|index| format!("/{{p{index}}}")).collect();
    let cases = [
        ("GET /users/:id", "`{id}`"),
        ("GET /users/<id>/posts", "`{id}`"),
        ("GET /users/[id]", "`{id}`"),
        ("GET /users/${id}", "`{id}`"),
        ("GET /users/{id:[0-9]+}", "`{id}`"),
        ("GET /v1/{name=projects/*}", "`{name}`"),
        ("GET /files/*rest", "`{*rest}`"),
        ("GET /files/**", "`{*rest}`"),
        ("GET /files/*.png", "`{*rest}`"),
        ("GET /files/{path...}", "`{*path}`"),
        ("GET /files/{*rest}/meta", "end of"),
        ("GET /files/{name}.{extension}", "one parameter"),
        ("GET /caf\u{e9}", "percent-encode"),
        ("GET /search?q=1", "query"),
        ("GET https://a.test/x", "a method and a path"),
        ("GTE /x", "`GET`"),
        ("ANY /x", "an operation for each"),
        ("GET|POST /x", "an operation for each"),
        (&format!("GET {many}"), "at most 25"),
    ];
    for (route, remedy) in cases {
        let error = with_routes(&[route]).expect_err(route);
        assert!(error.field().ends_with(".route") && error.problem().contains(remedy), "{error}");
    }
    with_routes(&[&format!("GET {}", many.split("/{p25}").next().unwrap())]).unwrap();
    let error = with_routes(&["GET /users/{id}", "GET /users/{name}"]).unwrap_err();
    assert!(error.problem().contains("/users/{id}"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_parameter_may_be_part_of_a_segment() {
    let cases = [
        ("POST /models/{model}:generate", "/models/gemini-2.5:generate"),
        ("POST /models/{model}:count", "/models/gemini-2.5:count"),
        ("POST /models/{model}", "/models/gemini-2.5"),
        ("POST /models:batch", "/models:batch"),
        ("GET /{sid}.json", "/SM1.json"),
        ("GET /{sid}.json", "/a.b.json"),
        ("GET /api/v{version}/users/{user-id}", "/api/v2/users/7"),
        ("GET /{*rest}", "/docs/a.json"),
        ("GET /{name}", "/docs"),
        ("PROPFIND /dav/{*rest}", "/dav/a/b"),
        ("GET /odata/$metadata", "/odata/$metadata"),
        ("GET /caf%C3%A9", "/caf%C3%A9"),
    ];
    let wall = with_routes(&cases.map(|(route, _)| route)).unwrap();
    let client = client(&wall, &upstream([reset()]));
    let operation_of = async |method, path| {
        let request = request(method, &format!("http://a.test{path}"));
        client.send(request).await.unwrap_err().operation().map(str::to_owned)
    };
    for (route, path) in cases {
        let method = route.split(' ').next().unwrap();
        assert_eq!(operation_of(method, path).await.as_deref(), Some(route));
    }
    assert_eq!(operation_of("POST", "/SM1.json").await, None);
}
