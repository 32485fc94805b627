//! Child processes: starting, measuring and stopping them.
//!
//! No child outlives this process. Dropping a `Process` stops it, and if this process is killed
//! outright the kernel sends each child SIGTERM. That signal follows the death of the starting
//! thread, so children are started from the main thread only.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::NamedTempFile;

use crate::apps::process::SERVICE_VARIABLES;
use crate::cli::error::{Error, Result, cannot, check_interrupt};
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
    /// Starts it with no input, and with its output in a temporary file.
    pub fn start(command: &mut Command) -> Result<Self> {
        let program = Path::new(command.get_program()).to_owned();
        let output = NamedTempFile::new()?;
        for variable in SERVICE_VARIABLES {
            command.env_remove(variable);
        }
        sys::end_with_parent(command);
        let child = command
            // Out of reach of Ctrl-C, which would look like a server's failure.
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(output.as_file().try_clone()?)
            .stderr(output.as_file().try_clone()?)
            .spawn()
            .map_err(cannot("run", &program))?;
        let name = program.file_name().unwrap_or_default().display().to_string();
        Ok(Self { name, child, output })
    }

    /// Waits for a successful exit, and returns what was printed.
    pub fn finish(mut self, timeout: Duration) -> Result<String> {
        let started = Instant::now();
        while started.elapsed() < timeout {
            check_interrupt()?;
            match self.child.try_wait()? {
                Some(status) if status.success() => return Ok(self.output()),
                Some(status) => return Err(self.failure(&format!("ended with {status}"))),
                None => thread::sleep(POLL_INTERVAL),
            }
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

    fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.output).unwrap_or_default()).into_owned()
    }

    /// An error that quotes the last lines printed.
    pub fn failure(&self, what: &str) -> Error {
        let output = self.output();
        // wrk prints its URL, whose query may be a secret.
        let is_url = |(before, _): &(&str, &str)| before.contains("://");
        let lines =
            output.lines().map(|it| it.split_once('?').filter(is_url).map_or(it, |it| it.0));
        let lines: Vec<&str> = lines.collect();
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

/// The version number that `command` prints. Its status is ignored, since wrk's is 1.
pub fn program_version(command: &mut Command) -> io::Result<String> {
    let output = command.output()?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let mut words = text.split([' ', '/', '\n']);
    let number = words.find(|word| word.starts_with(|first: char| first.is_ascii_digit()));
    Ok(number.unwrap_or("of unknown version").into())
}
