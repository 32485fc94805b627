//! A program and all that it starts, as one process group that cannot outlive the server.
//!
//! Beside each group runs a guard: a shell that waits on a pipe which only the server holds open.
//! However the server ends, the kernel closes the pipe, and the guard kills the group. The group's
//! leader is reaped only after the last signal is sent, so its id cannot have been reused.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::{self, ErrorKind, PipeWriter};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, kill_process_group, waitpgid};

use crate::sys::{self, ProcessUsage};

/// Ignores the signals that a terminal or a service manager sends to everything at once.
const GUARD: &str =
    r#"trap "" HUP INT QUIT TERM USR1; read group || exit; read _; kill -s KILL -- "-$group""#;

/// Set by systemd for the server alone. A child that saw these would answer in its place.
pub const SERVICE_VARIABLES: [&str; 6] = [
    "NOTIFY_SOCKET",
    "WATCHDOG_PID",
    "WATCHDOG_USEC",
    "LISTEN_PID",
    "LISTEN_FDS",
    "LISTEN_FDNAMES",
];

/// A running process group. Dropping it kills it.
pub(super) struct ProcessGroup {
    leader: Child,
    /// Taken when the group is killed.
    guard: Option<Guard>,
}

/// The sockets that a program's processes have open.
#[derive(Default)]
pub(super) struct HeldSockets {
    pub inodes: HashSet<u64>,
    /// Whether one of them does not show its own, as when it has changed its user.
    pub has_hidden: bool,
}

struct Guard {
    shell: Child,
    pipe: PipeWriter,
}

impl ProcessGroup {
    /// Starts `command` as the leader of a new group, with all its output going to `output`.
    pub fn spawn(mut command: Command, output: &PipeWriter) -> io::Result<Self> {
        let guard = Guard::spawn()?;
        for name in SERVICE_VARIABLES {
            command.env_remove(name);
        }
        command.stdout(output.try_clone()?).stderr(output.try_clone()?).process_group(0);
        sys::announce_before_exec(&mut command, guard.pipe.try_clone()?);
        let leader = command.spawn().map_err(|error| spawn_error(&command, &error))?;
        Ok(Self { leader, guard: Some(guard) })
    }

    pub fn id(&self) -> Pid {
        Pid::from_child(&self.leader)
    }

    pub fn signal(&self, signal: Signal) {
        // This fails only if nobody is left.
        let _ = kill_process_group(self.id(), signal);
    }

    /// Whether every process has exited, reaped or not.
    pub fn has_exited(&self) -> bool {
        // The state follows the name, which is in brackets and may hold anything.
        let is_dead = |stat: String| {
            stat.rsplit_once(") ").is_some_and(|(_, rest)| rest.starts_with(['Z', 'X']))
        };
        self.read_each("stat").all(is_dead)
    }

    /// Resident bytes that are neither files nor shared memory, summed over the group.
    pub fn private_memory(&self) -> u64 {
        let private_pages = |statm: String| {
            let mut pages = statm.split(' ').skip(1).map_while(|field| field.parse::<u64>().ok());
            pages.next()?.checked_sub(pages.next()?)
        };
        let pages: u64 = self.read_each("statm").filter_map(private_pages).sum();
        pages * rustix::param::page_size() as u64
    }

    /// The group's processes, and their descendants that have made groups of their own.
    fn with_descendants(&self) -> Vec<(Pid, PathBuf)> {
        let (mut found, mut others) = (Vec::new(), HashMap::<u64, Vec<_>>::new());
        for (process, folder) in processes() {
            // One that has exited has no memory, and does not show its descriptors.
            let usage = ProcessUsage::read(&folder).filter(|usage| usage.resident_bytes > 0);
            if let Some(ProcessUsage { parent, .. }) = usage {
                let is_member = sys::group_of(process) == Some(self.id());
                let list = if is_member { &mut found } else { others.entry(parent).or_default() };
                list.push((process, folder));
            }
        }
        let mut next = 0;
        while let Some(&(process, _)) = found.get(next) {
            found.extend(others.remove(&(process.as_raw_pid() as u64)).unwrap_or_default());
            next += 1;
        }
        found
    }

    /// Also reaches the descendants that have left the group.
    pub fn kill_descendants(&self) {
        for (process, _) in self.with_descendants() {
            let _ = kill_process(process, Signal::KILL);
        }
    }

    /// The sockets of the group and its descendants.
    pub fn sockets(&self) -> HeldSockets {
        let mut held = HeldSockets::default();
        for (_, folder) in self.with_descendants() {
            let targets = fs::read_dir(folder.join("fd")).map(|descriptors| {
                descriptors.flatten().map(|descriptor| fs::read_link(descriptor.path())).collect()
            });
            for target in targets.unwrap_or_else(|error| vec![Err(error)]) {
                match target {
                    Ok(target) => held.inodes.extend(socket_inode(&target.to_string_lossy())),
                    Err(error) => held.has_hidden |= error.kind() == ErrorKind::PermissionDenied,
                }
            }
        }
        held
    }

    /// Kills what is left of the group, and says how its leader ended.
    pub fn kill(&mut self) -> io::Result<ExitStatus> {
        if let Some(guard) = self.guard.take() {
            self.signal(Signal::KILL);
            // In case the leader has moved itself to another group.
            let _ = self.leader.kill();
            drop(guard);
            self.leader.wait()?;
            // Where the server is process 1, the leader's orphans become its children.
            while let Ok(_) | Err(Errno::INTR) = waitpgid(self.id(), WaitOptions::empty()) {}
        }
        self.leader.wait()
    }

    /// One file from /proc for each process in the group.
    fn read_each(&self, file: &str) -> impl Iterator<Item = String> {
        let members = processes().filter(|(process, _)| sys::group_of(*process) == Some(self.id()));
        members.filter_map(move |(_, folder)| {
            Some(String::from_utf8_lossy(&fs::read(folder.join(file)).ok()?).into_owned())
        })
    }
}

/// Every process, with its folder in /proc.
fn processes() -> impl Iterator<Item = (Pid, PathBuf)> {
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(|entry| {
        Some((Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?, entry.path()))
    })
}

fn socket_inode(link: &str) -> Option<u64> {
    link.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        let _ = self.kill();
    }
}

impl Guard {
    fn spawn() -> io::Result<Self> {
        let (input, pipe) = io::pipe()?;
        let mut command = Command::new("/bin/sh");
        command.args(["-c", GUARD, "quaycat-guard"]).env_clear().process_group(0);
        command.stdin(input).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self { shell: command.spawn().map_err(|error| spawn_error(&command, &error))?, pipe })
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let _ = self.shell.kill();
        let _ = self.shell.wait();
    }
}

fn spawn_error(command: &Command, error: &io::Error) -> io::Error {
    let program = command.get_program().display();
    let problem = match command.get_current_dir().filter(|folder| !folder.is_dir()) {
        Some(folder) => format!("{} is not a folder", folder.display()),
        None => error.to_string(),
    };
    io::Error::new(error.kind(), format!("cannot run `{program}`: {problem}"))
}
