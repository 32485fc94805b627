//! `isolation` where there is no library to isolate.

use crate::support::{Server, Site};

#[test]
fn a_built_in_app_can_be_isolated() {
    let server = Server::start("[app.bench]\nisolation = 'process'");
    assert_eq!(server.get("/bench/hello").text(), "Hello, World!");
    server.await_status("/executors/default~1bench/completed", 1);
    assert_eq!(server.status()["executors"]["default"]["completed"], 0);
    assert!(server.admin("/metrics").text().contains("\"default/bench\""));
}

#[test]
fn a_static_app_says_why_it_cannot_be() {
    let site = Site::new("[app.docs]\nisolation = 'process'");
    let status = site.write("webapps/docs/public/index.html", "").start().status();
    assert!(status["apps"]["docs"]["error"].as_str().unwrap().contains("no code to isolate"));
}

#[test]
fn keys_that_would_do_nothing_are_mistakes() {
    let mistakes = [
        ("isolation = 'process'\nupstream = 'unix:a.sock'", "has a process of its own already"),
        ("isolation = 'proces'", "process"),
    ];
    for (keys, advice) in mistakes {
        let site = Site::new(&format!("[app.shop]\n{keys}"));
        let checked = site.quaycat().args(["check", "--conf=server.toml"]).output().unwrap();
        let said = String::from_utf8(checked.stderr).unwrap();
        assert!(!checked.status.success() && said.contains(advice), "{said}");
    }
    // Only a deploy shows whether app.toml sets `isolation`.
    let server = Server::start("app.bench.memory_limit = '1GiB'");
    server.await_log("add isolation = \"process\"");
    assert_eq!(server.get("/bench/hello").status, 503);
}

#[test]
fn a_program_that_embeds_the_server_is_not_started_again() {
    let site = Site::new(
        "connector.http.listen = '127.0.0.1:0'\nadmin.listen = '127.0.0.1:0'
        [app.bench]\nbuiltin = 'workload'\nisolation = 'process'",
    );
    let server = quaycat::Server::builder().conf(site.path("server.toml")).start().unwrap();
    let status = crate::support::Client::connect(server.address("admin").unwrap()).get("/status");
    assert!(status.text().contains("needs the `quaycat` command"), "{}", status.text());
}

#[test]
fn upstream_apps_can_be_turned_off_without_isolated_ones() {
    let server = Server::start(
        "deploy.upstream_apps = false\napp.bench.isolation = 'process'
        app.job.command = ['touch', 'ran']",
    );
    assert_eq!((server.get("/job/").status, server.get("/bench/hello").status), (503, 200));
    server.await_log("deploy.upstream_apps is false");
    assert!(!server.site.path("ran").exists());
}

#[test]
fn an_app_whose_lib_cannot_be_read_is_not_taken_for_a_static_one() {
    let site = Site::new("");
    site.write("webapps/shop/public/secret.txt", "");
    std::os::unix::fs::symlink("unmounted", site.path("webapps/shop/lib")).unwrap();
    let server = site.start();
    assert_eq!(server.get("/shop/secret.txt").status, 503);
    server.await_log("cannot read lib/");
}
