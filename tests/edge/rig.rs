//! Sites, certificates and requests that these tests share.

use std::process::Command;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use quaycat::credentials::hash_password;

use crate::support::{Reply, Server, Site, run};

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

pub fn basic(name: &str, password: &str) -> String {
    format!("Authorization: Basic {}", STANDARD.encode(format!("{name}:{password}")))
}

#[track_caller]
pub fn openssl(site: &Site, arguments: &str) -> String {
    run(Command::new("openssl").args(arguments.split_whitespace()).current_dir(site.path("")))
}

/// Writes `NAME.pem` and `NAME.key`, for `localhost`, with the subject `CN=NAME`.
pub fn certify(site: &Site, name: &str, more: &str) {
    let key = format!("-newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout {name}.key");
    let subject = format!("-subj /CN={name} -addext subjectAltName=DNS:localhost,IP:127.0.0.1");
    openssl(site, &format!("req -x509 {key} {subject} -out {name}.pem {more}"));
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
