//! Request bodies and their limits, built in and native alike.

use std::io::ErrorKind;

use quaycat::testing::{Client, TestResponse};
use quaycat::{App, Bytes, Error, RequestBody, StatusCode, http, reply};

use crate::support::{both, both_with, in_pieces, instances, request};

const MULTIPART: &str = "multipart/form-data; boundary=edge";

fn post(client: &Client, target: &str, content_type: &str, body: RequestBody) -> TestResponse {
    client
        .send(http::Request::post(target).header("content-type", content_type).body(body).unwrap())
}

fn multipart(parts: &[(&str, &[u8])]) -> Vec<u8> {
    let mut body = Vec::new();
    for (labels, data) in parts {
        body.extend(format!("--edge\r\nContent-Disposition: form-data; {labels}\r\n\r\n").bytes());
        body.extend([data, &b"\r\n"[..]].concat());
    }
    [body, b"--edge--\r\n".into()].concat()
}

#[test]
fn a_large_body_in_one_piece_goes_there_and_back_without_a_copy() {
    let body = Bytes::from(vec![7; 50_000]);
    let folder = tempfile::TempDir::new().unwrap();
    for instance in instances(folder.path()) {
        let mut request = request("POST", "/bytes", body.clone().into());
        let response = instance.handle(&mut request).unwrap();
        assert_eq!(response.body().as_bytes().unwrap().as_ptr_range(), body.as_ptr_range());
    }
}

#[test]
fn whole_bodies_are_limited_and_can_be_read_again() {
    for client in both() {
        let send =
            |target, size, piece| post(&client, target, "", in_pieces(&vec![b'a'; size], piece));
        assert_eq!(send("/twice", 3, 2).text(), "Some(3) aaa");
        for piece in [999, 200_000] {
            assert_eq!(send("/bytes", 100_000, piece).bytes().len(), 100_000);
            assert_eq!(send("/bytes", 100_001, piece).status(), 413);
            assert_eq!(send("/twice", 150_000, piece).status(), 413);
        }
        assert_eq!(client.post("/twice", "", &b"\xff"[..]).status(), 400);
    }
}

#[test]
fn a_broken_body_keeps_its_status() {
    for client in both() {
        for (target, content_type) in [("/bytes", ""), ("/upload", MULTIPART)] {
            let stalled = || Error::new(StatusCode::REQUEST_TIMEOUT, "stalled");
            let pieces =
                std::iter::repeat_with(move || Err(stalled().into_io(ErrorKind::TimedOut)));
            let response =
                post(&client, target, content_type, quaycat::internal::streaming_body(pieces));
            assert_eq!(response.text(), "408 Request Timeout: stalled\n");
        }
    }
}

#[test]
fn forms_and_json() {
    let order = r#"{"item":"a b&é","count":2}"#;
    for client in both() {
        assert_eq!(client.post_form("/form", &[("item", "a b&é"), ("count", "2")]).text(), order);
        assert_eq!(client.post_form("/form", &[("item", "a")]).status(), 400);
        assert_eq!(client.post_form("/form", &[("item", "a"); 6]).status(), 413);
        assert_eq!(client.post("/form", "text/plain", "item=a&count=2").status(), 415);
        for content_type in ["Application/JSON; charset=utf-8", "application/order+json"] {
            assert_eq!(
                client.post("/json", content_type, format!("\u{feff}{order}")).text(),
                order
            );
        }
        assert_eq!(client.post("/json", "application/json", "{").status(), 400);
        assert_eq!(client.post("/json", "text/plain", order).status(), 415);
    }
}

#[test]
fn a_large_part_spills_and_is_saved_whole() {
    let folder = tempfile::TempDir::new().unwrap();
    let saved = folder.path().join("saved");
    let mut random = fastrand::Rng::with_seed(2);
    let near_misses = b"\r\n--edg".iter().cycle().filter(|_| random.u8(..) > 20);
    let data: Vec<u8> = near_misses.take(300_000).copied().collect();
    let parts = [(r#"name="note""#, &b"hi"[..]), (r#"name="f"; filename="../up/a.bin""#, &data)];
    for client in both_with(|| Client::builder().param("save", saved.to_str().unwrap())) {
        for piece in [61, 1 << 20] {
            let response =
                post(&client, "/upload", MULTIPART, in_pieces(&multipart(&parts), piece));
            assert_eq!(response.text(), r#"1 on disk; note None 2; f Some("a.bin") 300000"#);
            assert!(std::fs::read(&saved).unwrap() == data);
        }
    }
}

#[test]
fn an_upload_declared_as_small_needs_no_file() {
    let app = App::new().post("/", |request| {
        let _held = request.multipart()?;
        Ok(reply::text(std::fs::read_dir(request.context().temp_dir()?)?.count().to_string()))
    });
    let client = Client::new(app).unwrap();
    let framing = multipart(&[(r#"name="f""#, b"")]).len();
    for (length, is_declared, files) in
        [(1 << 20, true, "0"), ((1 << 20) + 1, true, "1"), (100_000, false, "1")]
    {
        let body = multipart(&[(r#"name="f""#, &vec![0; length - framing])]);
        let mut request = http::Request::post("/").header("content-type", MULTIPART);
        if is_declared {
            request = request.header("content-length", length);
        }
        assert_eq!(client.send(request.body(in_pieces(&body, 9000)).unwrap()).text(), files);
    }
}

#[test]
fn uploads_are_limited_and_leave_nothing_behind() {
    let large = (r#"name="f""#, &[0; 600_000][..]);
    let whole = multipart(&[large]);
    let endless_header = [&b"--edge\r\nA: "[..], &[b'a'; 500_000]].concat();
    for client in both() {
        for (body, status) in [
            (&whole[..], 200),
            (&whole[..500_000], 400),
            (&endless_header, 400),
            (b"", 400),
            (&multipart(&[large, large]), 413),
            (&multipart(&[(r#"name="f""#, &b""[..]); 6]), 413),
        ] {
            assert_eq!(post(&client, "/upload", MULTIPART, in_pieces(body, 9000)).status(), status);
            assert_eq!(client.get("/temp").text(), "0");
        }
        let medium = multipart(&[(r#"name="f""#, &[0; 60_000][..]); 3]);
        assert!(client.post("/upload", MULTIPART, medium).text().starts_with("2 on disk"));
    }
}
