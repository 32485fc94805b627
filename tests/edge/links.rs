//! A guard holds for a file that is reached through a symbolic link, or as the fallback.

use std::os::unix::fs::symlink;

use crate::rig::{PASSWORD, USERS, ask, read};
use crate::support::links::{GUARDED, add_links, check_app_filter, check_conf_guard};
use crate::support::{Site, basic};

const ISOLATED: &str = "[app.probe]\nisolation = 'process'\n";
const GUARD: &str = "[[filter]]\ntype = 'basic_login'\napp = 'probe'\n";

/// The app `probe` as static files alone, with code in the server's process, and isolated.
fn sites(conf: &str) -> [Site; 3] {
    let sites = ["", "", ISOLATED].map(|app| Site::new(&format!("{}{app}{conf}", *USERS)));
    for site in &sites[1..] {
        site.add_probe("probe");
    }
    sites
}

#[test]
fn a_conf_guard_holds_through_links() {
    for site in sites(&format!("{GUARD}paths = '/vault/*'")) {
        add_links(&site.path("webapps/probe/public"), "vault");
        check_conf_guard(&site.start(), "/probe", &basic("ann", PASSWORD));
    }
}

#[test]
fn an_app_filter_holds_through_links() {
    for site in &sites("")[1..] {
        add_links(&site.path("webapps/probe/public"), "private");
        check_app_filter(&site.start(), "/probe");
    }
}

#[test]
fn a_link_that_is_moved_into_a_guarded_folder_is_guarded_from_then_on() {
    let [site, ..] = sites(&format!("{GUARD}paths = '/vault/*'"));
    let public = site.path("webapps/probe/public");
    site.write("webapps/probe/public/open/large", vec![b'o'; 5 << 20]);
    site.write("webapps/probe/public/vault/large", vec![b'v'; 5 << 20]);
    symlink("open", public.join("latest")).unwrap();
    let server = site.start();
    assert_eq!(server.get("/probe/latest/large").status, 200);
    symlink("vault", public.join("next")).unwrap();
    std::fs::rename(public.join("next"), public.join("latest")).unwrap();
    assert_eq!(server.get("/probe/latest/large").status, 401);
}

#[test]
fn the_fallback_is_sent_only_past_the_guards_of_its_page() {
    for page in ["/vault/index.html", "/vault/", "/page/index.html", "/latest/"] {
        for site in sites(&format!("[app.probe.files]\nfallback = '{page}'\n")) {
            add_links(&site.path("webapps/probe/public"), "vault");
            let (conf, server) = (read(&site, "server.toml"), site.start());
            let login = basic("ann", PASSWORD);
            for (guard, anonymous, with_login) in [
                ("type = 'basic_login'", 404, 200),
                ("type = 'basic_login'\nroles = 'boss'", 404, 404),
                ("type = 'form_login'", 404, 404),
                ("type = 'https'", 404, 404),
                ("type = 'address'\nallow = []", 404, 404),
                ("type = 'address'\nallow = '127.0.0.1'", 200, 200),
            ] {
                let filter = format!("[[filter]]\npaths = '/probe/vault/index.html'\n{guard}");
                assert!(server.reload(&format!("{conf}{filter}")));
                for line in ["GET /probe/missing", "GET /probe/a/missing.page"] {
                    for (header, status) in [("X-No: login", anonymous), (&login, with_login)] {
                        let reply = ask(&server, line, &["Accept: text/html", header]);
                        let got = (reply.status, reply.text() == GUARDED);
                        assert_eq!(got, (status, status == 200), "{line} for {page} under {guard}");
                    }
                }
            }
        }
    }
}

#[test]
fn a_fallback_that_links_into_a_filtered_folder_passes_the_apps_filter() {
    for site in &sites("[app.probe.files]\nfallback = '/page/index.html'")[1..] {
        add_links(&site.path("webapps/probe/public"), "private");
        let server = site.start();
        assert_eq!(server.get("/probe/missing").status, 403);
        assert_eq!(ask(&server, "GET /probe/missing", &["X-Key: 1"]).text(), GUARDED);
    }
}
