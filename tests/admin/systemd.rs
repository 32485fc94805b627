//! Readiness notification, socket activation and the example units.

use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;
use std::process::{Command, Stdio};

use rustix::process::{Pid, kill_process};

use crate::support::{Client, Daemon, PATIENCE, Signal, Site, eventually, run};

const QUAYCAT: &str = env!("CARGO_BIN_EXE_quaycat");

#[test]
fn systemd_hears_of_the_start_each_reload_and_the_stop() {
    let site = Site::new("");
    let socket = UnixDatagram::bind(site.path("notify")).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let heard = || {
        let mut message = [0; 256];
        let length = socket.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..length]).into_owned()
    };
    let mut quaycat = site.quaycat();
    quaycat.args(Site::arguments()).env("NOTIFY_SOCKET", site.path("notify"));
    let mut server = site.start_command(&mut quaycat);
    assert_eq!(heard(), "READY=1\n");
    for conf in ["", "misspelt = 1"] {
        server.reload(conf);
        assert!(heard().starts_with("RELOADING=1\nMONOTONIC_USEC="));
        assert_eq!(heard(), "READY=1\n");
    }
    server.stop();
    assert_eq!(heard(), "STOPPING=1\n");
}

#[test]
fn an_inherited_socket_serves_clients_that_came_while_no_server_ran() {
    let (site, listener) = (Site::new(""), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = listener.local_addr().unwrap();
    for _ in 0..2 {
        let mut early = Client::connect(address);
        early.request("GET /bench/hello", &[]);
        // As systemd passes it: descriptor 3, for this very process.
        let mut shell = Command::new("sh");
        shell.args([
            "-c",
            r#"LISTEN_FDS=1 LISTEN_PID=$$ exec "$@" 3<&0 </dev/null"#,
            "sh",
            QUAYCAT,
        ]);
        shell.args(Site::arguments()).arg(format!("--set=connector.http.listen={address}"));
        shell.current_dir(site.path("")).stdin(OwnedFd::from(listener.try_clone().unwrap()));
        let mut server = Daemon::start(shell.stdout(Stdio::null()));
        assert_eq!(early.reply().text(), "Hello, World!");
        kill_process(Pid::from_child(&server.0), Signal::TERM).unwrap();
        eventually("the server ends", || server.0.try_wait().unwrap().is_some());
        assert!(server.0.wait().unwrap().success());
    }
}

#[test]
fn the_example_units_are_valid() {
    let site = Site::new("");
    let service = include_str!("../../conf/quaycat.service");
    site.write("quaycat.service", service.replace("/usr/local/bin/quaycat", QUAYCAT));
    site.write("quaycat.socket", include_str!("../../conf/quaycat.socket"));
    let mut verify = Command::new("systemd-analyze");
    // With this option a warning, such as for an unknown key, is a failure too.
    verify.args(["verify", "--recursive-errors=no"]);
    run(verify.args(["quaycat.service", "quaycat.socket"].map(|unit| site.path(unit))));
}
