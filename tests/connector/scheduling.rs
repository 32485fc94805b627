//! What the server's threads ask of the kernel's scheduler.

use std::fs;
use std::process::Command;

use crate::support::{Server, Site, eventually};

const USUAL: u32 = 0;
const BATCH: u32 = 3;

/// The niceness and policy of each worker.
fn workers(server: &Server) -> Vec<(i32, u32)> {
    let threads = fs::read_dir(format!("/proc/{}/task", server.pid())).unwrap();
    let lines = threads.filter_map(|task| fs::read_to_string(task.ok()?.path().join("stat")).ok());
    let read = |line: String| {
        let fields: Vec<&str> = line.split(' ').collect();
        (fields[18].parse().unwrap(), fields[40].parse().unwrap())
    };
    lines.filter(|line| line.contains("(default-exec-")).map(read).collect()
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
