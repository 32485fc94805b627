//! Child processes: starting, measuring and stopping them.
//!
//! No child outlives this process. Dropping a `Process` stops it, and if this process is killed
//! outright the kernel sends each child SIGTERM. That signal follows the death of the starting
//! thread, so children are started from the main thread only.

use std::ffi::OsString;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process_group, setrlimit};
use tempfile::NamedTempFile;
use tokio::signal::unix::{SignalKind, signal};

use super::{Error, Result};
use crate::apps::process::SERVICE_VARIABLES;

const POLL: Duration = Duration::from_millis(10);
const STOP_LIMIT: Duration = Duration::from_secs(5);
const QUOTED_LINES: usize = 12;

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Turns SIGINT, SIGTERM and SIGHUP into an error from the next wait, so that everything is dropped.
pub fn catch_interrupts() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let _context = runtime.enter();
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hang_up = signal(SignalKind::hangup())?;
    thread::spawn(move || {
        runtime.block_on(async {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
                _ = hang_up.recv() => {}
            }
        });
        INTERRUPTED.store(true, Ordering::Relaxed);
    });
    Ok(())
}

/// Fails once a signal has asked for an end.
pub fn check_interrupt() -> Result<()> {
    if INTERRUPTED.load(Ordering::Relaxed) {
        return Err("interrupted".into());
    }
    Ok(())
}

/// Children inherit the limit, and many connections need more than the usual 1,024 descriptors.
pub fn raise_descriptor_limit() -> Result<()> {
    let limit = getrlimit(Resource::Nofile);
    Ok(setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?)
}

/// The arguments of the hidden `tether` subcommand, which a binary that starts a [`Process`] has.
#[derive(Clone, clap::Args)]
pub struct Tether {
    parent: i32,
    program: OsString,
    #[arg(last = true)]
    arguments: Vec<OsString>,
}

impl Tether {
    /// Becomes the program, bound to end with its parent. It returns only if that fails.
    pub fn exec(&self) -> Error {
        if let Err(error) = rustix::process::set_parent_process_death_signal(Some(Signal::TERM)) {
            return error.into();
        }
        if rustix::process::getppid() != Pid::from_raw(self.parent.max(0)) {
            return "the parent has already ended".into();
        }
        let error = Command::new(&self.program).args(&self.arguments).exec();
        format!("cannot run {}: {error}", self.program.display()).into()
    }
}

/// A running program, and what it prints.
pub struct Process {
    name: String,
    child: Child,
    output: NamedTempFile,
}

/// What a process and its children have used.
#[derive(Default)]
pub struct Usage {
    /// User and system time.
    pub cpu_seconds: f64,
    /// Resident memory now.
    pub resident_mib: f64,
    /// Threads now.
    pub threads: u32,
}

impl Process {
    /// Starts the program and arguments of `command`; its other settings are not used.
    pub fn start(command: &Command) -> Result<Self> {
        let program = command.get_program();
        let output = NamedTempFile::new()?;
        let mut tethered = Command::new("/proc/self/exe");
        for name in SERVICE_VARIABLES {
            tethered.env_remove(name);
        }
        let child = tethered
            .args(["tether", &std::process::id().to_string()])
            .arg(program)
            .arg("--")
            .args(command.get_args())
            // Out of reach of Ctrl-C, which would look like a server's failure.
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(output.as_file().try_clone()?)
            .stderr(output.as_file().try_clone()?)
            .spawn()?;
        let name = Path::new(program).file_name().unwrap_or(program).display().to_string();
        Ok(Self { name, child, output })
    }

    /// Waits for a successful exit, and returns what was printed.
    pub fn finish(mut self, limit: Duration) -> Result<String> {
        let status = self.wait(limit)?;
        if !status.success() {
            return Err(self.failure(&format!("ended with {status}")));
        }
        Ok(self.output())
    }

    /// Waits for any exit.
    pub fn wait(&mut self, limit: Duration) -> Result<ExitStatus> {
        let started = Instant::now();
        while started.elapsed() < limit {
            check_interrupt()?;
            if let Some(status) = self.child.try_wait()? {
                return Ok(status);
            }
            thread::sleep(POLL);
        }
        Err(self.failure(&format!("did not finish in {limit:?}")))
    }

    /// Fails if it has ended.
    pub fn check_alive(&mut self) -> Result<()> {
        match self.child.try_wait()? {
            Some(status) => Err(self.failure(&format!("ended with {status}"))),
            None => Ok(()),
        }
    }

    /// What it has printed so far.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.output).unwrap_or_default()).into_owned()
    }

    /// An error that quotes the last lines printed.
    pub fn failure(&self, what: &str) -> Error {
        let output = self.output();
        let lines: Vec<&str> = output.lines().collect();
        let last = &lines[lines.len().saturating_sub(QUOTED_LINES)..];
        format!("{} {what}\n{}", self.name, last.join("\n")).trim_end().into()
    }

    /// Summed over the process and its living children.
    pub fn usage(&self) -> Result<Usage> {
        // Fields of /proc/PID/stat, counted from the one after the command's name.
        const PARENT: usize = 1;
        const USER_TICKS: usize = 11;
        const SYSTEM_TICKS: usize = 12;
        const THREADS: usize = 17;
        const RESIDENT_PAGES: usize = 21;

        let id = self.child.id().to_string();
        let mut usage = Usage::default();
        for folder in fs::read_dir("/proc")? {
            let folder = folder?;
            // Not every folder is a process, and a process may end at any moment.
            let stat = fs::read(folder.path().join("stat")).unwrap_or_default();
            let stat = String::from_utf8_lossy(&stat);
            let Some((_, fields)) = stat.rsplit_once(") ") else { continue };
            let fields: Vec<&str> = fields.split(' ').collect();
            if folder.file_name() == *id || fields[PARENT] == id {
                let field = |index: usize| fields[index].parse::<f64>();
                usage.cpu_seconds += (field(USER_TICKS)? + field(SYSTEM_TICKS)?)
                    / rustix::param::clock_ticks_per_second() as f64;
                usage.threads += field(THREADS)? as u32;
                usage.resident_mib +=
                    field(RESIDENT_PAGES)? * rustix::param::page_size() as f64 / (1024.0 * 1024.0);
            }
        }
        Ok(usage)
    }

    fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let group = Pid::from_child(&self.child);
        for signal in [Signal::TERM, Signal::KILL] {
            if self.is_running() {
                // It fails only if the group has just ended.
                let _ = kill_process_group(group, signal);
            }
            let sent = Instant::now();
            while self.is_running() && sent.elapsed() < STOP_LIMIT {
                thread::sleep(POLL);
            }
        }
    }
}
