//! What a conf gets without asking is safe, and what it is told is enough to act on.

use crate::rig::{USERS, ask, mistake, shop, shop_site};
use crate::support::{Client, Site, basic, certify, run};

#[test]
fn the_proxy_protocol_believes_no_forwarding_header() {
    let server = shop(
        "[connector.http]\nproxy_protocol = true\ntrusted_proxies = '127.0.0.0/8'
         [[filter]]\ntype = 'address'\nallow = '203.0.113.7'",
    );
    let mut client = server.connect();
    client.send("PROXY TCP4 127.0.0.2 127.0.0.1 5 80\r\n");
    assert_eq!(client.request("GET /shop/", &["X-Forwarded-For: 203.0.113.7"]).reply().status, 403);
}

#[test]
fn a_compression_section_turns_it_on() {
    for (conf, encoding) in
        [("", None), ("[compression]", Some("gzip")), ("[compression]\nenabled = false", None)]
    {
        let server = shop_site(conf).write("webapps/shop/public/a.txt", "a".repeat(5000)).start();
        let reply = ask(&server, "GET /shop/a.txt", &["Accept-Encoding: gzip"]);
        assert_eq!(reply.header("content-encoding"), encoding, "{conf}");
    }
}

#[test]
fn a_client_that_tries_many_names_is_locked_out() {
    let cheap_hash = format!("$argon2id$v=19$m=8,t=1,p=1$c2FsdHNhbHQ${}", "A".repeat(43));
    let server = shop(&format!("users.ann = '{cheap_hash}'\n[[filter]]\ntype = 'basic_login'"));
    for number in 0..=100 {
        let status = ask(&server, "GET /shop/", &[&basic(&format!("name{number}"), "a")]).status;
        assert_eq!(status, if number < 100 { 401 } else { 429 });
    }
}

#[test]
fn a_clear_password_is_never_shown() {
    let site = Site::new("");
    for conf in [
        "[users]\nann = 'hunter2'",
        "[users]\nann = hunter2",
        "[users]\nann = { pasword = 'hunter2' }",
        "[users.ann]\npassword = 'hunter2'",
        "[admin]\nusers = { ops = 'hunter2' }",
        "[admin]\nusers = ['ops:hunter2']",
    ] {
        let said = mistake(&site, conf);
        assert!(said.contains("server.toml:2") && !said.contains("hunter2"), "{said}");
    }
    let output = site.quaycat().args(["check", "--set=users.ann=hunter2"]).output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(said.contains("users.ann") && !said.contains("hunter2"), "{said}");
}

#[test]
fn check_prints_warnings_and_succeeds() {
    let site = Site::new(&format!(
        "webapps = 'absent'\nconnector.http.listen = '0.0.0.0:0'\napp.bench.builtin = 'workload'
         filter = [{{ type = 'basic_login', roles = 'staf' }}]\n[app.later]\n{}",
        *USERS
    ));
    let output = site.quaycat().args(["check", "--conf=server.toml"]).output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{said}");
    for warning in ["cannot read webapps", "settings for later", "app `bench`", "names `staf`"] {
        assert!(said.contains(warning), "{said}");
    }
}

#[test]
fn the_banner_says_that_webapps_is_not_set() {
    let site = Site::new("connector.http.listen = '127.0.0.1:0'\nadmin.listen = '127.0.0.1:0'");
    let server = site.start_command(site.quaycat().args(["run", "--conf=server.toml"]));
    assert!(server.banner().contains("`webapps` is not set"));
}

#[test]
fn a_failed_handshake_is_logged_and_plain_http_is_told_to_use_https() {
    let site = Site::new(
        "[connector.https]\nlisten = '127.0.0.1:0'\ntls = { cert = 'a.pem', key = 'a.key' }",
    );
    certify(&site, "a", "");
    let server = site.start();
    Client::connect(server.address("https")).send([0; 8]);
    server.await_log("failed: received corrupt message");
    let reply = Client::connect(server.address("https")).get("/");
    assert!(reply.status == 400 && reply.text().contains("use https://"));
}

#[test]
fn a_misplaced_key_is_told_where_to_go() {
    let site = Site::new("");
    assert!(mistake(&site, "[connector]\nlisten = '127.0.0.1:0'").contains("[connector.http]"));
    assert!(mistake(&site, "[admin]\nwebapps = 'a'").contains("above the first section"));
}

#[test]
fn the_login_page_keeps_the_name() {
    let server = shop(&format!("{}[[filter]]\ntype = 'form_login'", *USERS));
    let page = server.connect().post("/login", "username=%3Cann&password=wrong").text();
    assert!(page.contains(r#"value="&lt;ann""#), "{page}");
}

#[test]
fn pack_says_that_the_name_of_the_zip_sets_the_path() {
    let site = shop_site("");
    let said = run(site.quaycat().args(["pack", "webapps/shop", "-o", "v1.zip"]));
    assert!(said.contains("served at /v1/. For /shop/, name it shop.zip"), "{said}");
}
