//! Forwarding headers and the PROXY protocol, on chosen and on random input.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use fastrand::Rng;
use quaycat::Peer;
use quaycat::internal::Document;
use quaycat::internal::{
    LONGEST_PROXY_HEADER, ProxyHeader, RealIpConfig as Settings, parse_header,
};

use crate::rig::{ask, shop};
use crate::support::Server;

const PROXY: &str = "10.0.0.1:4000";
const V2_SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";

fn settings(more: &str) -> Settings {
    let conf = format!("trusted_proxies = ['10.0.0.0/8', '::ffff:172.16.0.0/108']\n{more}");
    Document::parse("conf", &conf, "/".into()).unwrap().read(Settings::read).unwrap()
}

/// The client and the URL's start, as they are believed to be.
fn resolved(settings: &Settings, sender: &str, headers: &[(&str, &str)]) -> String {
    let request = http::Request::builder().header("host", "inner");
    let request = headers
        .iter()
        .fold(request, |request, (name, value)| request.header(*name, value.as_bytes()));
    let (mut head, ()) = request.body(()).unwrap().into_parts();
    let mut peer = Peer { address: sender.parse().ok(), ..Peer::default() };
    settings.resolve(&mut head, &mut peer);
    let scheme = if peer.secure { "https" } else { "http" };
    format!("{} {scheme}://{}", peer.address.unwrap(), head.headers["host"].to_str().unwrap())
}

#[test]
fn the_client_is_the_last_address_that_is_not_trusted() {
    for (sender, list, client) in [
        (PROXY, "203.0.113.7", "203.0.113.7:0"),
        (PROXY, "192.0.2.1, 203.0.113.7,10.0.0.2 , 172.16.0.9", "203.0.113.7:0"),
        (PROXY, "10.0.0.3, 10.0.0.2", "10.0.0.3:0"),
        (PROXY, "203.0.113.7:51000", "203.0.113.7:51000"),
        (PROXY, "2001:db8::1", "[2001:db8::1]:0"),
        (PROXY, "[2001:db8::1]:443, ::ffff:10.0.0.2", "[2001:db8::1]:443"),
        (PROXY, "10.0.0.9, unknown", "0.0.0.0:0"),
        (PROXY, "", PROXY),
        ("[::ffff:10.0.0.1]:1", "203.0.113.7", "203.0.113.7:0"),
        ("198.51.100.9:1", "203.0.113.7", "198.51.100.9:1"),
    ] {
        let believed = resolved(&settings(""), sender, &[("x-forwarded-for", list)]);
        assert_eq!(believed, format!("{client} http://inner"), "{list}");
    }
}

#[test]
fn only_the_chosen_headers_are_believed() {
    let headers = [
        ("x-forwarded-for", "192.0.2.1"),
        ("x-forwarded-for", "10.0.0.2"),
        ("x-forwarded-proto", "http, HTTPS, http"),
        ("x-forwarded-host", "x.test"),
        (
            "forwarded",
            r#"For="[2001:db8::1]:7";proto=https;host="f.test:8", for=10.0.0.2;proto=http"#,
        ),
    ];
    for (conf, believed) in [
        ("", "192.0.2.1:0 https://inner"),
        ("forwarded_host = true", "192.0.2.1:0 https://x.test"),
        ("forwarded_headers = 'forwarded'", "[2001:db8::1]:7 https://inner"),
        (
            "forwarded_headers = 'forwarded'\nforwarded_host = true",
            "[2001:db8::1]:7 https://f.test:8",
        ),
        ("forwarded_headers = 'none'", "10.0.0.1:4000 http://inner"),
    ] {
        assert_eq!(resolved(&settings(conf), PROXY, &headers), believed);
    }
}

