//! An app's filter guards a file by whatever path it is reached.

use crate::rig::site;

#[test]
fn a_guarded_file_is_guarded_by_every_path() {
    for (fallback, for_missing) in [("page.htm", 401), ("index.html", 200)] {
        let site = site("");
        site.write("webapps/live/app.toml", format!("[files]\nfallback = '{fallback}'"));
        let files = "index.html page.htm app.js admin/index.html admin/index.html.gz \
                     old/index.htm staff/index.html open/index.html";
        for file in files.split(' ') {
            site.write(&format!("webapps/live/public/{file}"), file);
        }
        let server = site.start();
        let cookie = format!("Cookie: {}", server.get("/live/login").header("set-cookie").unwrap());
        for (path, status) in [
            ("admin/", 401),
            ("admin/index.html", 401),
            ("admin/index.html.gz", 401),
            ("old/", 401),
            ("staff/index.html", 401),
            ("users/7", for_missing),
            ("users/first.last", for_missing),
            ("missing/", for_missing),
            ("", 200),
            ("open/", 200),
            ("app.js", 200),
        ] {
            let get = |header| {
                let line = format!("GET /live/{path}");
                server.connect().request(&line, &["Accept: text/html", header]).reply().status
            };
            assert_eq!([get("Cookie: a=b"), get(&cookie)], [status, 200], "{path}, {fallback}");
        }
    }
}
