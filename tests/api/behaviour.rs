//! Filters, files, forwards, failures and hooks, built in and native alike.

use std::fs;
use std::sync::Arc;

use quaycat::http::{self, Version};
use quaycat::testing::Client;
use quaycat::{App, Bytes, Method, Peer, ResponseExt, User, escape_html, reply};
use tempfile::TempDir;

use crate::support::{both, both_with, logged, native, refusal};
use crate::{libraries, probe};

fn site() -> TempDir {
    let root = TempDir::new().unwrap();
    for file in ["index.html", "gone.html", "guarded/file.txt", "WEB-INF/part.html"] {
        let path = root.path().join("public").join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("file {file}")).unwrap();
    }
    root
}

#[test]
fn the_whole_head_reaches_the_app() {
    let peer = Peer {
        address: "[::1]:4000".parse().ok(),
        secure: true,
        certificate: Some([1, 2].into()),
        user: Some(Arc::new(User { name: "ops".into(), roles: vec!["a".into(), "b".into()] })),
    };
    for client in both_with(|| Client::builder().context_path("/p").peer(peer.clone())) {
        let request =
            http::Request::patch("https://h.example/p/head/%61?q").version(Version::HTTP_2);
        let request =
            request.header("x-tag", "é".as_bytes()).header("x-tag", "2").body(Bytes::new());
        assert_eq!(
            client.send(request.unwrap()).text(),
            format!("PATCH https://h.example/p/head/%61?q HTTP/2.0 /head/a Some(\"é\") 2 {peer:?}")
        );
        assert_eq!(client.get("/p/data").text(), "true");
    }
}

#[test]
fn filters_run_in_order_and_guard_files() {
    let root = site();
    for client in both_with(|| Client::builder().root(root.path())) {
        let with_key = |target| {
            client.send(http::Request::get(target).header("x-key", "").body(Bytes::new()).unwrap())
        };
        assert_eq!(with_key("/guarded/trail.do").text(), "prefix extension ");
        let file = with_key("/guarded/file.txt");
        assert_eq!(file.text(), "file guarded/file.txt");
        assert_eq!(file.header("x-filtered"), Some("yes"));
        for target in ["/guarded", "/guarded/file.txt", "//%67uarded;x/./file.txt"] {
            assert_eq!(client.get(target).status(), 403, "{target}");
        }
        assert_eq!(client.get("/guardedx").status(), 404);
        assert_eq!(client.get("/WEB-INF/part.html").status(), 404);
    }
}

#[test]
fn a_file_comes_before_the_default_mapping_and_beside_other_methods() {
    let root = site();
    let app = App::new().post("/", |_| Ok(reply::text("posted")));
    let app = app.servlet("/", |_| Ok(reply::text("default")));
    let client = Client::builder().root(root.path()).start(app).unwrap();
    assert_eq!(client.get("/").text(), "file index.html");
    assert_eq!(client.get("/gone.html").text(), "file gone.html");
    assert_eq!(client.get("/other").text(), "default");
    assert_eq!(client.request(Method::PUT, "/").header("allow"), Some("GET, HEAD, OPTIONS, POST"));
}

