//! What a program may listen on, what it is given, and what is kept of its output.

use std::fs;
use std::net::TcpListener;
use std::process::Command;

use crate::rig::{APPS, await_some, is_running, python_app};
use crate::support::{Server, Signal, Site, eventually, run};

fn start(keys: &str) -> Server {
    Server::start(&format!("[app.shop]\n{keys}"))
}

fn start_error(front: &Server) -> String {
    let error = || front.status()["apps"]["shop"]["error"].as_str().map(String::from);
    await_some("the start has failed", error)
}

/// A program that binds these addresses, in which `port` is the one that it was given.
fn binding(addresses: &str) -> String {
    let script = format!(
        "import os, socket, time; port = int(os.environ['PORT']); \
         kept = [socket.create_server(it) for it in [{addresses}]]; time.sleep(60)"
    );
    format!("command = ['/usr/bin/python3', '-c', {script:?}]\n")
}

#[test]
fn a_program_that_listens_beyond_loopback_is_refused_with_the_fix() {
    for keys in [
        format!(
            "command = ['gunicorn', 'shop:app']\ndirectory = {APPS:?}\nenv.PYTHONDONTWRITEBYTECODE = 1"
        ),
        binding("('', 0), ('127.0.0.1', port)"),
        binding("('', 0)"),
        binding("('', port)").replace("command = [", "command = ['setsid', '-w', "),
    ] {
        let front = start(&keys);
        let message = start_error(&front);
        assert!(message.contains("listening on 0.0.0.0:"), "{keys}: {message}");
        assert!(message.contains("--bind 127.0.0.1:{port}"), "{message}");
        assert_eq!(front.get("/shop/").status, 503);
        let port = message.split_once("0.0.0.0:").unwrap().1.split_once(',').unwrap().0;
        let listening = format!("00000000:{:04X} 00000000:0000 0A", port.parse::<u16>().unwrap());
        let is_closed = || !fs::read_to_string("/proc/net/tcp").unwrap().contains(&listening);
        eventually("it has stopped listening", is_closed);
    }
    for keys in [
        binding("('', port)") + "allow_public_listener = true",
        binding("(os.environ['HOST'], port)"),
        // It leaves the group, and so has to end by itself.
        python_app("setsid -w timeout 10"),
    ] {
        start(&keys).await_status("/apps/shop/process/state", "running");
    }
}

#[test]
fn a_program_that_listens_beyond_loopback_later_is_killed() {
    let later = "[time.sleep(0.02) for _ in iter(lambda: os.path.exists('go'), True)]; \
                 os.remove('go'); public = socket.create_server(('', 0)); time.sleep(60)";
    let front = start(&binding("('127.0.0.1', port)").replace("time.sleep(60)", later));
    front.await_status("/apps/shop/process/state", "running");
    front.site.write("go", "");
    front.await_log("killed for listening on 0.0.0.0:");
    front.await_status("/apps/shop/process/restarts", 1);
}

#[test]
fn a_listener_that_is_not_the_programs_gets_no_request_unless_that_is_allowed() {
    for is_allowed in [false, true] {
        let front = start("builtin = 'workload'");
        front.site.write(
            "server.toml",
            format!(
                "[app.shop]\ncommand = ['sh', '-c', 'echo $PORT > port; sleep 60']\n\
             allow_foreign_listener = {is_allowed}"
            ),
        );
        front.signal(Signal::HUP);
        let port = || fs::read_to_string(front.site.path("port")).ok()?.trim().parse::<u16>().ok();
        let _other = TcpListener::bind(("127.0.0.1", await_some("it has a port", port))).unwrap();
        if is_allowed {
            front.await_status("/apps/shop/process/state", "running");
        } else {
            assert!(start_error(&front).contains("a process that it did not start"));
            assert_eq!(front.get("/shop/hello").status, 200);
        }
    }
}

