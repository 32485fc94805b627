//! Child processes: finding, starting, measuring and stopping them.
//!
//! No child outlives this process. Dropping a `Process` stops it, and if this process is killed
//! outright the kernel sends each child SIGTERM. That signal follows the death of the starting
//! thread, so children are started from the main thread only.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::NamedTempFile;

use crate::apps::process::SERVICE_VARIABLES;
use crate::cli::error::{Error, Result, cannot};
use crate::cli::interrupt::check_interrupt;
use crate::sys::{self, ProcessUsage};

const POLL_INTERVAL: Duration = Duration::from_millis(10);
const STOP_TIMEOUT: Duration = Duration::from_secs(5);
const QUOTED_LINES: usize = 12;

/// A running program, and what it prints.
pub struct Process {
    name: String,
    child: Child,
    output: NamedTempFile,
}

impl Process {
    /// Starts the program and arguments of `command`; its other settings are not used.
    pub fn start(command: &Command) -> Result<Self> {
        let program = command.get_program();
        let output = NamedTempFile::new()?;
        let name = Path::new(program).file_name().unwrap_or(program).display().to_string();
        let mut copy = Command::new(program);
        for variable in SERVICE_VARIABLES {
            copy.env_remove(variable);
        }
        sys::end_with_parent(&mut copy);
        let child = copy
            .args(command.get_args())
            // Out of reach of Ctrl-C, which would look like a server's failure.
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(output.as_file().try_clone()?)
            .stderr(output.as_file().try_clone()?)
            .spawn()
            .map_err(cannot("run", program.as_ref()))?;
        Ok(Self { name, child, output })
    }

    /// Waits for a successful exit, and returns what was printed.
    pub fn finish(mut self, timeout: Duration) -> Result<String> {
        let status = self.wait(timeout)?;
        if !status.success() {
            return Err(self.failure(&format!("ended with {status}")));
        }
        Ok(self.output())
    }

    /// Waits for any exit.
    pub fn wait(&mut self, timeout: Duration) -> Result<ExitStatus> {
        let started = Instant::now();
        while started.elapsed() < timeout {
            check_interrupt()?;
            if let Some(status) = self.child.try_wait()? {
                return Ok(status);
            }
            thread::sleep(POLL_INTERVAL);
        }
        Err(self.failure(&format!("did not finish in {timeout:?}")))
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
    pub fn usage(&self) -> Result<ProcessUsage> {
        let id = self.child.id();
        let mut sum = ProcessUsage::default();
        for folder in fs::read_dir("/proc")? {
            let folder = folder?.path();
            // Not every folder is a process, and a process may end at any moment.
            let Some(usage) = ProcessUsage::read(&folder) else { continue };
            if folder.ends_with(id.to_string()) || usage.parent == u64::from(id) {
                sum.cpu_seconds += usage.cpu_seconds;
                sum.resident_bytes += usage.resident_bytes;
                sum.threads += usage.threads;
            }
        }
        Ok(sum)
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
            while self.is_running() && sent.elapsed() < STOP_TIMEOUT {
                thread::sleep(POLL_INTERVAL);
            }
        }
    }
}

/// A program from the system.
pub struct Tool {
    /// Its name on `PATH`.
    pub program: &'static str,
    /// The Debian package that has it.
    pub package: &'static str,
    /// The argument that makes it print its version.
    pub version_flag: &'static str,
}

impl Tool {
    /// Fails, with advice, if it is not installed.
    pub fn command(&self) -> Result<Command> {
        let Self { program, package, .. } = self;
        let path = find_program(program).ok_or_else(|| {
            format!("{program} is not on PATH; on Debian or Ubuntu: apt install {package}")
        })?;
        Ok(Command::new(path))
    }

    /// Such as `nginx 1.22.1`.
    pub fn version(&self) -> Result<String> {
        let mut process = Process::start(self.command()?.arg(self.version_flag))?;
        // wrk exits with 1 after printing its version.
        process.wait(Duration::from_secs(30))?;
        let output = process.output();
        let number = output
            .split([' ', '/', '\n'])
            .find(|word| word.starts_with(|first: char| first.is_ascii_digit()));
        Ok(format!("{} {}", self.program, number.unwrap_or("of unknown version")))
    }
}

/// Looks on PATH, then in /usr/sbin: nginx is there, and an ordinary user's PATH leaves it out.
pub fn find_program(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .chain([PathBuf::from("/usr/sbin")])
        .map(|folder| folder.join(program))
        .find(|path| path.is_file())
}
