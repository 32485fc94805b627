//! Sites and requests that these tests share.

use std::sync::LazyLock;

use crate::support::{Reply, Server, Site, hash_password};

pub const PASSWORD: &str = "sésame: ouvre";

/// `ann`, who is staff, and `bob`, who is not.
pub static USERS: LazyLock<String> = LazyLock::new(|| {
    let hash = hash_password(PASSWORD);
    format!("[users]\nann = {{ password = '{hash}', roles = ['staff'] }}\nbob = '{hash}'\n")
});

/// A site whose app `shop` has a few files, each of which holds its own name.
pub fn shop_site(conf: &str) -> Site {
    let site = Site::new(conf);
    for file in ["index.html", "open.txt", "admin/index.html", "admin/plan.txt", "docs/start.html"]
    {
        site.write(&format!("webapps/shop/public/{file}"), file);
    }
    site
}

pub fn shop(conf: &str) -> Server {
    shop_site(conf).start()
}

/// Sends a request with no body, given as `GET /`, on a new connection.
#[track_caller]
pub fn ask(server: &Server, line: &str, headers: &[&str]) -> Reply {
    server.connect().request(line, headers).reply()
}

pub fn read(site: &Site, file: &str) -> String {
    std::fs::read_to_string(site.path(file)).unwrap()
}

/// What `quaycat check` says of a conf that it must refuse.
#[track_caller]
pub fn mistake(site: &Site, conf: &str) -> String {
    site.write("server.toml", conf);
    let output = site.quaycat().args(["check", "--conf=server.toml"]).output().unwrap();
    assert!(!output.status.success(), "this was accepted:\n{conf}");
    String::from_utf8(output.stderr).unwrap()
}
