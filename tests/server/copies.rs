//! Folders that are caught in the middle of being copied.

use std::fs;

use crate::support::{Server, Signal, Site, eventually};

#[test]
fn a_native_app_without_its_library_is_not_served_as_a_static_one() {
    let site = Site::new("");
    site.write("webapps/empty/lib/.probe.so.part", "")
        .write("webapps/named/app.toml", "library = 'probe.so'");
    site.write("webapps/empty/public/secret", "").write("webapps/named/public/secret", "");
    let server = site.start();
    for app in ["empty", "named"] {
        assert_eq!(server.get(&format!("/{app}/secret")).status, 503);
        site.add_probe(app);
        eventually("it is whole", || server.get(&format!("/{app}/hello")).status == 200);
    }
}

#[test]
fn a_new_folder_waits_until_its_whole_tree_is_still_even_through_a_reload() {
    crate::support::probe_library();
    let server = Server::start("deploy.scan_interval = '10ms'");
    server.site.write("webapps/shop/public/deep/secret", "");
    server.await_status("/apps/shop/state", "starting");
    server.signal(Signal::HUP);
    let mut copied = 0;
    eventually("the reload gives up on it", || {
        copied += 1;
        server.site.write("webapps/shop/public/deep/large", copied.to_string());
        assert_eq!(server.get("/shop/deep/secret").status, 503);
        server.log().contains("the files of shop are still changing")
    });
    server.site.add_probe("shop");
    server.await_status("/apps/shop/kind", "native");
    assert_eq!(server.status()["apps"]["shop"]["version"], 1);
}

#[test]
fn a_reload_between_a_removal_and_a_copy_undeploys_nothing() {
    let site = Site::new("deploy.watch = false");
    let server = site.add_probe("probe").add_probe("next").start();
    fs::remove_dir_all(site.path("webapps/probe")).unwrap();
    site.write("server.toml", "deploy.watch = false\napp.marker.builtin = 'workload'");
    server.signal(Signal::HUP);
    eventually("the conf is in force", || server.get("/marker/hello").status != 404);
    assert_eq!(server.get("/probe/hello").status, 200);
    fs::rename(site.path("webapps/next"), site.path("webapps/probe")).unwrap();
    server.await_log("reloaded");
    assert_eq!(server.status()["apps"]["probe"]["version"], 2);
    assert_eq!(server.get("/next/hello").status, 404);
}
