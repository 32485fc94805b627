//! Precompressed files, and files that the server compresses.

use std::collections::HashSet;

use super::site::{LARGE, Site, noise, prose};

#[tokio::test]
async fn precompressed_files_are_negotiated_each_with_its_own_tag() {
    let site = Site::new();
    for suffix in ["", ".br", ".gz", ".zst"] {
        site.write_dated(&format!("a.js{suffix}"), format!("js{suffix}"), 5000);
    }
    let mut tags = HashSet::new();
    for (accepted, encoding, content) in [
        ("gzip, deflate, br, zstd", "br", "js.br"),
        ("gzip, br;q=0.5", "gzip", "js.gz"),
        ("zstd", "zstd", "js.zst"),
        ("deflate", "", "js"),
    ] {
        let accepts = ("accept-encoding", accepted);
        let answer = site.get("/a.js", &[accepts]).await;
        assert_eq!((answer.header("content-encoding"), answer.text()), (encoding, content));
        assert_eq!(answer.header("content-type"), "text/javascript; charset=utf-8");
        assert!(tags.insert(answer.header("etag").to_owned()));
        let again = site.get("/a.js", &[accepts, ("if-none-match", answer.header("etag"))]).await;
        assert_eq!(again.status, 304);
        assert_eq!([answer.header("vary"), again.header("vary")], ["Accept-Encoding"; 2]);
    }
    let part = site.get("/a.js", &[("accept-encoding", "br"), ("range", "bytes=1-")]).await;
    assert_eq!((part.status, part.text(), part.header("content-encoding")), (206, "s", ""));
    assert_eq!(site.get("/a.js.gz", &[]).await.header("content-encoding"), "");
}

#[tokio::test]
async fn a_precompressed_file_older_than_its_source_is_not_sent() {
    let site = Site::new();
    let accepts = [("accept-encoding", "gzip")];
    for (time, sent) in [(4999, "plain"), (5400, "plain"), (5000, "gz"), (5500, "gz"), (9001, "gz")]
    {
        site.write_dated(&format!("{time}"), "plain", 5500);
        site.write_dated(&format!("{time}.gz"), "gz", time);
        assert_eq!(site.get(&format!("/{time}"), &accepts).await.text(), sent, "{time}");
    }
    site.write("9001", "edited");
    site.wait_for("/9001", &accepts, |answer| answer.text() == "edited").await;
}

#[tokio::test]
async fn text_is_compressed_whatever_its_size() {
    let site = Site::with("", "enabled = true");
    for length in [5000, LARGE] {
        let (content, target) = (prose(length), format!("/{length}.css"));
        site.write(&target[1..], &content);
        let mut tags = HashSet::new();
        for encoding in ["", "gzip", "br", "zstd"] {
            let accepts = ("accept-encoding", encoding);
            let answer = site.get(&target, &[accepts]).await;
            assert_eq!(answer.header("content-encoding"), encoding);
            assert_eq!(answer.header("vary"), "Accept-Encoding");
            assert!(answer.decoded() == content);
            assert!(encoding.is_empty() || answer.body.len() < length / 4);
            assert!(tags.insert(answer.header("etag").to_owned()));
            let again = [accepts, ("if-none-match", answer.header("etag"))];
            assert_eq!(site.get(&target, &again).await.status, 304);
        }
    }
}

#[tokio::test]
async fn what_would_not_gain_is_sent_as_it_is() {
    let site = Site::with("cache_control_for = { '/raw.txt' = 'no-transform' }", "enabled = true");
    for (name, content) in [
        ("small.txt", prose(1023)),
        ("photo.png", prose(5000)),
        ("noise.txt", noise(5000)),
        ("raw.txt", prose(5000)),
    ] {
        site.write(name, &content);
        let answer = site.get(&format!("/{name}"), &[("accept-encoding", "gzip")]).await;
        assert!(answer.header("content-encoding").is_empty() && answer.body == content, "{name}");
    }
}
