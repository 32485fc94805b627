//! What the supervisor reports of programs that fail.

use serde_json::Value;

use crate::rig::{await_some, is_running, kill, python_app};
use crate::support::{Server, eventually};

fn start(keys: &str) -> Server {
    Server::start(&format!("[app.shop]\n{keys}"))
}

fn await_process(front: &Server, is_awaited: impl Fn(&Value) -> bool) -> Value {
    let process = || Some(front.status()["apps"]["shop"]["process"].take()).filter(&is_awaited);
    await_some("the process is as awaited", process)
}

fn pid(process: &Value) -> u32 {
    process["pid"].as_u64().unwrap().try_into().unwrap()
}

#[test]
fn a_failed_start_says_why() {
    for (keys, words) in [
        ("command = 'no-such-program'", "cannot run `no-such-program`: No such file"),
        ("command = 'true'\ndirectory = '/no/such'", "/no/such is not a folder"),
        ("command = ['sleep', '60']\nstart_timeout = '100ms'", "not listening on 127.0.0.1:"),
        (
            r#"command = ['sh', '-c', 'echo one; printf "t\033wo" >&2; exit 3']"#,
            "exit status: 3\n  one\n  t\\u{1b}wo",
        ),
        ("command = ['seq', '100000']", "exit status: 0\n  99991\n"),
    ] {
        let front = start(keys);
        let error = || front.status()["apps"]["shop"]["error"].as_str().map(String::from);
        let message = await_some("the start has failed", error);
        assert!(message.contains(words), "{keys}: {message}");
    }
}

#[test]
fn a_program_that_dies_is_restarted_and_one_that_is_undeployed_is_reaped() {
    let front = start(&python_app("exec"));
    let first = await_process(&front, |now| now["state"] == "running");
    assert_eq!((&first["restarts"], &first["last_exit"]), (&0.into(), &Value::Null));
    kill(pid(&first));
    let second = await_process(&front, |now| now["restarts"] == 1 && now["state"] == "running");
    assert_eq!(second["last_exit"], "signal: 9 (SIGKILL)");
    assert!(front.reload(""));
    let folder = format!("/proc/{}", pid(&second));
    eventually("it is reaped", || !std::fs::exists(&folder).unwrap());
}

#[test]
fn a_program_that_ignores_sigterm_is_killed() {
    let front = start(&(python_app("trap '' TERM;") + "stop_timeout = '100ms'"));
    let pid = pid(&await_process(&front, |now| now["state"] == "running"));
    assert!(front.reload(""));
    front.await_log("did not stop within 100ms");
    eventually("it is killed", || !is_running(pid));
}

#[test]
fn the_memory_limit_counts_the_whole_group() {
    let hog = r#"/usr/bin/python3 -c "import time; kept = b'x' * (200 << 20); time.sleep(60)" &"#;
    let folder = tempfile::tempdir().unwrap();
    let gate = folder.path().join("gate");
    let script = format!("until [ -e {} ]; do sleep 0.01; done && {hog}", gate.display());
    let front = start(&(python_app(&script) + "memory_limit = '100MiB'"));
    await_process(&front, |now| now["state"] == "running");
    std::fs::write(gate, "").unwrap();
    let last_exit =
        await_process(&front, |now| now["last_exit"].is_string())["last_exit"].to_string();
    assert!(last_exit.contains("over its memory limit of 100.0 MiB"), "{last_exit}");
}
