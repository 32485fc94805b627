//! `--pin`: the servers get the first core that this process may use, and the clients the rest.

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::Result;

pub struct Cores {
    server: CpuSet,
    clients: CpuSet,
}

impl Cores {
    pub fn divide() -> Result<Self> {
        let (mut server, mut clients) = (CpuSet::new(), sched_getaffinity(None)?);
        let first = (0..CpuSet::MAX_CPU).find(|&core| clients.is_set(core));
        let first = first.filter(|_| clients.count() > 1).ok_or("--pin needs two cores")?;
        server.set(first);
        clients.unset(first);
        Ok(Self { server, clients })
    }

    /// A process inherits the cores of the thread that starts it. Later ones get the clients'.
    pub fn start_server<T>(&self, start: impl FnOnce() -> T) -> Result<T> {
        sched_setaffinity(None, &self.server)?;
        let started = start();
        sched_setaffinity(None, &self.clients)?;
        Ok(started)
    }
}
