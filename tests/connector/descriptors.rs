//! Paused downloads, and the descriptors that they hold.

use std::fs::{self, File};
use std::process::Command;

use crate::frames::{self, HEADERS, RST_STREAM, get, next_frame};
use crate::support::{Client, Server, Site, eventually};

/// Too large for the cache, and for the kernel's buffers.
const LENGTH: usize = 30 << 20;

/// Serves `/files/small`, and this many large files from `/files/0` on.
fn with_files(count: usize) -> Site {
    let site = Site::new("io_threads = 2");
    site.write("webapps/files/public/small", "small");
    for number in 0..count {
        let file = File::create(site.path(&format!("webapps/files/public/{number}"))).unwrap();
        file.set_len(LENGTH as u64).unwrap();
    }
    site
}

fn start(site: &Site, descriptors: usize) -> Server {
    let mut limited = Command::new("prlimit");
    limited.arg(format!("--nofile={descriptors}")).arg(env!("CARGO_BIN_EXE_quaycat"));
    site.start_command(limited.current_dir(site.path("")).args(Site::arguments()))
}

/// Eight HTTP/2 connections with 100 streams each, whose replies have begun and have no window.
fn pause_streams(server: &Server, path: impl Fn(u32) -> String) -> Vec<Client> {
    let pause = |connection: u32| {
        let mut client = frames::connect(server.connect(), 0);
        for stream in 0..100 {
            client.send(get(2 * stream + 1, &path(100 * connection + stream)));
            while next_frame(&mut client).0 != HEADERS {}
        }
        client
    };
    (0..8).map(pause).collect()
}

fn open_files(server: &Server) -> usize {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", server.pid())).unwrap().flatten();
    let paths = descriptors.filter_map(|descriptor| fs::read_link(descriptor.path()).ok());
    paths.filter(|path| path.parent().is_some_and(|folder| folder.ends_with("public"))).count()
}

#[test]
fn replies_of_one_file_share_a_descriptor() {
    let server = start(&with_files(1), 512);
    let paused = pause_streams(&server, |_| "/files/0".into());
    assert_eq!(server.status()["apps"]["files"]["requests"]["in_flight"], 800);
    assert_eq!(open_files(&server), 1);
    assert_eq!(server.get("/files/0").body.len(), LENGTH);
    drop(paused);
    eventually("the file is closed", || open_files(&server) == 0);
}

#[test]
fn paused_streams_of_many_files_leave_room_and_give_way() {
    let server = start(&with_files(801), 512);
    let _paused = pause_streams(&server, |number| format!("/files/{number}"));
    assert_eq!(server.get("/files/800").body.len(), LENGTH);
    assert_eq!(server.get("/files/small").text(), "small");
    eventually("the files are closed", || open_files(&server) == 0);
    assert!(server.log().matches("cannot read the static file").count() <= 2);
}

#[test]
fn paused_streams_of_a_proxied_app_leave_room_and_give_way() {
    let upstream = with_files(1).start();
    let site = Site::new(&format!("app.far.upstream = '{}'", upstream.url("/files")));
    let server = start(site.write("webapps/files/public/a", vec![1; 5 << 20]), 512);
    let mut bystander = frames::connect(server.connect(), 0);
    bystander.send(get(1, "/files/a"));
    let mut paused = pause_streams(&server, |_| "/far/0".into());
    assert_eq!(server.get("/far/small").text(), "small");
    while next_frame(&mut paused[0]).0 != RST_STREAM {}
    server.await_status("/apps/far/requests/in_flight", 0);
    // It has paused for longer, but holds nothing of that app's share.
    bystander.send(frames::window_update(1, 5 << 20));
    assert_eq!(frames::read_body(&mut bystander, 1).len(), 5 << 20);
}

#[test]
fn stalled_http_1_readers_give_way_once_the_share_is_full() {
    let server = start(&with_files(50), 128);
    let mut stalled = Vec::new();
    let refused = (0..50).map(|number| format!("/files/{number}")).find(|path| {
        let mut client = server.connect();
        let status = client.request(&format!("GET {path}"), &[]).head().status;
        stalled.push(client);
        status == 503
    });
    let refused = refused.expect("the share is under 50");
    eventually("it is served", || server.get(&refused).status == 200);
}

#[test]
fn paused_streams_of_an_isolated_app_leave_room() {
    let site = Site::new("io_threads = 2\napp.probe.isolation = 'process'");
    let server = start(site.add_probe("probe"), 512);
    let mut paused = Vec::from_iter((0..8).map(|_| frames::connect(server.connect(), 0)));
    for client in &mut paused {
        for stream in (1..200).step_by(2) {
            client.send(get(stream, "/probe/stream?bytes=999999999"));
        }
    }
    eventually("each stream is open or refused", || {
        let requests = &server.status()["apps"]["probe"]["requests"];
        requests["in_flight"].as_u64().unwrap() + requests["total"].as_u64().unwrap() >= 800
    });
    assert_eq!(server.get("/probe/hello").text(), "hello");
}
