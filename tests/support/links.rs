//! A `public/` folder whose symbolic links lead into a guarded folder, and what must hold for it.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use super::{Reply, Server};

/// What each file in the guarded folder holds.
pub const GUARDED: &str = "guarded";

const LINKED: [&str; 9] = [
    "/latest/secret.txt",
    "/latest/secret.txt.gz",
    "/latest/",
    "/latest/index.html",
    "/file.txt",
    "/page/",
    "/chain/secret.txt",
    "/through.txt",
    "/open.txt.gz",
];

/// Fills `public`, whose folder `guarded` is to be behind a filter.
pub fn add_links(public: &Path, guarded: &str) {
    let write = |name: &str, content| {
        fs::create_dir_all(public.join(name).parent().unwrap()).unwrap();
        fs::write(public.join(name), content).unwrap();
    };
    for name in ["open.txt", "page/other.txt", ".store/open.txt"] {
        write(name, "open");
    }
    write("store/kept.txt", GUARDED);
    for name in ["index.html", "secret.txt", "secret.txt.gz", "folder/other.txt"] {
        write(&format!("{guarded}/{name}"), GUARDED);
    }
    for (link, target) in [
        ("latest", "GUARDED"),
        ("file.txt", "./GUARDED/secret.txt"),
        ("page/index.html", "../GUARDED/index.html"),
        ("chain", "page/../latest/"),
        // Only the middle of this chain is guarded.
        ("through.txt", "GUARDED/out.txt"),
        ("GUARDED/out.txt", "../store/kept.txt"),
        ("open.txt.gz", "GUARDED/secret.txt.gz"),
        ("also-open.txt", "open.txt"),
        ("stored.txt", ".store/open.txt"),
    ] {
        let link = public.join(link.replace("GUARDED", guarded));
        symlink(target.replace("GUARDED", guarded), link).unwrap();
    }
}

/// For a Basic login on the guarded folder, which the header `login` satisfies.
pub fn check_conf_guard(server: &Server, app: &str, login: &str) {
    for reply in check(server, app, 401, login) {
        assert_eq!(reply.header("cache-control"), Some("private, no-cache"));
    }
}

/// For an app's filter that wants `X-Key`, and marks what it lets through.
pub fn check_app_filter(server: &Server, app: &str) {
    for reply in check(server, app, 403, "X-Key: 1") {
        assert_eq!(reply.header("x-filtered"), Some("yes"));
    }
}

/// Gives the replies to the requests that carried `key`.
fn check(server: &Server, app: &str, refusal: u16, key: &str) -> [Reply; LINKED.len()] {
    let ask = |method: &str, path: &str, headers: &[&str]| {
        server.connect().request(&format!("{method} {app}{path}"), headers).reply()
    };
    let gzip = "Accept-Encoding: gzip";
    for path in ["/open.txt", "/also-open.txt", "/stored.txt"] {
        assert_eq!(ask("GET", path, &[gzip]).text(), "open", "{path}");
    }
    // What exists behind the guard must not show.
    for path in ["/latest/missing.txt", "/latest/missing/", "/chain/missing/a"] {
        assert_eq!(ask("GET", path, &[]).status, refusal, "{path}");
        // An app may have a fallback.
        assert!([404, 200].contains(&ask("GET", path, &[key]).status), "{path}");
    }
    assert_eq!(ask("GET", "/latest/folder", &[]).status, refusal);
    let compressed = ask("GET", "/latest/secret.txt", &[gzip, key]);
    assert_eq!(compressed.header("content-encoding"), Some("gzip"));
    LINKED.map(|path| {
        // This one comes first, so that the others find the file in the cache.
        let admitted = ask("GET", path, &[key]);
        assert_eq!((admitted.status, admitted.text()), (200, GUARDED.into()), "{path}");
        for header in [gzip, "Range: bytes=0-3", "If-None-Match: *"] {
            assert_eq!(ask("GET", path, &[header]).status, refusal, "{path} with {header}");
        }
        // An app's filter is not asked about a file that the method could not fetch anyway.
        let status = ask("POST", path, &["Content-Length: 0"]).status;
        assert!([refusal, 405].contains(&status), "{path}: {status}");
        admitted
    })
}
