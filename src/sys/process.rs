//! Child processes.

use std::io::{self, Cursor, PipeWriter, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::Pid;

/// Has the child write its own id to `pipe`, as a line, before the program runs. So there is no
/// moment at which the program exists and the pipe's reader does not know of it.
pub(crate) fn announce_before_exec(command: &mut Command, mut pipe: PipeWriter) {
    let announce = move || -> io::Result<()> {
        let mut line = Cursor::new([0; 16]);
        writeln!(line, "{}", std::process::id())?;
        pipe.write_all(&line.get_ref()[..line.position() as usize])
    };
    // SAFETY: the closure formats an integer on the stack and calls getpid and write, which are
    // async-signal-safe. It neither allocates nor takes a lock.
    unsafe { command.pre_exec(announce) };
}

/// A process's group, unless it is gone or, like a kernel thread, has none.
pub(crate) fn group_of(process: Pid) -> Option<Pid> {
    // SAFETY: the call takes an integer and touches no memory.
    let group = unsafe { libc::getpgid(process.as_raw_pid()) };
    Pid::from_raw(group.max(0))
}
