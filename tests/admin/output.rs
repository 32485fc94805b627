//! What the process prints, and that nothing waits for whoever reads it.

use std::fs;

use rustix::process::{Pid, kill_process};

use crate::support::{Server, Signal, Site, UnreadServer, eventually};

#[test]
fn panics_and_printing_are_served_and_sigterm_stops_while_nobody_reads() {
    let site = Site::new("app.apart.isolation = 'process'");
    let server = UnreadServer::spawn(site.add_probe("probe").add_probe("apart"));
    for app in ["probe", "apart"].repeat(220) {
        assert_eq!(server.get(&format!("/{app}/panic")), 500);
        assert_eq!(server.get(&format!("/{app}/print?bytes=2000")), 200);
    }
    server.stop();
}

#[test]
fn a_start_that_fails_ends_while_nobody_reads() {
    assert_eq!(UnreadServer::spawn(&Site::new("misspelt = 1")).exit_code(), Some(1));
}

#[test]
fn what_an_app_prints_is_in_the_server_log_up_to_its_last_words() {
    for (end, code) in [("exit", Some(3)), ("abort", None)] {
        let mut server = Server::with_probe("log.format = 'json'");
        assert_eq!(server.get("/probe/print?bytes=3").status, 200);
        server.await_log(r#""target":"stdout","message":"xxx""#);
        server.await_log("a thread of the probe's was asked to");
        server.connect().request(&format!("GET /probe/print?bytes=1&end={end}"), &[]);
        assert_eq!(server.wait().code(), code);
        server.await_log(&format!(r#""target":"stderr","message":"about to {end}""#));
    }
}

#[test]
fn a_log_may_name_a_standard_stream_as_its_file() {
    let server = Server::start("log.file = '/dev/stderr'\naccess_log.file = '/dev/stdout'");
    server.signal(Signal::USR1);
    assert!(server.reload("log.file = '/dev/stderr'\naccess_log.file = '/dev/stdout'"));
    server.get("/bench/hello");
    eventually("the request is logged", || server.banner().contains("GET /bench/hello"));
    assert!(!server.log().contains("stdout:") && !server.log().contains("stderr:"));
}

#[test]
fn sigusr1_reopens_the_logs_and_does_nothing_else() {
    let conf = "deploy.watch = false\napp.probe.isolation = 'process'
                log.file = 'server.log'\naccess_log.file = 'access.log'";
    let server = Server::with_probe(conf);
    let site = &server.site;
    site.write("webapps/staged/public/index.html", "").write("server.toml", "misspelt = 1");
    for log in ["server.log", "access.log"] {
        fs::rename(site.path(log), site.path(&format!("{log}.1"))).unwrap();
    }
    let child = server.status()["apps"]["probe"]["process"]["pid"].clone();
    kill_process(Pid::from_raw(child.as_i64().unwrap() as i32).unwrap(), Signal::USR1).unwrap();
    server.signal(Signal::USR1);
    eventually("both are new", || {
        site.path("server.log").exists() && site.path("access.log").exists()
    });

    assert_eq!([server.get("/probe/hello").status, server.get("/staged/").status], [200, 404]);
    let read = || fs::read_to_string(site.path("access.log")).unwrap();
    eventually("requests are logged there", || read().contains("/staged/"));
    let status = server.status();
    assert!(status["last_reload"].is_null());
    assert_eq!(status["apps"]["probe"]["process"]["pid"], child);
}
