//! Taking stacks harms no thread, wherever it is.

use std::thread;

use crate::rig::{Profile, threads, user};
use crate::support::{Server, eventually};

#[test]
fn threads_in_malloc_and_in_system_calls_are_unharmed() {
    let server = Server::with_probe(&user());
    let kinds = ["allocate", "allocate", "clock"].into_iter().chain(["calls"; 5]);
    let begin = |kind| {
        let mut client = server.connect();
        client.request(&format!("GET /probe/busy/{kind}"), &[]);
        client
    };
    let clients: Vec<_> = kinds.map(begin).collect();
    server.await_status("/executors/default/active", clients.len());

    let mut wanted = vec![
        ("default;running;", ";probe::busy::allocate;"),
        ("default;running;", "malloc"),
        ("default;running;", ";probe::busy::read_clock;"),
        ("default;running;", ";probe::busy::make_calls;"),
        ("default;waiting;", ";probe::busy::make_calls;"),
    ];
    thread::scope(|scope| {
        let dumps = scope.spawn(|| (0..3).map(|_| threads(&server)).collect::<String>());
        eventually("each kind of stack is seen, from its handler up", || {
            let mut profile = Profile::take(&server);
            profile.0.retain(|(stack, _)| {
                stack.contains("run_worker") && stack.contains("busy::handle")
            });
            wanted.retain(|(start, frame)| profile.threads(start, frame) == 0.0);
            assert_eq!(server.get("/probe/hello").text(), "hello");
            wanted.is_empty() && dumps.is_finished()
        });
        assert!(dumps.join().unwrap().contains("at probe::busy::allocate"));
    });

    server.get("/probe/busy/stop");
    for mut client in clients {
        assert_eq!(client.reply().text(), "ok");
    }
    let timers = std::fs::read_to_string(format!("/proc/{}/timers", server.pid()));
    assert_eq!(timers.unwrap_or_default(), "");
}
