//! Live connections to an app with `isolation = "process"`.

use rustix::process::{Pid, kill_process};

use crate::rig::{BINARY, CLOSE, PING, PONG, Socket, frame, listen};
use crate::support::{Client, Server, Signal};

const ISOLATED: &str = "app.bench.isolation = 'process'";

fn connect(server: &Server) -> (Socket, Client) {
    let mut socket = Socket::upgrade(server, "/bench/ws");
    assert_eq!(socket.say("hello").text(), "hello");
    (socket, listen(server, "/bench/events"))
}

#[track_caller]
fn assert_asked_to_leave((mut socket, mut events): (Socket, Client)) {
    assert_eq!(socket.close_code(), 1001);
    while !events.chunk().unwrap().is_empty() {}
}

#[test]
fn messages_pings_and_a_close_pass_through() {
    let server = Server::start(ISOLATED);
    assert!(server.status()["apps"]["bench"]["process"]["pid"].is_u64());
    let (mut socket, _events) = connect(&server);
    let large: Vec<u8> = (0..=255).cycle().take(70_000).collect();
    socket.0.send(frame(BINARY, &large));
    assert_eq!(socket.message(), (BINARY, large));
    socket.0.send(frame(PING, "there?"));
    assert_eq!(socket.message(), (PONG, b"there?".into()));
    socket.0.send(frame(CLOSE, b"\x03\xe8"));
    assert_eq!(socket.message(), (CLOSE, b"\x03\xe8".into()));
    assert!(socket.0.is_closed());
}

#[test]
fn a_redeploy_and_a_stop_end_them_cleanly() {
    let mut server = Server::start(ISOLATED);
    let old = connect(&server);
    server.site.write("server.toml", format!("{ISOLATED}\napp.bench.params.version = 2"));
    server.signal(Signal::HUP);
    assert_asked_to_leave(old);
    let new = connect(&server);
    server.signal(Signal::TERM);
    assert_asked_to_leave(new);
    assert!(server.wait().success());
}

#[test]
fn a_crash_cuts_them_and_a_client_can_come_back() {
    let server = Server::start(ISOLATED);
    let (mut socket, mut events) = connect(&server);
    let child = server.status()["apps"]["bench"]["process"]["pid"].as_i64().unwrap();
    kill_process(Pid::from_raw(child as i32).unwrap(), Signal::KILL).unwrap();
    assert!(socket.0.is_closed() && events.is_closed());
    server.await_status("/apps/bench/process/restarts", 1);
    connect(&server);
}
