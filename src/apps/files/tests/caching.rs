//! The cache answers at once, notices changes and stays bounded.

use std::fs;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::apps::files::folder::{DEFAULT_CACHE_SIZE, FILES, MISSES};
use crate::exchange::ResponseBody;
use futures_util::FutureExt;
use futures_util::future::join_all;

use super::site::{Site, noise};

#[tokio::test]
async fn no_answer_is_older_than_a_second() {
    let site = Site::new();
    site.write_dated("rewritten", "one", 1000);
    site.write("removed", "one");
    let targets = ["/rewritten", "/removed", "/added"];
    let ask_all = async || join_all(targets.map(|target| site.get(target, &[]))).await;
    ask_all().await;
    site.write_dated("rewritten", "two", 1000);
    fs::remove_file(site.path("removed")).unwrap();
    site.write("added", "new");
    // The second itself is the promise under test.
    tokio::time::sleep(Duration::from_secs(1)).await;
    let answers = ask_all().await;
    assert_eq!((answers[0].text(), answers[1].status, answers[2].text()), ("two", 404, "new"));
}

#[tokio::test]
async fn a_busy_file_is_refreshed_again_and_again() {
    let site = Site::new();
    for version in ["one", "two", "six"] {
        site.write("a", version);
        site.wait_for("/a", &[], |answer| answer.text() == version).await;
    }
}

#[tokio::test]
async fn a_crowd_shares_one_copy_and_then_needs_no_waiting() {
    let site = Site::new();
    site.write("a", noise(100_000));
    let replies = join_all((0..50).map(|_| site.reply("GET", "/a", &[]))).await;
    let mut copies: Vec<_> = (replies.iter().flatten())
        .map(|reply| match reply.body() {
            ResponseBody::Full(bytes) => bytes.as_ptr(),
            ResponseBody::Stream(_) => panic!("not held"),
        })
        .collect();
    copies.dedup();
    assert!(copies.len() < 5, "{}", copies.len());
    assert!((0..50).any(|_| site.reply("GET", "/a", &[]).now_or_never().is_some()));
}

#[tokio::test]
async fn a_folder_swapped_by_renames_has_no_gap() {
    let site = Site::new();
    site.write("a", "old");
    fs::rename(site.path(""), site.home.path().join("old")).unwrap();
    assert_eq!(site.get("/a", &[]).await.text(), "old");
    site.write("a", "new");
    site.wait_for("/a", &[], |answer| answer.text() == "new").await;
}

#[tokio::test]
async fn made_up_paths_take_bounded_memory() {
    let site = Site::new();
    let long = "n".repeat(4000);
    for number in 0..1000 {
        assert!(site.reply("GET", &format!("/{number}/{long}"), &[]).await.is_none());
    }
    let misses = MISSES.used.load(Relaxed);
    assert!((1 << 20..=2 << 20).contains(&misses), "{misses}");
    assert!(FILES.used.load(Relaxed) <= DEFAULT_CACHE_SIZE);
}
