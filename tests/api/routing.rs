//! Servlet mappings and routes.

use quaycat::testing::Client;
use quaycat::{App, Method, Request, Response, Result, reply};

use crate::support::refusal;

fn named(name: &'static str) -> impl Fn(&mut Request) -> Result<Response> {
    move |request| {
        let params = ["a", "b"].iter().filter_map(|name| request.param(name).ok());
        Ok(reply::text(params.fold(name.to_owned(), |text, value| format!("{text} <{value}>"))))
    }
}

#[test]
fn servlet_mapping() {
    let patterns = ["", "/cart", "/api/*", "/api/v2/*", "/api/v2/ping", "*.do", "/"];
    let app = patterns.into_iter().fold(App::new(), |app, pattern| {
        app.servlet(pattern, move |request| {
            reply::json(&(pattern, request.servlet_path(), request.path_info()))
        })
    });
    let client = Client::builder().context_path("/shop").start(app).unwrap();
    for (target, pattern, servlet_path, path_info) in [
        ("/shop/", "", "", Some("/")),
        ("/shop/cart", "/cart", "/cart", None),
        ("/shop/cart;jsessionid=A1", "/cart", "/cart", None),
        ("/shop/cart/", "/", "/cart/", None),
        ("/shop/Cart", "/", "/Cart", None),
        ("/shop/cart/add.do", "*.do", "/cart/add.do", None),
        ("/shop/api", "/api/*", "/api", None),
        ("/shop/api/", "/api/*", "/api", Some("/")),
        ("/shop/apix", "/", "/apix", None),
        ("/shop/api/list.do", "/api/*", "/api", Some("/list.do")),
        ("/shop/api/v2/a%20b", "/api/v2/*", "/api/v2", Some("/a b")),
        ("/shop/api/v2/ping", "/api/v2/ping", "/api/v2/ping", None),
        ("/shop/api/v2/ping/1", "/api/v2/*", "/api/v2", Some("/ping/1")),
        ("/shop/a.b.do", "*.do", "/a.b.do", None),
        ("/shop/a.do/b", "/", "/a.do/b", None),
    ] {
        let expected = serde_json::to_string(&(pattern, servlet_path, path_info)).unwrap();
        assert_eq!(client.get(target).text(), expected, "{target}");
    }
    assert_eq!(client.get("/shop").header("location"), Some("/shop/"));
    for target in ["/shop/WEB-INF/a.do", "/shop/meta-inf", "/shop/../other", "/shopping"] {
        assert_eq!(client.get(target).status(), 404, "{target}");
    }
}

#[test]
fn the_catch_all_prefix_hides_extensions_and_the_default() {
    let app = App::new().servlet("*.do", named("do")).servlet("/", named("default"));
    let client = Client::new(app.servlet("/*", named("all"))).unwrap();
    assert_eq!(["/", "/a.do", "/a/b"].map(|target| client.get(target).text()), ["all"; 3]);
}

#[test]
fn the_most_specific_route_wins_in_any_order() {
    let mut routes = ["/u/new", "/u/{a}", "/{a}/new", "/u/{a}/p/{b}", "/u/{*a}", "/{a}/x/y/z"];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20 {
        random.shuffle(&mut routes);
        let app = routes.iter().fold(App::new(), |app, route| app.get(route, named(route)));
        let client = Client::new(app).unwrap();
        for (target, expected) in [
            ("/u/new", "/u/new"),
            ("/u/caf%C3%A9", "/u/{a} <café>"),
            ("/v/new", "/{a}/new <v>"),
            ("/u/1/p/2", "/u/{a}/p/{b} <1> <2>"),
            ("/u/1/p/", "/u/{*a} <1/p/>"),
            ("/u/", "/u/{*a} <>"),
            ("/v/x/y/z", "/{a}/x/y/z <v>"),
            ("/u", "404 Not Found\n"),
        ] {
            assert_eq!(client.get(target).text(), expected, "{target}");
        }
    }
}

#[test]
fn methods() {
    let app = App::new().get("/u/new", named("form")).delete("/u/{a}", named("delete"));
    let client = Client::new(app.servlet("/", named("default"))).unwrap();
    assert_eq!(client.request(Method::HEAD, "/u/new").status(), 200);
    assert_eq!(client.request(Method::DELETE, "/u/new").text(), "delete <new>");
    for (method, status) in [(Method::OPTIONS, 204), (Method::PUT, 405)] {
        let response = client.request(method, "/u/new");
        assert_eq!(response.status(), status);
        assert_eq!(response.header("allow"), Some("DELETE, GET, HEAD, OPTIONS"));
    }
    assert_eq!(client.get("/u/7").header("allow"), Some("DELETE, OPTIONS"));
}

#[test]
fn a_conflict_names_both_declarations() {
    let line = line!();
    let app = App::new().get("/u/{a}", named(""));
    let message = refusal(Client::new(app.get("/u/{b}", named(""))));
    for (route, line) in [("`GET /u/{a}`", line + 1), ("`GET /u/{b}`", line + 2)] {
        assert!(message.contains(&format!("{route} at {}:{line}:", file!())), "{message}");
    }
    for pattern in ["", "/", "/a", "/a/*", "*.do"] {
        let app = App::new().servlet(pattern, named("")).servlet(pattern, named(""));
        assert!(refusal(Client::new(app)).contains("conflicts with"), "{pattern}");
    }
    let app = App::new().post("/a", named("")).servlet("/a", named(""));
    assert!(refusal(Client::new(app)).contains("conflicts with"));
}

#[test]
fn patterns_that_cannot_work_fail_the_start() {
    for route in ["a", "/a//b", "/{a}.txt", "/{a}/{a}", "/{*a}/b", "/{}", "/:id", "/a/*"] {
        assert!(refusal(Client::new(App::new().get(route, named("")))).contains(route));
    }
    for pattern in ["cart", "/a/*.do", "*.tar.gz", "/u/{id}"] {
        assert!(refusal(Client::new(App::new().servlet(pattern, named("")))).contains(pattern));
        let app = App::new().filter(pattern, |request, next| next.run(request));
        assert!(refusal(Client::new(app)).contains(pattern));
    }
}
