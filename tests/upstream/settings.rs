//! Mistakes in an upstream app's keys.

use quaycat::internal::Document;
use quaycat::internal::ProxyConfig as Settings;

pub fn read(text: &str) -> Result<Option<Settings>, String> {
    let document = Document::parse("app.toml", text, std::env::temp_dir()).unwrap();
    document.read(Settings::read).map_err(|mistake| mistake.to_string())
}

#[test]
fn each_mistake_is_named() {
    for (text, problem) in [
        ("upstream = '127.0.0.1:9000'", "is not an http:// or unix: address"),
        ("upstream = 'https://example.org'", "asks for TLS"),
        ("upstream = 'http://example.org:99999'", "bad host or port"),
        ("upstream = 'http://user@example.org'", "bad host or port"),
        ("upstream = 'http://:80'", "bad host or port"),
        ("upstream = 'http://example.org/a?b'", "plain path"),
        ("upstream = 'http://example.org/a b'", "plain path"),
        ("upstream = 'unix:'", "names no socket"),
        ("upstream = []", "is empty"),
        ("command = []", "is empty"),
        ("command = 'node app.js'", "no shell will split it"),
        ("command = 'app'\nupstream = 'http://example.org'", "cannot be used with `upstream`"),
        ("command = 'app'\nmemory_limit = 512", "give it a unit"),
        ("command = 'app'\nupstream_path = 'v2'", "start the path with /"),
        ("command = 'app'\nreply_timeout = '0s'", "must be above zero"),
    ] {
        let message = read(text).unwrap_err();
        assert!(message.contains(problem), "{text}: {message}");
    }
}

#[test]
fn spellings_of_one_upstream_are_equal() {
    assert_eq!(read(""), Ok(None));
    let url = |url: &str| read(&format!("upstream = '{url}'")).unwrap();
    assert_eq!(url("HTTP://[::1]/v2/"), url("http://[::1]:80/v2"));
    assert_eq!(url("unix:///run/a.sock"), url("unix:/run/a.sock"));
    assert_ne!(url("http://example.org"), url("http://example.org/"));
}
