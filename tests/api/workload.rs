//! The workload app, built in and as the example's library.

use quaycat::testing::Client;
use quaycat::{http, internal};

use crate::libraries;
use crate::support::{in_pieces, native};

#[test]
fn both_forms_answer_every_route() {
    let builder = || Client::builder().param("extra_routes", "1000");
    let built_in = builder().start(internal::workload());
    for client in [built_in.unwrap(), native(builder(), libraries::workload()).unwrap()] {
        for (target, text) in [
            ("/hello", "Hello, World!"),
            ("/sleep?ms=1", "Hello, World!"),
            ("/extra/998", "Hello, World!"),
            ("/extra/999/a", "Hello, World!"),
            ("/cpu?rounds=0", "1"),
            ("/cpu?rounds=1", "1082269761"),
            ("/json", r#"{"message":"Hello, World!"}"#),
            ("/session", "1"),
            ("/session", "2"),
        ] {
            assert_eq!(client.get(target).text(), text, "{target}");
        }
        for target in ["/sleep", "/sleep?ms=60001", "/cpu?rounds=-1", "/stream?kib=99999999999"] {
            assert_eq!(client.get(target).status(), 400, "{target}");
        }
        let index = client.get("/");
        assert!(index.text().contains("/hello"));
        assert_eq!(index.header("content-type"), Some("text/plain; charset=utf-8"));
        assert_eq!(client.get("/stream?kib=9").bytes().len(), 9 * 1024);
        assert_eq!(client.post_form("/form", &[("a", "1"), ("a", "2")]).text(), "2");
        let upload = "--b\r\nContent-Disposition: form-data; name=\"a\"\r\n\r\nabc\r\n--b--";
        assert_eq!(client.post("/upload", "multipart/form-data; boundary=b", upload).text(), "3");

        assert_eq!(client.post("/echo", "", "whole").text(), "whole");
        let arriving = http::Request::post("/echo").header("content-length", 6);
        let echoed = client.send(arriving.body(in_pieces(b"pieces", 2)).unwrap());
        assert_eq!((&*echoed.text(), echoed.header("content-length")), ("pieces", Some("6")));
    }
}