#[test]
fn a_process_gets_what_it_names_and_no_secret_of_another() {
    let site = Site::new(&format!(
        "executor.default.max_threads = '${{THREADS}}'\napp.bench.params.key = '${{OTHERS}}'\n\
         [app.child]\nbuiltin = 'workload'\nisolation = 'process'\nenv.SET = 'here'\n\
         [app.shop]\n{}env.SET = '${{SHOPS}}'\npass_env = ['CLOUD_*']",
        python_app("exec")
    ));
    let mut command = Command::new("prlimit");
    command.args(["--nofile=1000:", env!("CARGO_BIN_EXE_quaycat")]).args(Site::arguments());
    let variables = ["THREADS", "OTHERS", "SHOPS", "CLOUD_KEY", "UNNAMED", "NODE_ENV"];
    command.current_dir(site.path("")).envs(variables.map(|name| (name, "20")));
    let front = site.start_command(&mut command);
    let read = |app: &str, file: &str| {
        front.await_status(&format!("/apps/{app}/process/state"), "running");
        let pid = &front.status()["apps"][app]["process"]["pid"];
        fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap()
    };
    for (app, expected) in [
        ("shop", &["CLOUD_KEY", "NODE_ENV", "SET"][..]),
        ("child", &["THREADS", "CLOUD_KEY", "UNNAMED", "NODE_ENV", "SET"]),
    ] {
        let environment = format!("\0{}", read(app, "environ"));
        let has = |name: &&str| environment.contains(&format!("\0{name}="));
        assert_eq!(Vec::from_iter(variables.into_iter().chain(["SET"]).filter(has)), expected);
    }
    let limits = read("shop", "limits");
    let line = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
    assert_eq!(line.split_whitespace().next(), Some("1000"));
}

#[test]
fn no_query_or_password_that_a_program_prints_is_shown() {
    let front = start(&python_app("exec"));
    assert_eq!(front.get("/shop/a?token=sesame").status, 200);
    assert_eq!(front.get(&format!("/shop/b?{}=sesame", "x".repeat(20_000))).status, 200);
    front.await_log("GET /shop/a?... HTTP/1.1");
    eventually("both are logged", || front.log().matches("HTTP/1.1\" 200").count() == 2);
    assert!(!front.log().contains("sesame"));

    let script = "echo cannot reach postgres://ann:sesame@db/shop or http://db/?key=sesame";
    let front = start(&format!("command = ['sh', '-c', {script:?}]"));
    assert!(start_error(&front).contains("cannot reach postgres://ann:"));
    assert!(!(front.log() + &front.admin("/status").text()).contains("sesame"));
}

#[test]
fn orphans_are_reaped_when_the_server_is_process_1() {
    let unshare = || {
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--pid", "--mount-proc", "--kill-child"]);
        command
    };
    if !unshare().arg("true").status().is_ok_and(|status| status.success()) {
        return eprintln!("skipped: this user may not make a PID namespace");
    }
    let orphan = "(setsid sh -c 'until [ -e $QUAYCAT_DATA_DIR/go ]; do sleep 0.05; done' &); exec";
    let site = Site::new(&format!("[app.shop]\n{}", python_app(orphan)));
    let mut command = unshare();
    command.arg(env!("CARGO_BIN_EXE_quaycat")).args(Site::arguments()).current_dir(site.path(""));
    let front = site.start_command(&mut command);
    let children_of = |pid: u32| -> Vec<u32> {
        let pids = run(Command::new("pgrep").args(["-P", &pid.to_string()]));
        pids.lines().map(|pid| pid.parse().unwrap()).collect()
    };
    let server = children_of(front.pid())[0];
    // The program, its guard and the orphan.
    eventually("the orphan is the server's", || children_of(server).len() == 3);
    site.write("work/data/shop/go", "");
    eventually("it is reaped", || children_of(server).len() == 2);
    assert!(children_of(server).into_iter().all(is_running));
    assert_eq!(front.get("/shop/").status, 200);
}
