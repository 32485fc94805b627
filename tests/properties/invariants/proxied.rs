//! Forwarding headers and the PROXY header.

use http::{HeaderValue, Request};
use quaycat::Peer;
use quaycat::internal::Document;
use quaycat::internal::{LONGEST_PROXY_HEADER, RealIpConfig as Settings, parse_header};

const PROXY: &str = "10.0.0.1:4000";
const STRANGER: &str = "198.51.100.9:1";

/// Nothing that a client writes changes what a proxy adds, and a stranger is never believed.
pub fn forwarding(input: &[u8]) -> bool {
    if HeaderValue::from_bytes(input).is_err() {
        return false;
    }
    for (family, name, added) in [
        ("x-forwarded", "x-forwarded-for", ", 203.0.113.7, 10.0.0.2"),
        ("forwarded", "forwarded", ", for=\"203.0.113.7\", for=10.0.0.2"),
    ] {
        let conf = format!("trusted_proxies = '10.0.0.0/8'\nforwarded_headers = '{family}'");
        let settings =
            Document::parse("", &conf, "/".into()).unwrap().read(Settings::read).unwrap();
        let believed = |sender: &str, line: &[u8]| {
            let (mut head, ()) =
                Request::get("/").header(name, line).body(()).unwrap().into_parts();
            let mut peer = Peer { address: sender.parse().ok(), ..Peer::default() };
            settings.resolve(&mut head, &mut peer);
            (peer.address.unwrap().to_string(), peer.secure)
        };
        let extended = [input, added.as_bytes()].concat();
        assert_eq!(believed(PROXY, &extended), ("203.0.113.7:0".into(), false));
        assert_eq!(believed(STRANGER, input), (STRANGER.into(), false));
        let (_, is_secure) = believed(PROXY, input);
        assert!(!is_secure || String::from_utf8_lossy(input).to_lowercase().contains("proto="));
    }
    true
}

/// The verdict comes within the limit, and does not depend on how the bytes arrive.
pub fn proxy_header(input: &[u8]) -> bool {
    let whole = parse_header(input);
    let mut so_far = (0..=input.len()).map(|length| (length, parse_header(&input[..length])));
    match so_far.find(|(_, verdict)| *verdict != Ok(None)) {
        Some((length, earliest)) => {
            assert_eq!(earliest, whole);
            assert!(length <= LONGEST_PROXY_HEADER);
            whole.ok().flatten().inspect(|header| assert_eq!(header.length, length)).is_some()
        }
        None => {
            assert!(input.len() < LONGEST_PROXY_HEADER);
            false
        }
    }
}