#[test]
fn nothing_that_a_client_writes_changes_what_the_proxy_says() {
    let pieces = ["\"", "\\", ",", ";", " ", "=", "for=", "proto=https", "10.0.0.5", "[", "é"];
    let (x_forwarded, forwarded) = (settings(""), settings("forwarded_headers = 'forwarded'"));
    let mut rng = Rng::with_seed(1);
    for _ in 0..5000 {
        let junk: String = (0..rng.usize(..10)).map(|_| rng.choice(pieces).unwrap()).collect();
        let quoted = junk.replace('\\', r"\\").replace('"', "\\\"");
        for (settings, name, value) in [
            (&x_forwarded, "x-forwarded-for", format!("{junk}, 203.0.113.7")),
            (&forwarded, "forwarded", format!("{junk}, for=203.0.113.7")),
            (&forwarded, "forwarded", format!("{junk}, for=203.0.113.7;host=\"{quoted}\"")),
        ] {
            let believed = resolved(settings, PROXY, &[(name, &value)]);
            assert_eq!(believed, "203.0.113.7:0 http://inner", "{value}");
        }
    }
}

fn version_2(command: u8, family: u8, payload: &[u8]) -> Vec<u8> {
    let length = u16::try_from(payload.len()).unwrap().to_be_bytes();
    [V2_SIGNATURE, &[0x20 | command, family], &length, payload].concat()
}

/// A valid header, and the source that it names.
fn random_header(rng: &mut Rng) -> (Vec<u8>, Option<SocketAddr>) {
    let (ip, octets, digit, family): (IpAddr, Vec<u8>, _, _) = if rng.bool() {
        let ip = Ipv4Addr::from_bits(rng.u32(..));
        (ip.into(), ip.octets().into(), 4, 0x11)
    } else {
        let ip = Ipv6Addr::from_bits(rng.u128(..));
        (ip.into(), ip.octets().into(), 6, 0x21)
    };
    let port = rng.u16(..);
    let source = Some(SocketAddr::new(ip, port));
    let padding = [4, 0, 1, 0].repeat(rng.usize(..20));
    let payload = [&octets, &octets, &port.to_be_bytes()[..], &[0, 80], &padding].concat();
    match rng.u8(..4) {
        0 => (format!("PROXY TCP{digit} {ip} {ip} {port} 80\r\n").into(), source),
        1 => (b"PROXY UNKNOWN\r\n".into(), None),
        2 => (version_2(1, family, &payload), source),
        _ => (version_2(0, family, &payload), None),
    }
}

#[test]
fn a_proxy_header_is_read_however_it_is_split() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..500 {
        let (header, source) = random_header(&mut rng);
        let stream = [&header[..], b"\x16\x03\xff\r\nGET /"].concat();
        for end in 0..=stream.len() {
            let whole =
                (end >= header.len()).then_some(ProxyHeader { length: header.len(), source });
            assert_eq!(parse_header(&stream[..end]), Ok(whole), "{:?}", &stream[..end]);
        }
    }
}

#[test]
fn a_damaged_proxy_header_is_settled_within_the_limit() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..5000 {
        let (mut bytes, _) = random_header(&mut rng);
        let at = rng.usize(..bytes.len());
        bytes[at] = rng.u8(..);
        bytes.resize(LONGEST_PROXY_HEADER, rng.u8(..));
        assert_ne!(parse_header(&bytes), Ok(None), "{:?}", &bytes[..120]);
    }
    for request in ["GET / HTTP/1.1", "POST", "PRI * HTTP/2.0", "\x16\x03\x01"] {
        assert!(parse_header(request.as_bytes()).is_err(), "{request}");
    }
}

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
    let binary = version_2(1, 0x11, &[203, 0, 113, 7, 127, 0, 0, 1, 0, 5, 0, 80]);
    let status = |server: &Server, header: &[u8]| {
        let request = [header, b"GET /shop/ HTTP/1.1\r\nHost: a\r\n\r\n"].concat();
        server.connect().send(request).try_reply().ok().map(|reply| reply.status)
    };
    let server = shop(&only_for_one_client("proxy_protocol = true\ntrusted_proxies = '127.0.0.1'"));
    let headers = [&line[..], &binary, &version_2(0, 0, &[]), b""];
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
