//! An upstream that accepts and never answers.

use std::net::TcpListener;

use rustix::process::Resource;
use socket2::SockRef;

use super::SuiteRun;
use super::requests::{HELLO, WORKLOAD, ask_once, get, open_connections};
use super::results::Expected;
use super::runner::{FaultRunner, Ordinary};
use super::usage::limit;
use crate::support::eventually;

/// Over half as many clients as descriptors wait on it, and then leave. Another upstream is served.
pub fn silent_upstream(suite_run: &SuiteRun) {
    let (descriptors, clients) = suite_run.pick((400, 210), (20_000, 10_100));
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    SockRef::from(&silent).listen(4096).unwrap();
    let healthy = suite_run.start(&suite_run.site(WORKLOAD));
    let server = suite_run.start(&suite_run.site(WORKLOAD));
    limit(&server, Resource::Nofile, Some(descriptors));
    assert!(server.reload(&suite_run.conf(&format!(
        "{WORKLOAD}app.other = {{ upstream = '{}', idle_connections = 0 }}\n\
         app.silent = {{ upstream = 'http://{}', connect_timeout = '1h', reply_timeout = '1h' }}",
        healthy.url("/bench"),
        silent.local_addr().unwrap()
    ))));
    server.await_status("/apps/silent/state", "running");
    server.await_status("/apps/other/state", "running");

    FaultRunner::new(suite_run, &server, Ordinary::Handler).run(|results| {
        let waiting = open_connections(&server, clients, &get("/silent/"));
        let mut held = 0;
        eventually("each client waits or is refused", || {
            let requests = &server.status()["apps"]["silent"]["requests"];
            held = requests["in_flight"].as_u64().unwrap();
            held + requests["total"].as_u64().unwrap() == clients as u64
        });
        results.require(held <= descriptors / 3, "it holds too many descriptors");
        results.require(held >= descriptors / 4, "it was refused too soon");
        for _ in 0..20 {
            results.record(&ask_once(&server, &get("/other/hello")), Expected::body(HELLO));
        }
        drop(waiting);
        server.await_status("/apps/silent/requests/in_flight", 0);
        results.require(!server.log().contains("upstream 127.0.0.1"), "an upstream was blamed");
        format!("{clients} clients come and leave, with {descriptors} descriptors; {held} waited")
    });
}
