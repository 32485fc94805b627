//! `public/`, behind the app.

use crate::support::matrix::Cell;

pub fn the_apps_404_gives_the_file_with_its_layers_headers(cell: Cell) {
    const OWN: &str = "the probe has no such route";
    let fixture = cell.start("app.probe.files.fallback = '/index.html'");
    fixture.server.site.write("webapps/probe/public/hello", "the file");
    for (path, accept, status, text) in [
        ("/probe/hello", "*/*", 200, "hello"),
        ("/probe/open.txt", "*/*", 200, "open.txt"),
        ("/probe/%6fpen.txt", "*/*", 200, "open.txt"),
        ("/probe/", "*/*", 200, "index.html"),
        ("/probe/orders/7", "text/html", 200, "index.html"),
        ("/probe/orders/7", "*/*", 404, OWN),
        ("/probe/orders/7", "application/json", 404, OWN),
        ("/probe/missing.js", "*/*", 404, OWN),
        ("/probe/lib/probe.so", "*/*", 404, OWN),
        ("/probe/stream?status=404", "*/*", 404, "xxxxx"),
    ] {
        let reply = fixture.get_with(path, &[&format!("Accept: {accept}")]);
        assert_eq!((reply.status, &*reply.text()), (status, text), "{path} as {accept}");
        assert_eq!(reply.header("x-layer"), Some("yes"), "{path}");
    }
    assert_eq!(fixture.post("/probe/open.txt", &[], b"text").text(), OWN);

    let head = fixture.begin("HEAD", "/probe/index.html", &[]).head();
    assert_eq!((head.status, head.header("content-length")), (200, Some("10")));
    assert!(head.header("content-type").unwrap().starts_with("text/html"), "{head:?}");
    let condition = format!("If-None-Match: {}", head.header("etag").unwrap());
    assert_eq!(fixture.get_with("/probe/index.html", &[&condition]).status, 304);
    let part = fixture.get_with("/probe/index.html", &["Range: bytes=0-4"]);
    assert_eq!((part.status, &*part.text()), (206, "index"));
}

/// The layer compares the path as it is given, as most do.
pub fn a_layer_guards_a_file_by_every_path_to_it(cell: Cell) {
    let fixture = cell.start("");
    for file in ["club/index.html", "club/index.html.gz"] {
        fixture.server.site.write(&format!("webapps/probe/public/{file}"), file);
    }
    for (path, content) in [
        ("/probe/members/list.txt", "members/list.txt"),
        ("/probe/%6dembers/list.txt", "members/list.txt"),
        ("/probe/%6dembers/", "members/index.html"),
        ("/probe/%6dembers-link/list.txt", "members/list.txt"),
        ("/probe/club/index.html", "club/index.html"),
        ("/probe/club/%69ndex.html", "club/index.html"),
        ("/probe/club/index.html.gz", "club/index.html.gz"),
        ("/probe/club/", "club/index.html"),
    ] {
        assert_eq!(fixture.get(path).status, 403, "{path}");
        assert_eq!(fixture.begin("HEAD", path, &[]).head().status, 403, "{path}");
        let reply = fixture.get_with(path, &["X-Member: yes"]);
        assert_eq!(reply.text(), content, "{path}");
        assert_eq!(reply.headers.iter().filter(|(name, _)| name == "x-layer").count(), 1);
    }
}
