//! What the server's threads ask of the kernel's scheduler.

use std::fs;
use std::process::Command;

use crate::support::{ADMIN_PASSWORD, Client, Server, Site, basic, eventually, hash_password};

const USUAL: u32 = 0;
const BATCH: u32 = 3;

/// The niceness and policy of each of a process's threads whose name starts with `prefix`.
fn threads(pid: u32, prefix: &str) -> Vec<(i32, u32)> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    let lines = threads.filter_map(|task| fs::read_to_string(task.ok()?.path().join("stat")).ok());
    let read = |line: String| {
        let fields: Vec<&str> = line.split(' ').collect();
        (fields[18].parse().unwrap(), fields[40].parse().unwrap())
    };
    lines.filter(|line| line.contains(&format!("({prefix}"))).map(read).collect()
}

fn workers(server: &Server) -> Vec<(i32, u32)> {
    threads(server.pid(), "default-exec-")
}

fn are_usual(pid: u32, prefix: &str) -> bool {
    let threads = threads(pid, prefix);
    !threads.is_empty() && threads.iter().all(|(_, policy)| *policy == USUAL)
}

fn process_of(server: &Server, app: &str) -> u32 {
    server.status()["apps"][app]["process"]["pid"].as_u64().unwrap() as u32
}

#[test]
fn scheduling_false_leaves_every_thread_as_it_is_in_children_too() {
    let site = Site::new("scheduling = false\napp.probe.isolation = 'process'");
    let server = site.add_probe("probe").start();
    assert_eq!(["/bench/hello", "/probe/hello"].map(|path| server.get(path).status), [200; 2]);
    assert!(are_usual(server.pid(), "") && are_usual(process_of(&server, "probe"), ""));
}

#[test]
fn admin_threads_and_what_they_start_are_on_the_usual_policy() {
    let conf =
        format!("deploy.watch = false\nadmin.users.ops = '{}'", hash_password(ADMIN_PASSWORD));
    let server = Server::start(&conf);
    let conf = format!("{conf}\napp.probe.isolation = 'process'\nexecutor.more.kind = 'jdk'");
    server.site.add_probe("probe").write("server.toml", conf);
    let mut admin = Client::connect(server.address("admin"));
    assert_eq!(admin.request("POST /reload", &[&basic("ops", ADMIN_PASSWORD)]).reply().status, 200);
    assert_eq!(server.get("/probe/hello").status, 200);
    assert!(are_usual(server.pid(), "admin") && are_usual(server.pid(), "more-manager"));
    let main_thread = fs::read_to_string(format!("/proc/{}/stat", process_of(&server, "probe")));
    assert_eq!(main_thread.unwrap().split(' ').nth(40), Some("0"));
}

#[test]
fn workers_run_in_batches_at_the_niceness_that_they_were_given() {
    let site = Site::new("executor.default.min_threads = 2");
    let mut command = Command::new("nice");
    command.args(["-n", "1", env!("CARGO_BIN_EXE_quaycat")]).args(Site::arguments());
    let server = site.start_command(command.current_dir(site.path("")));
    let niceness = (rustix::process::getpriority_process(None).unwrap() + 1).min(19);
    eventually("both have started", || workers(&server) == [(niceness, BATCH); 2]);
}

#[test]
fn workers_ask_to_wake_promptly_while_others_hold_every_core() {
    let computing = 4 * std::thread::available_parallelism().unwrap().get();
    let threads = 2 * computing;
    let server = Server::start(&format!(
        "executor.default = {{ min_threads = {threads}, max_threads = {threads} }}"
    ));
    let count = |wanted| workers(&server).iter().filter(|(_, policy)| *policy == wanted).count();
    eventually("all have started", || count(BATCH) == threads);
    let mut clients: Vec<_> = (0..computing).map(|_| server.connect()).collect();
    for client in &mut clients {
        client.request("GET /bench/cpu?rounds=10000000000", &[]);
    }
    server.await_status("/executors/default/active", computing);
    let mut quick: Vec<_> = (0..computing).map(|_| server.connect()).collect();
    eventually("a spare worker is prompt", || {
        for _ in 0..20 {
            quick.iter_mut().for_each(|client| _ = client.request("GET /bench/hello", &[]));
            assert!(quick.iter_mut().all(|client| client.reply().status == 200));
        }
        count(USUAL) > 0
    });
}
