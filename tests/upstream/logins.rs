//! Upstreams that log in a connection, and not a request.

use crate::rig::{await_some, connect};
use crate::support::Server;
use crate::wire::{OK, Upstream};

#[test]
fn a_logged_in_connection_serves_its_own_client_and_no_other() {
    for scheme in ["NTLM", "Negotiate", "negotiate"] {
        let upstreams = [Upstream::default(), Upstream::default()];
        let urls = upstreams.each_ref().map(Upstream::url);
        let front = Server::start(&format!("io_threads = 1\n[app.shop]\nupstream = {urls:?}"));
        let accept = || {
            await_some("an upstream is called", || upstreams.iter().find_map(Upstream::try_accept))
        };
        let mut ann = connect(&front);
        ann.ask("GET /shop/", &[&format!("Authorization: {scheme} TlRMTVNTUAAB")]);
        let mut anns = accept();
        anns.answer(OK);
        assert_eq!(ann.status(), 200);

        for _ in &upstreams {
            let mut stranger = connect(&front);
            stranger.ask("GET /shop/stranger", &[]);
            accept().answer("HTTP/1.0 401 Unauthorized\r\nContent-Length: 0\r\n\r\n");
            assert_eq!(stranger.status(), 401);
        }
        for method in ["GET", "POST", "GET"] {
            ann.ask(&format!("{method} /shop/ann"), &[]);
            assert_eq!(anns.answer(OK).line, format!("{method} /shop/ann HTTP/1.1"));
            assert_eq!(ann.status(), 200);
        }
    }
}

#[test]
fn clients_that_share_a_trusted_proxys_connection_do_not_share_a_login() {
    let upstream = Upstream::default();
    let front = Server::start(&format!(
        "app.shop.upstream = '{}'\nconnector.http.trusted_proxies = ['127.0.0.1']",
        upstream.url()
    ));
    let mut proxy = connect(&front);
    proxy.ask("GET /shop/", &["X-Forwarded-For: 192.0.2.1", "Authorization: NTLM TlRMTVNTUAAD"]);
    let mut anns = upstream.accept();
    anns.answer(OK);
    assert_eq!(proxy.status(), 200);
    proxy.ask("GET /shop/", &["X-Forwarded-For: 192.0.2.2"]);
    assert_eq!(upstream.accept().answer(OK).all("x-forwarded-for"), ["192.0.2.2"]);
}
