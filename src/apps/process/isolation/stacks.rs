//! Asks a child for its stacks. It answers on a socket and threads of its own, so it can do so while
//! its app is stuck.

use std::io::{self, BufReader};
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use socket2::{Domain, SockAddr, Socket, Type};

use super::ipc::{Folder, IpcConnection};
use crate::stacks::{Profile, ThreadDump, Work};

/// How long either end waits for the other to take or give a question.
const TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
pub enum StackQuery {
    /// Answered with a `ThreadDump` of the threads with these names, or of all.
    Dump(Option<Vec<String>>),
    /// Answered with an `Option<Profile>`.
    Profile(Duration),
}

/// A question that a child is working on.
pub struct PendingStacks(IpcConnection);

impl PendingStacks {
    pub fn ask(folder: fs::File, query: &StackQuery) -> io::Result<Self> {
        let folder = Folder(folder);
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        // This limits `connect` too.
        socket.set_write_timeout(Some(TIMEOUT))?;
        socket.connect(&SockAddr::unix(folder.stacks_socket())?)?;
        let mut child = IpcConnection(BufReader::new(socket.into()));
        child.send(query, None)?;
        Ok(Self(child))
    }

    pub fn answer<T: DeserializeOwned>(mut self, deadline: Instant) -> io::Result<T> {
        // An answer that is there already is taken even after the deadline.
        let left = deadline.saturating_duration_since(Instant::now()).max(TIMEOUT / 10);
        self.0.0.get_ref().set_read_timeout(Some(left))?;
        Ok(self.0.receive()?.0)
    }
}

/// Answers for as long as the child lives. The server limits how many questions it has open.
pub(super) fn serve(
    folder: &Folder,
    work: impl Fn() -> Work + Send + Sync + 'static,
) -> io::Result<()> {
    // An earlier child's.
    let _ = fs::remove_file(folder.stacks_socket());
    let (listener, work) = (UnixListener::bind(folder.stacks_socket())?, Arc::new(work));
    let accept = move || {
        for stream in listener.incoming() {
            let work = work.clone();
            let spawned = stream.and_then(|stream| {
                stream.set_read_timeout(Some(TIMEOUT))?;
                let answer = move || answer(IpcConnection(BufReader::new(stream)), &*work);
                thread::Builder::new().name("stacks".into()).spawn(answer)
            });
            if spawned.is_err() {
                thread::sleep(TIMEOUT);
            }
        }
    };
    thread::Builder::new().name("stacks-accept".into()).spawn(accept).map(drop)
}

fn answer(mut server: IpcConnection, work: impl Fn() -> Work) -> io::Result<()> {
    match server.receive()?.0 {
        StackQuery::Dump(only) => {
            server.send(&ThreadDump::of_process(work(), only.as_deref()), None)
        }
        StackQuery::Profile(duration) => server.send(&Profile::take(duration, work).ok(), None),
    }
}
