//! Nothing outside the folder, hidden or irregular is served.

use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;

use crate::PublicFiles;
use rustix::fs::{CWD, FileType, Mode, mknodat};

use super::site::Site;

#[tokio::test]
async fn only_regular_visible_files_inside_are_served() {
    let site = Site::new();
    let secret = site.home.path().join("app.toml");
    fs::write(&secret, "secret").unwrap();
    for name in [".env", "a/.git/config", "WEB-INF/web.xml", "meta-inf/x", ".well-known/.x"] {
        site.write(name, "secret");
    }
    site.write(".well-known/security.txt", "public");
    site.write("page.txt", "public");
    for (link, target) in [
        ("relative", "../app.toml"),
        ("absolute", secret.to_str().unwrap()),
        ("up", ".."),
        ("index.html", "../app.toml"),
        ("page.txt.gz", "../app.toml"),
        ("loop", "loop"),
        ("a/inside", "../page.txt"),
    ] {
        symlink(target, site.path(link)).unwrap();
    }
    mknodat(CWD, site.path("pipe"), FileType::Fifo, Mode::RWXU, 0).unwrap();
    let _socket = UnixListener::bind(site.path("socket")).unwrap();

    let long = format!("/{}", "n".repeat(5000));
    let hidden = ["/.env", "/%2eenv", "/a/.git", "/a/.git/config", "/.well-known/.x"];
    let private = ["/WEB-INF", "/WEB-INF/web.xml", "/meta-inf/x"];
    let outside = ["/relative", "/absolute", "/up", "/up/app.toml", "/up/public/page.txt", "/"];
    let irregular = ["/loop", "/pipe", "/socket", &long];
    for target in [&hidden[..], &private, &outside, &irregular].concat() {
        assert_eq!(site.get(target, &[]).await.status, 404, "{target}");
        assert!(!site.folder.contains(target) && site.folder.open(target).is_err(), "{target}");
    }
    for raw in ["../app.toml", "/a/../../app.toml", secret.to_str().unwrap(), "/page.txt\0"] {
        assert!(!site.folder.contains(raw) && site.folder.open(raw).is_err(), "{raw}");
    }
    for target in ["/.well-known/security.txt", "/a/inside", "/page.txt"] {
        assert_eq!(site.get(target, &[("accept-encoding", "gzip")]).await.text(), "public");
    }
}

#[tokio::test]
async fn a_cached_folder_that_becomes_a_link_to_outside_is_dropped() {
    let site = Site::new();
    site.write("docs/a.txt", "a");
    assert_eq!(site.get("/docs/a.txt", &[]).await.status, 200);
    fs::rename(site.path("docs"), site.home.path().join("docs")).unwrap();
    symlink("../docs", site.path("docs")).unwrap();
    site.wait_for("/docs/a.txt", &[], |answer| answer.status == 404).await;
}
