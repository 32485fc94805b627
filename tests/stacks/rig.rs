//! Threads that are held at a known place, and the two ways to look at them.

use crate::support::matrix::{Call, Cell, Fixture, Handlers};
use crate::support::{ADMIN_PASSWORD, Gate, Held, Server, hash_password, run};

/// A line of the conf that lets [`Server::admin`] in.
pub fn user() -> String {
    format!("admin.users.ops = '{}'", hash_password(ADMIN_PASSWORD))
}

/// The path of a handler that keeps its thread at a gate, and the function in which it waits.
pub fn blocking_handler(cell: Cell) -> (&'static str, &'static str) {
    match cell.handlers {
        Handlers::Blocking => ("/probe/hold", "probe::wait_at"),
        Handlers::Async => ("/probe/block", "async_probe::options::Options::block"),
    }
}

pub fn hold(fixture: &Fixture, path: &str) -> (Box<dyn Call>, Held) {
    let gate = Gate::default();
    (fixture.begin_get(&gate.on(path)), gate.arrival())
}

/// What `quaycat threads` prints.
pub fn threads(server: &Server) -> String {
    run(server.site.quaycat().args(["threads", "--conf=server.toml"]))
}

/// Each folded stack, with the mean number of threads in it.
pub struct Profile(pub Vec<(String, f64)>);

impl Profile {
    pub fn take(server: &Server) -> Self {
        let reply = server.admin("/profile?seconds=1");
        assert_eq!(reply.status, 200, "{}", reply.text());
        let rounds: f64 = reply.header("quaycat-samples").unwrap().parse().unwrap();
        let parse = |line: &str| {
            let (stack, count) = line.rsplit_once(' ').unwrap();
            (stack.to_owned(), count.parse::<f64>().unwrap() / rounds)
        };
        Self(reply.text().lines().map(parse).collect())
    }

    pub fn threads(&self, start: &str, frame: &str) -> f64 {
        let matching = self.0.iter().filter(|(it, _)| it.starts_with(start) && it.contains(frame));
        matching.map(|(_, threads)| threads).sum()
    }
}
