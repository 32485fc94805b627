//! Conf files that the first release accepts.

use std::fs;

use crate::rig::{fixture, shop_zip, v1_library};
use crate::support::{Site, certify, run};

#[test]
fn its_shipped_conf_passes_check() {
    let site = Site::new("");
    site.write("conf/server.toml", fs::read(fixture("shipped.toml")).unwrap());
    site.write("webapps-example/ROOT/public/index.html", "Welcome");
    run(site.quaycat().arg("check"));
}

#[test]
fn a_conf_with_every_documented_key_passes_check() {
    let site = Site::new(&fs::read_to_string(fixture("every-key.toml")).unwrap());
    site.write("shop.zip", shop_zip(v1_library()));
    site.write("login.html", r#"<input name="next" value="{{next}}">"#);
    certify(&site, "own", "");
    run(site.quaycat().args(["check", "--conf", "server.toml"]));
}
