//! Servers with the app of `tests/apps/logging` at `/shop`, and an upstream that shows what it got.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::LazyLock;

use serde_json::Value;

use crate::support::{Server, Site, build_examples, eventually};

pub const JSON: &str = "log.format = 'json'\n";

/// Each of these libraries with the keys that put it in the server's process, and in its own.
pub fn placements(libraries: [&'static str; 2]) -> [(&'static str, &'static str); 4] {
    let [(a, b), (c, d)] = libraries.map(|it| ((it, ""), (it, "app.shop.isolation = 'process'\n")));
    [a, b, c, d]
}

pub fn site(library: &str, conf: &str) -> Site {
    static BUILT: LazyLock<PathBuf> = LazyLock::new(|| build_examples("tests/apps/logging"));
    let site = Site::new(conf);
    site.write(
        "webapps/shop/lib/shop.so",
        fs::read(BUILT.join(format!("lib{library}.so"))).unwrap(),
    );
    site
}

/// The whole lines of a log, each of which must be JSON.
pub fn json_lines(log: &str) -> Vec<Value> {
    let lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    lines.map(|line| serde_json::from_str(line).expect(line)).collect()
}

/// Waits for the one line of the server's JSON log whose message has `text`.
#[track_caller]
pub fn event(server: &Server, text: &str) -> Value {
    let mut found = Vec::new();
    eventually(&format!("the log says {text:?}"), || {
        found = json_lines(&server.log());
        found.retain(|event| event["message"].as_str().unwrap().contains(text));
        !found.is_empty()
    });
    assert_eq!(found.len(), 1, "{found:?}");
    found.remove(0)
}

/// A request's head, in lower case.
pub fn read_head(stream: &mut BufReader<TcpStream>) -> String {
    let lines = stream.lines().map(Result::unwrap).take_while(|line| !line.is_empty());
    lines.map(|line| line.to_lowercase() + "\n").collect()
}

/// The values of a header in such a head.
pub fn header<'a>(head: &'a str, name: &str) -> Vec<&'a str> {
    head.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).collect()
}

/// The key for an app `/api`, whose upstream answers each request with its head.
pub fn echoing_upstream() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let key = format!("app.api.upstream = 'http://{}'\n", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten().map(BufReader::new) {
            let head = read_head(&mut stream);
            let _ = write!(
                stream.get_mut(),
                "HTTP/1.0 200 OK\r\ncontent-length: {}\r\n\r\n{head}",
                head.len()
            );
        }
    });
    key
}
