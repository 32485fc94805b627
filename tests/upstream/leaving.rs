//! Clients that leave while an upstream is silent.

use std::net::Shutdown;
use std::process::Command;

use crate::rig::{connect, proxying};
use crate::support::{Daemon, Site, certify};
use crate::wire::{CHUNKED, OK, Upstream};

#[test]
fn the_request_is_dropped_and_the_upstream_is_not_blamed() {
    let (site, upstream) = (Site::new(""), Upstream::default());
    certify(&site, "site", "");
    let conf = format!(
        "[app.shop]\nupstream = '{}'\nreply_timeout = '1h'\n[connector.tls]\n\
         listen = '127.0.0.1:0'\ntls = {{ cert = 'site.pem', key = 'site.key' }}",
        upstream.url()
    );
    let front = site.write("server.toml", conf).start();
    let (plain, secure) = (front.url("/shop/"), format!("https://{}/shop/", front.address("tls")));
    let mut calls = Vec::new();
    for (protocol, url) in [
        ("--http1.1", &plain),
        ("--http2-prior-knowledge", &plain),
        ("--http1.1", &secure),
        ("--http2", &secure),
    ] {
        for sent in ["", CHUNKED] {
            let mut curl = Command::new("curl");
            let client = Daemon::start(curl.args(["-sk", "--noproxy", "*", protocol, url]));
            let mut server = upstream.accept();
            server.answer(sent);
            calls.push((client, server));
        }
    }
    let servers: Vec<_> = calls.into_iter().map(|(_, server)| server).collect();
    for mut server in servers {
        assert_eq!(server.rest(), b"");
    }
    front.await_status("/apps/shop/requests/in_flight", 0);
    assert!(!front.log().contains(&upstream.address().to_string()));
}

#[test]
fn a_close_behind_unread_input_is_seen() {
    let (front, upstream) = proxying("", "reply_timeout = '1h'");
    let mut client = connect(&front);
    client.ask("GET /shop/", &[]);
    let mut server = upstream.accept();
    server.head();
    client.ask("GET /shop/pipelined", &[]);
    // By the time that this is answered, the server has seen the input.
    front.get("/bench/hello");
    drop(client);
    assert_eq!(server.rest(), b"");
}

#[test]
fn a_client_that_half_closes_is_answered_within_the_timeout() {
    let (front, upstream) = proxying("", "closed_client_timeout = '1h'");
    let mut client = connect(&front);
    client.ask("GET /shop/", &[]).0.get_ref().shutdown(Shutdown::Write).unwrap();
    let mut server = upstream.accept();
    front.get("/bench/sleep?ms=1200");
    server.answer(OK);
    assert_eq!(client.status(), 200);
}
