//! What a line of the access log says.

use std::sync::Arc;

use crate::{Peer, User};
use http::{Method, StatusCode, Version};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::fixture::{Fixture, connection, finish, get, get_with, peer, reply};

fn logged_in(name: &str) -> Peer {
    Peer { user: Some(Arc::new(User { name: name.into(), roles: Vec::new() })), ..peer() }
}

/// Checks that the first bracketed time is about now, and takes it out.
fn without_time(line: &str) -> String {
    let (before, rest) = line.split_once('[').unwrap();
    let (time, after) = rest.split_once(']').unwrap();
    let time = Timestamp::strptime("%d/%b/%Y:%H:%M:%S %z", time).unwrap();
    assert!(Timestamp::now().duration_since(time).as_secs().abs() < 600, "{line}");
    format!("{before}[]{after}")
}

#[test]
fn common_and_combined_are_tomcats() {
    let head = get_with("/a?b=c", &[("user-agent", b"curl/8")]);
    let common = r#"192.0.2.7 - - [] "GET /a?b=c HTTP/1.1" 200 13"#;
    for (format, more) in [("common", ""), ("Combined", r#" "-" "curl/8""#)] {
        let fixture = Fixture::logging(format, "");
        fixture.serve(&head);
        assert_eq!(without_time(&fixture.read("access.log")), format!("{common}{more}\n"));
    }
}

#[test]
fn any_mix_of_codes_and_text_prints_each_in_its_place() {
    let parts = [
        ("%a", "192.0.2.7"),
        ("%h", "192.0.2.7"),
        ("%{remote}a", "192.0.2.7"),
        ("%{peer}a", "2001:db8::1"),
        ("%A", "127.0.0.1"),
        ("%p", "8080"),
        ("%{local}p", "8080"),
        ("%{remote}p", "50000"),
        ("%{c}L", "42"),
        ("%l", "-"),
        ("%u", r"Zo\u00eb"),
        ("%r", "GET /a%20b?c=d HTTP/1.1"),
        ("%m", "GET"),
        ("%U", "/a%20b"),
        ("%q", "?c=d"),
        ("%H", "HTTP/1.1"),
        ("%v", "[::1]"),
        ("%s", "204"),
        ("%b", "-"),
        ("%B", "0"),
        ("%X", "+"),
        ("%{X-Twice}i", "1,2"),
        ("%{X-Odd}i", r#"\"\\\t\u00c3\u00a9"#),
        ("%{Absent}i", "-"),
        ("%{Content-Type}o", "text/plain"),
        ("%{Absent}o", "-"),
        ("%{id}c", "7"),
        ("%{i}c", "-"),
        ("%{'at 5%' ''}t", "at 5% '"),
        ("%%", "%"),
        ("&quot;", "\""),
        (" ", " "),
        ("{é}", "{é}"),
    ];
    let head = get_with(
        "/a%20b?c=d",
        &[
            ("host", b"[::1]:8080"),
            ("x-twice", b"1"),
            ("x-twice", b"2"),
            ("x-odd", "\"\\\té".as_bytes()),
            ("cookie", b"idle=1; id=7"),
        ],
    );
    let mut random = fastrand::Rng::with_seed(2);
    let fixture = Fixture::off();
    let mut expected = String::new();
    for _ in 0..300 {
        let chosen = (0..random.usize(..12)).map(|_| random.choice(parts).unwrap());
        let (format, line): (String, String) = chosen.unzip();
        fixture.configure(&format!("file = 'access.log'\nformat = \"%l{format}\"")).unwrap();
        let mut record = fixture.begin(&head);
        record.set_peer(&logged_in("Zoë"));
        finish(record, 204, 0);
        expected += &format!("-{line}\n");
    }
    assert_eq!(fixture.read("access.log"), expected);
}

#[test]
fn any_pattern_is_refused_or_gives_one_line() {
    let characters: Vec<char> = "%%%%{{}}'':étTtiocsSyMdXZ> \n".chars().collect();
    let mut random = fastrand::Rng::with_seed(3);
    let fixture = Fixture::off();
    let mut accepted = 0;
    for _ in 0..4000 {
        let inner: String =
            (0..random.usize(..6)).flat_map(|_| random.choice(&characters)).collect();
        let format = if random.bool() { format!("%{{{inner}}}t") } else { inner };
        if fixture.configure(&format!("file = 'access.log'\nformat = {format:?}")).is_ok() {
            fixture.serve(&get("/"));
            accepted += 1;
        }
    }
    assert!((200..3800).contains(&accepted), "{accepted}");
    assert_eq!(fixture.read("access.log").matches('\n').count(), accepted);
}

#[test]
fn times_and_durations_agree_with_each_other() {
    let times = "%{yyyy-MM-dd'T'HH:mm:ss.SSSXXX}t %{end:msec}t %{sec}t%{msec_frac}t %{begin:msec}t";
    let fixture =
        Fixture::logging(&format!("{times} %{{ns}}T %D %{{ms}}T %T %{{fracsec}}T %F"), "");
    let record = fixture.begin(&get("/"));
    std::thread::sleep(std::time::Duration::from_millis(20));
    finish(record, 200, 0);
    let line = fixture.read("access.log");
    let (calendar, rest) = line.split_once(' ').unwrap();
    let numbers: Vec<i64> =
        rest.split_whitespace().map(|number| number.replace('.', "").parse().unwrap()).collect();
    let [end, joined, begin, ns, us, ms, seconds, fractional, to_head] = numbers[..] else {
        panic!("{line}")
    };
    assert_eq!([calendar.parse::<Timestamp>().unwrap().as_millisecond(), joined], [end; 2]);
    assert_eq!([us, ms, seconds, fractional], [ns / 1000, us / 1000, ms / 1000, ms]);
    assert!((20..=ms).contains(&to_head) && (ms..=ms + 1).contains(&(end - begin)), "{line}");
}

#[test]
fn every_way_of_ending_gets_one_line() {
    let fixture = Fixture::logging("%r|%q|%s %b %X %{Content-Type}o", "");
    fixture.serve(&get("/kept"));
    fixture.serve(&get_with("/closed", &[("connection", b"TE, Close")]));
    let mut old = get("/old");
    old.version = Version::HTTP_10;
    fixture.serve(&old);
    let mut tunnel = get("example.com:443");
    tunnel.method = Method::CONNECT;
    finish(fixture.begin(&tunnel), 405, 0);
    drop(fixture.begin(&get("/abandoned")));
    let mut cut = fixture.begin(&get("/cut"));
    cut.set_response(&reply(200));
    cut.add_bytes_sent(5);
    cut.add_bytes_sent(6);
    drop(cut);
    fixture.telemetry.malformed(StatusCode::REQUEST_TIMEOUT, &peer(), &connection());
    let expected = [
        "GET /kept HTTP/1.1||200 13 + text/plain",
        "GET /closed HTTP/1.1||200 13 - text/plain",
        "GET /old HTTP/1.0||200 13 - text/plain",
        "CONNECT example.com:443 HTTP/1.1||405 - + text/plain",
        "GET /abandoned HTTP/1.1||499 - X -",
        "GET /cut HTTP/1.1||200 11 X text/plain",
        "-||408 - - -",
    ];
    assert_eq!(fixture.read("access.log").lines().collect::<Vec<_>>(), expected);
}

#[test]
fn json_is_valid_for_any_bytes() {
    let fixture = Fixture::logging("json", "");
    let agent = b"\"},\\ \xff \xf0\x9f\x90\x88";
    let mut record = fixture.begin(&get_with("http://shop.test:81/a?b", &[("user-agent", agent)]));
    record.set_peer(&logged_in("a\n\0b"));
    finish(record, 200, 13);
    fixture.telemetry.malformed(StatusCode::BAD_REQUEST, &Peer::default(), &connection());

    let log = fixture.read("access.log");
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let [served, malformed] = &lines[..] else { panic!("{log}") };
    served["time"].as_str().unwrap().parse::<Timestamp>().unwrap();
    let expected = json!({
        "time": served["time"], "client": "192.0.2.7", "user": "a\n\0b", "host": "shop.test",
        "method": "GET", "path": "/a", "query": "b", "protocol": "HTTP/1.1", "status": 200,
        "bytes": 13, "duration_us": served["duration_us"].as_u64().unwrap(), "connection": "+",
        "referer": null, "user_agent": "\"},\\ ÿ 🐈", "request_id": "0000000000000abc", "trace_id": null,
    });
    assert_eq!(served, &expected);
    assert_eq!([&malformed["status"], &malformed["path"]], [&json!(400), &Value::Null]);
}

#[test]
fn a_record_pins_no_buffer_of_the_request() {
    let fixture = Fixture::logging("%r %{Referer}i", "");
    let buffer = bytes::Bytes::from(b"/pinned".to_vec());
    let mut head = get("/");
    head.uri = http::Uri::from_maybe_shared(buffer.clone()).unwrap();
    head.headers.insert("referer", http::HeaderValue::from_maybe_shared(buffer.clone()).unwrap());
    let _record = fixture.begin(&head);
    assert!(!buffer.is_unique());
    drop(head);
    assert!(buffer.is_unique());
}

#[test]
fn mistakes_name_the_line_and_the_cause() {
    for (keys, cause) in [
        ("format = 'combind'", "did you mean `combined`"),
        ("format = '%h %Q'", "`%Q`, which is not a known code"),
        ("format = '%{days}T'", "`%{days}T`, which is not a known code"),
        ("format = '%>s'", "write %s"),
        ("format = '%I'", "`%I`, which is not supported"),
        ("format = '%{cart}s'", "`%{cart}s`, which is not supported"),
        ("format = '%{a b}i'", "names no header"),
        ("format = '%{Referer'", "middle of a code"),
        ("format = '%h %'", "middle of a code"),
        ("format = '%{%Y}t'", "strftime"),
        ("format = '%{ww}t'", "`ww` in a time"),
        ("format = \"%h\\n%s\"", "line break"),
        ("keep = 0", "every rotated file"),
        ("rotate_size = '1MB'", "only to a file"),
        ("file = '.'", "cannot open the log"),
    ] {
        let message = Fixture::off().configure(keys).unwrap_err().to_string();
        assert!(message.starts_with("server.toml:1") && message.contains(cause), "{message}");
    }
}
