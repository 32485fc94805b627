//! Entity tags, dates and their order of precedence.

use super::site::{Headers, LARGE, Site, noise};

const BEFORE: &str = "Sun, 09 Sep 2001 01:46:39 GMT";
const MODIFIED: &str = "Sun, 09 Sep 2001 01:46:40 GMT";
const AFTER: &str = "Sun, 09 Sep 2001 01:46:41 GMT";

#[tokio::test]
async fn conditions_apply_in_the_order_of_the_standard() {
    for length in [10, LARGE] {
        let site = Site::new();
        site.write_dated("a.bin", noise(length), 1_000_000_000_500);
        let first = site.get("/a.bin", &[]).await;
        assert_eq!(first.header("last-modified"), MODIFIED);
        let tag = first.header("etag");
        let (weak, listed) = (format!("W/{tag}"), format!("\"a,b\" , {tag}"));
        let (other, range) = ("\"other\"", ("range", "bytes=0-1"));
        let cases: [(Headers, u16); _] = [
            (&[("if-none-match", tag)], 304),
            (&[("if-none-match", &weak)], 304),
            (&[("if-none-match", &listed)], 304),
            (&[("if-none-match", other), ("if-none-match", tag)], 304),
            (&[("if-none-match", "*")], 304),
            (&[("if-none-match", "\"a,*,b\"")], 200),
            (&[("if-none-match", other), ("if-modified-since", AFTER)], 200),
            (&[("if-none-match", tag), ("if-modified-since", BEFORE)], 304),
            (&[("if-none-match", tag), range], 304),
            (&[("if-modified-since", MODIFIED)], 304),
            (&[("if-modified-since", "Sun Sep  9 01:46:41 2001")], 304),
            (&[("if-modified-since", BEFORE)], 200),
            (&[("if-modified-since", "yesterday")], 200),
            (&[("if-match", &listed)], 200),
            (&[("if-match", "*")], 200),
            (&[("if-match", &weak)], 412),
            (&[("if-match", other), ("if-none-match", tag)], 412),
            (&[("if-match", tag), ("if-unmodified-since", BEFORE)], 200),
            (&[("if-unmodified-since", BEFORE)], 412),
            (&[("if-unmodified-since", MODIFIED)], 200),
            (&[range, ("if-range", tag)], 206),
            (&[range, ("if-range", MODIFIED)], 206),
            (&[range, ("if-range", &weak)], 200),
            (&[range, ("if-range", AFTER)], 200),
            (&[("range", "bytes=99999999-"), ("if-range", other)], 200),
        ];
        for (headers, status) in cases {
            let reply = site.reply("GET", "/a.bin", headers).await.unwrap();
            assert_eq!(reply.status(), status, "{headers:?}");
        }
        let unchanged = site.ask("HEAD", "/a.bin", &[("if-none-match", tag)]).await;
        assert_eq!(
            (unchanged.header("etag"), unchanged.header("cache-control")),
            (tag, "no-cache")
        );
        assert_eq!(site.reply("HEAD", "/a.bin", &[range]).await.unwrap().status(), 200);
    }
}

#[tokio::test]
async fn the_tag_follows_the_content_and_not_the_time() {
    let site = Site::new();
    let mut tags = Vec::new();
    for (name, content, time) in [("a", "one", 0), ("b", "two", 0), ("c", "one", 9000)] {
        site.write_dated(name, content, time);
        tags.push(site.get(&format!("/{name}"), &[]).await.header("etag").to_owned());
    }
    assert_ne!(tags[0], tags[1]);
    assert_eq!(tags[0], tags[2]);
}

#[tokio::test]
async fn a_time_in_the_future_is_not_sent() {
    let site = Site::new();
    site.write_dated("a", "a", 9_000_000_000_000);
    let sent = httpdate::parse_http_date(site.get("/a", &[]).await.header("last-modified"));
    assert!(sent.unwrap() <= std::time::SystemTime::now());
}