#[test]
fn forward_and_include() {
    let root = site();
    for client in both_with(|| Client::builder().root(root.path())) {
        let forwarded = client.get("/forward?v=old&to=/where/7?v=new");
        assert_eq!(forwarded.text(), r#"/where/7 /forward None 7 ["new", "old"]"#);
        assert!(forwarded.header("set-cookie").is_some());
        let included = client.request(Method::POST, "/include?to=/where/8");
        assert_eq!(included.text(), r#"[/include /include Some("/where/8") 8 []]"#);
        assert_eq!(included.header("set-cookie"), None);

        assert_eq!(client.get("/forward?to=/WEB-INF/part.html").text(), "file WEB-INF/part.html");
        assert_eq!(client.get("/include?to=/WEB-INF/part.html").text(), "[file WEB-INF/part.html]");
        assert_eq!(client.get("/include?to=/stream").text(), "[streamed]");
        for target in ["/include?to=/missing", "/forward?to=/../x", "/loop"] {
            assert_eq!(client.get(target).status(), 500, "{target}");
        }
    }
}

#[test]
fn error_pages_keep_the_status() {
    let root = site();
    for client in both_with(|| Client::builder().root(root.path())) {
        for (target, status, text) in [
            ("/fail/410", 410, "file gone.html"),
            ("/fail/409", 409, "409 Conflict\n"),
            ("/fail/error/", 500, "sorry"),
            ("/fail/panic/", 500, "sorry"),
        ] {
            let response = client.get(target);
            assert_eq!((response.status().as_u16(), &*response.text()), (status, text));
        }
        assert_eq!(client.get("/fail/many").status(), 400);
    }
}

#[test]
fn each_fault_is_one_line_of_the_log() {
    logged("one-line");
    for client in both() {
        for (kind, cause) in
            [("error", r"disk\nERROR forged"), ("panic", "out of cheese"), ("stream", "mid-stream")]
        {
            client.get(&format!("/fail/{kind}/one-line"));
            let [line] = &logged("one-line")[..] else { panic!("not one line for {kind}") };
            // The frames, or a count of those left out, follow a panic's cause.
            let summary = line.split(" stack=").next().unwrap().split(" (frames").next().unwrap();
            assert!(line.starts_with("ERROR ") && summary.ends_with(cause), "{line}");
            assert!(line.contains(&format!("GET /fail/{kind}/one-line failed")), "{line}");
            assert_eq!(line.contains("probe.rs:"), kind != "error", "{line}");
        }
    }
}

#[test]
fn a_native_app_logs_under_its_own_name() {
    logged("marked");
    let start = |path| native(Client::builder().context_path(path), libraries::probe()).unwrap();
    let (first, second) = (start("/first"), start("/second"));
    first.get("/first/log?text=marked%0A1");
    second.get("/second/log?text=marked");
    assert_eq!(logged("marked"), [r"WARN first: marked\n1", "WARN second: marked"]);
}

#[test]
fn hooks_start_in_order_and_stop_in_reverse() {
    let folder = TempDir::new().unwrap();
    let journal = folder.path().join("journal");
    let builder = || Client::builder().param("journal", journal.to_str().unwrap());
    for is_native in [false, true] {
        let start = |builder| match is_native {
            true => native(builder, libraries::probe()),
            false => builder.start(probe::app()),
        };
        fs::write(&journal, "").unwrap();
        drop(start(builder()).unwrap());
        assert!(refusal(start(builder().param("panic", ""))).contains("told to"));
        let expected = "start 1\nstart 2\nstop 2\nstop 1\nstart 1\nstop 1\n";
        assert_eq!(fs::read_to_string(&journal).unwrap(), expected);
    }
}

#[test]
fn what_users_wrote_stays_text() {
    assert_eq!(escape_html("<a b='&\">"), "&lt;a b=&#39;&amp;&quot;&gt;");
    let with = |value| reply::text("").with_header("x-name", value);
    assert_eq!(with("é").unwrap().headers()["x-name"].as_bytes(), "é".as_bytes());
    assert!(with("a\r\nb: c").is_err());
    for client in both() {
        for (to, location) in [
            ("//h.example", "/h.example"),
            ("/%5Ch.example", "/%5Ch.example"),
            ("/a%0D%0Ab:+%C3%A9", "/a%0D%0Ab:%20%C3%A9"),
        ] {
            assert_eq!(
                client.get(&format!("/redirect?to={to}")).header("location"),
                Some(location)
            );
        }
        assert_eq!(client.get("/cookies").text(), "");
        assert_eq!(client.get("/cookies").text(), "a; b=é");
        let cookies = http::Request::get("/cookies").header("cookie", "other=1");
        let cookies = cookies.header("cookie", &b"old=caf\xe9; bare; taste=\"x\""[..]);
        assert_eq!(client.visitor().send(cookies.body(Bytes::new()).unwrap()).text(), "x");
    }
}
