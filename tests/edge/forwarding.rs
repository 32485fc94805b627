//! Forwarding headers and the PROXY protocol.

use crate::rig::{ask, shop};
use crate::support::Server;

const V2_SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";

fn only_for_one_client(connector: &str) -> String {
    format!("[connector.http]\n{connector}\n[[filter]]\ntype = 'address'\nallow = '203.0.113.7'")
}

#[test]
fn the_server_believes_no_header_by_default() {
    let server = shop(&only_for_one_client(""));
    let headers = ["X-Forwarded-For: 203.0.113.7", "Forwarded: for=203.0.113.7"];
    assert_eq!(ask(&server, "GET /shop/", &headers).status, 403);
}

#[test]
fn the_server_takes_a_proxy_header_only_from_a_trusted_proxy() {
    let line = b"PROXY TCP4 203.0.113.7 127.0.0.1 5 80\r\n".to_vec();
    let binary =
        [V2_SIGNATURE, &[0x21, 0x11, 0, 12, 203, 0, 113, 7, 127, 0, 0, 1, 0, 5, 0, 80]].concat();
    let health_check = [V2_SIGNATURE, &[0x20, 0, 0, 0]].concat();
    let status = |server: &Server, header: &[u8]| {
        let request = [header, b"GET /shop/ HTTP/1.1\r\nHost: a\r\n\r\n"].concat();
        server.connect().send(request).try_reply().ok().map(|reply| reply.status)
    };
    let server = shop(&only_for_one_client("proxy_protocol = true\ntrusted_proxies = '127.0.0.1'"));
    let headers = [&line[..], &binary, &health_check, b""];
    assert_eq!(
        headers.map(|header| status(&server, header)),
        [Some(200), Some(200), Some(403), None]
    );
    let server = shop(&only_for_one_client("proxy_protocol = true\ntrusted_proxies = '10.0.0.1'"));
    assert_eq!(status(&server, &line), None);
}

#[test]
fn a_forwarded_host_is_checked_like_any_other() {
    let server = shop(
        "[connector.http]\ntrusted_proxies = '127.0.0.1'\nforwarded_host = true
         [[filter]]\ntype = 'https'",
    );
    let reply = ask(&server, "GET /shop/", &["X-Forwarded-Host: outer.test"]);
    assert_eq!(reply.header("location"), Some("https://outer.test/shop/"));
    for target in ["GET /shop/", "GET http://inner.test/shop/"] {
        let reply = ask(&server, target, &["X-Forwarded-Host: a.test/<b>"]);
        assert_eq!(reply.status, 400, "{target}");
    }
}
