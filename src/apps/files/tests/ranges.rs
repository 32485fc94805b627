//! Ranges, from memory and from the disk.

use fastrand::Rng;

use super::site::{Answer, LARGE, Site, noise};

#[tokio::test]
async fn odd_ranges_are_clamped_refused_or_ignored() {
    let site = Site::new();
    site.write("a.txt", "0123456789");
    site.write("empty.txt", "");
    let too_many = format!("bytes={}", "99-,".repeat(201));
    for (range, status, extent) in [
        ("bytes=2-4", 206, "bytes 2-4/10"),
        ("BYTES= 2- ,", 206, "bytes 2-9/10"),
        ("bytes=-99", 206, "bytes 0-9/10"),
        ("bytes=9-99999999999999999999999", 206, "bytes 9-9/10"),
        ("bytes=20-30,1-1", 206, "bytes 1-1/10"),
        ("bytes=10-", 416, "bytes */10"),
        ("bytes=-0", 416, "bytes */10"),
        ("bytes=99999999999999999999999-", 416, "bytes */10"),
        ("bytes=4-2", 200, ""),
        ("bytes=+1-2", 200, ""),
        ("bytes=-", 200, ""),
        ("bytes=", 200, ""),
        ("lines=1-2", 200, ""),
        ("bytes=0-,0-", 200, ""),
        (&too_many, 200, ""),
    ] {
        let answer = site.get("/a.txt", &[("range", range)]).await;
        assert_eq!((answer.status, answer.header("content-range")), (status, extent), "{range}");
    }
    assert_eq!(site.get("/empty.txt", &[("range", "bytes=0-")]).await.status, 200);
}

#[tokio::test]
async fn random_ranges_give_exactly_their_bytes() {
    let mut random = Rng::with_seed(9110);
    let site = Site::new();
    for (length, rounds) in [(1, 100), (7, 400), (3000, 400), (LARGE, 40)] {
        let content = noise(length);
        let target = format!("/{length}.bin");
        site.write(&target[1..], &content);
        for _ in 0..rounds {
            let (items, expected): (Vec<_>, Vec<_>) =
                (0..random.usize(1..4)).map(|_| random_item(&mut random, length)).unzip();
            let expected: Vec<(usize, usize)> = expected.into_iter().flatten().collect();
            let header = format!("bytes={}", items.join(", "));
            let answer = site.get(&target, &[("range", &header)]).await;
            let total: usize = expected.iter().map(|(first, last)| last + 1 - first).sum();
            if expected.is_empty() {
                assert_eq!(answer.status, 416, "{header}");
            } else if total > length {
                assert!(answer.status == 200 && answer.body == content, "{header}");
            } else {
                let expected = expected.into_iter().map(|(first, last)| {
                    (format!("bytes {first}-{last}/{length}"), &content[first..=last])
                });
                assert!(answer.status == 206 && expected.eq(parts(&answer)), "{header}");
            }
        }
    }
}

/// An item of the header, and the first and last byte that it means.
fn random_item(random: &mut Rng, length: usize) -> (String, Option<(usize, usize)>) {
    let first = random.usize(..length + length / 4 + 2);
    let last = first + random.usize(..=length / 3);
    match random.u8(..4) {
        0 => (format!("-{first}"), (first > 0).then(|| (length - first.min(length), length - 1))),
        1 => (format!("{first}-"), (first < length).then_some((first, length - 1))),
        _ => (format!("{first}-{last}"), (first < length).then_some((first, last.min(length - 1)))),
    }
}

/// The `Content-Range` and bytes of each part.
fn parts(answer: &Answer) -> Vec<(String, &[u8])> {
    let kind = answer.header("content-type");
    let Some(boundary) = kind.strip_prefix("multipart/byteranges; boundary=") else {
        return vec![(answer.header("content-range").into(), &answer.body)];
    };
    let opening = format!("\r\n--{boundary}\r\nContent-Type: application/octet-stream\r\n");
    let (mut rest, mut parts) = (&answer.body[..], Vec::new());
    while let Some(part) = rest.strip_prefix(opening.as_bytes()) {
        let end = part.windows(4).position(|four| four == b"\r\n\r\n").unwrap();
        let range = str::from_utf8(&part[..end]).unwrap().strip_prefix("Content-Range: ").unwrap();
        let ends: Vec<usize> = range.split([' ', '-', '/']).flat_map(str::parse).collect();
        let bytes;
        (bytes, rest) = part[end + 4..].split_at(ends[1] + 1 - ends[0]);
        parts.push((range.into(), bytes));
    }
    assert_eq!(rest, format!("\r\n--{boundary}--\r\n").as_bytes());
    parts
}
