//! A reply that the kernel has taken whole, long before its client reads it.

use std::process::Command;
use std::thread::{scope, sleep};
use std::time::Duration;

use crate::frames;
use crate::support::{Client, Server, Signal, Site, certify, curl, eventually, run};

const LENGTH: usize = 900 << 10;
/// Longer than the idle time, the wait for the answer to a GOAWAY and the linger together.
const SLOW: Duration = Duration::from_secs(7);
const OTHER: &str = "connector.other.listen = '127.0.0.1:0'\n";

fn site(conf: &str) -> Site {
    let site = Site::new(conf);
    site.write("webapps/files/public/a", vec![0; LENGTH]);
    site
}

/// Asks on both protocols, lets `meanwhile` happen, and reads late.
fn read_late(conf: &str, meanwhile: impl Fn(&Server)) {
    let server = site(&format!("{OTHER}{conf}")).start();
    let [mut http1, http2] = [(); 2].map(|()| Client::connect(server.address("other")));
    let mut http2 = frames::connect(http2, 1 << 30);
    http1.request("GET /files/a", &[]);
    http2.send(frames::get(1, "/files/a"));
    eventually("both have begun", || {
        let requests = &server.status()["apps"]["files"]["requests"];
        requests["total"].as_u64().unwrap() + requests["in_flight"].as_u64().unwrap() == 2
    });
    meanwhile(&server);
    sleep(SLOW);
    // A request that crosses the close must not destroy the reply before it.
    assert_eq!(http1.request("GET /files/b", &[]).reply().body.len(), LENGTH);
    assert_eq!(frames::read_body(&mut http2, 1).len(), LENGTH);
}

#[test]
fn it_outlasts_the_idle_timeout_a_stop_and_the_removal_of_its_connector() {
    scope(|scope| {
        scope.spawn(|| read_late("connector.other.keep_alive_timeout = '100ms'", |_| {}));
        scope.spawn(|| read_late("", |server| server.signal(Signal::TERM)));
        scope.spawn(|| read_late("", |server| assert!(server.reload(""))));
    });
}

#[test]
fn curl_gets_all_of_it_over_tls_through_a_stop() {
    let site = site(&format!("{OTHER}connector.other.tls = {{ cert = 'a.pem', key = 'a.key' }}"));
    certify(&site, "a", "");
    let mut server = site.start();
    let url = &format!("https://{}/files/a", server.address("other"));
    scope(|scope| {
        for version in ["--http1.1", "--http2"] {
            scope.spawn(move || {
                assert_eq!(curl(&["-k", "--limit-rate", "120k", version, url]).len(), LENGTH)
            });
        }
        eventually("both have begun", || {
            server.status()["apps"]["files"]["requests"]["bytes_sent"].as_u64()
                > Some(LENGTH as u64)
        });
        server.stop();
    });
}

/// Stops the server, and reads so slowly that the end of the reply waits in Node's own buffer.
const NODE_CLIENT: &str = r#"
    const [url, pid] = process.argv.slice(1);
    const session = require('http2').connect(url, { rejectUnauthorized: false });
    const stream = session.request({ ':path': '/files/a' });
    let read = 0;
    stream.on('response', () => process.kill(pid));
    stream.on('data', (chunk) => {
        read += chunk.length;
        stream.pause();
        setTimeout(() => stream.resume(), 10);
    });
    process.on('exit', () => console.log(read));
"#;

#[test]
fn node_gets_all_of_it_through_a_stop() {
    let site = site(&format!("{OTHER}connector.other.tls = {{ cert = 'a.pem', key = 'a.key' }}"));
    certify(&site, "a", "");
    let mut server = site.start();
    let url = format!("https://{}", server.address("other"));
    let read = run(Command::new("node").args(["-e", NODE_CLIENT, &url, &server.pid().to_string()]));
    assert_eq!(read.trim(), LENGTH.to_string());
    assert_eq!(server.wait().code(), Some(0));
}
