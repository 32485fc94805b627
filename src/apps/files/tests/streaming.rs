//! Large files, and what happens when they change while being sent.

use std::fs::{self, File};

use crate::exchange::ResponseBody;
use http_body::Body;
use http_body_util::BodyExt;

use super::site::{Headers, LARGE, Site, noise};

/// Starts a download, and gives what has come so far and the rest.
async fn start(site: &Site, headers: Headers<'_>) -> (Vec<u8>, ResponseBody) {
    site.write_dated("big.txt", noise(LARGE), 5000);
    let mut body = site.reply("GET", "/big.txt", headers).await.unwrap().into_body();
    (body.frame().await.unwrap().unwrap().into_data().unwrap().into(), body)
}

#[tokio::test]
async fn a_file_cut_or_overwritten_midway_fails() {
    for accepted in ["identity", "zstd"] {
        for new_length in [0, LARGE - 1, LARGE, LARGE + 1] {
            let site = Site::with("", "enabled = true");
            let (_, mut rest) = start(&site, &[("accept-encoding", accepted)]).await;
            site.write("big.txt", vec![0; new_length]);
            assert!((&mut rest).collect().await.is_err(), "{accepted} {new_length}");
            assert!(rest.frame().await.unwrap().is_err());
        }
    }
}

#[tokio::test]
async fn a_file_replaced_by_a_rename_is_finished_and_the_new_one_follows() {
    let site = Site::new();
    let (mut received, rest) = start(&site, &[]).await;
    site.write("new", "short");
    fs::rename(site.path("new"), site.path("big.txt")).unwrap();
    received.extend(rest.collect().await.unwrap().to_bytes());
    assert!(received == noise(LARGE));
    assert_eq!(site.get("/big.txt", &[]).await.text(), "short");
}

#[test]
fn stalled_downloads_hold_no_thread_and_one_piece_at_most() {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().max_blocking_threads(1).build().unwrap().block_on(async {
        let site = Site::new();
        File::create(site.path("huge.bin")).unwrap().set_len(5 << 30).unwrap();
        let mut stalled = Vec::new();
        for _ in 0..20 {
            let mut body = site.reply("GET", "/huge.bin", &[]).await.unwrap().into_body();
            assert_eq!(body.size_hint().exact(), Some(5 << 30));
            assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap().len(), 16 << 10);
            stalled.push(body);
        }
        let tail = site.get("/huge.bin", &[("range", "bytes=-2")]).await;
        assert_eq!(tail.header("content-range"), "bytes 5368709118-5368709119/5368709120");
    });
}
