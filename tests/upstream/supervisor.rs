//! The supervisor's own account of programs that fail.

use quaycat::internal::{Backend, ProcessState, ProcessStatus};

use crate::rig::{await_some, is_running, kill, python_app};

fn start(keys: &str) -> Result<Backend, String> {
    let settings = crate::settings::read(keys).unwrap().unwrap();
    Backend::start("shop", &settings).map_err(|error| error.to_string())
}

fn await_status(backend: &Backend, is_awaited: impl Fn(&ProcessStatus) -> bool) -> ProcessStatus {
    await_some("the status is as awaited", || backend.process().filter(&is_awaited))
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
        let message = start(keys).err().unwrap();
        assert!(message.contains(words), "{keys}: {message}");
    }
}

#[test]
fn a_program_that_dies_is_restarted_and_one_that_is_dropped_is_reaped() {
    let backend = start(&python_app("exec")).unwrap();
    let first = backend.process().unwrap();
    assert_eq!((first.state, first.restarts, first.last_exit), (ProcessState::Running, 0, None));
    kill(first.pid.unwrap());
    let second =
        await_status(&backend, |now| now.restarts == 1 && now.state == ProcessState::Running);
    assert_eq!(second.last_exit.unwrap(), "signal: 9 (SIGKILL)");
    drop(backend);
    assert!(!std::fs::exists(format!("/proc/{}", second.pid.unwrap())).unwrap());
}

#[test]
fn a_program_that_ignores_sigterm_is_killed() {
    let backend = start(&(python_app("trap '' TERM;") + "stop_timeout = '100ms'")).unwrap();
    let pid = backend.process().unwrap().pid.unwrap();
    drop(backend);
    assert!(!is_running(pid));
}

#[test]
fn the_memory_limit_counts_the_whole_group() {
    let hog = r#"/usr/bin/python3 -c "import time; kept = b'x' * (200 << 20); time.sleep(60)" &"#;
    let folder = tempfile::tempdir().unwrap();
    let gate = folder.path().join("gate");
    let script = format!("until [ -e {} ]; do sleep 0.01; done && {hog}", gate.display());
    let backend = start(&(python_app(&script) + "memory_limit = '100MiB'")).unwrap();
    std::fs::write(gate, "").unwrap();
    let last_exit = await_status(&backend, |now| now.last_exit.is_some()).last_exit.unwrap();
    assert!(last_exit.contains("over its memory limit of 100.0 MiB"), "{last_exit}");
}
