//! Relays what a program prints to the server's log, a line at a time.
//!
//! Nothing is dropped: a program that prints faster than the log is written waits for it.

use std::collections::VecDeque;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, BorrowedFd};

use crate::api::fault::OneLine;

/// A longer line is logged in pieces.
const LONGEST_LINE: usize = 8 << 10;
/// How many lines are kept to explain a failed start.
const KEPT_LINES: usize = 10;
/// What a pipe holds.
const BLOCK: usize = 64 << 10;

pub(super) struct Output<'a> {
    app: &'a str,
    /// `None` once every writer has closed it.
    pipe: Option<PipeReader>,
    unfinished: Vec<u8>,
    last_lines: VecDeque<String>,
}

impl<'a> Output<'a> {
    /// Also gives the end that the program writes to.
    pub fn open(app: &'a str) -> io::Result<(Self, PipeWriter)> {
        let (pipe, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&pipe, true)?;
        let (unfinished, last_lines) = Default::default();
        Ok((Self { app, pipe: Some(pipe), unfinished, last_lines }, writer))
    }

    pub fn pipe(&self) -> Option<BorrowedFd<'_>> {
        self.pipe.as_ref().map(AsFd::as_fd)
    }

    /// Logs the whole lines that are in the pipe now.
    pub fn log_lines(&mut self) {
        let Some(pipe) = &mut self.pipe else { return };
        let mut block = [0; BLOCK];
        match pipe.read(&mut block) {
            Ok(0) => self.pipe = None,
            Ok(length) => block[..length].iter().for_each(|&byte| self.push(byte)),
            Err(_) => {}
        }
    }

    /// Logs what is left, and gives the last lines, each indented on a line of its own.
    pub fn finish(mut self) -> String {
        self.log_lines();
        self.end_line();
        self.last_lines.iter().flat_map(|line| ["\n  ", line]).collect()
    }

    fn push(&mut self, byte: u8) {
        if byte == b'\n' || self.unfinished.len() == LONGEST_LINE {
            self.end_line();
        }
        if byte != b'\n' {
            self.unfinished.push(byte);
        }
    }

    fn end_line(&mut self) {
        let line = OneLine(String::from_utf8_lossy(self.unfinished.trim_ascii_end())).to_string();
        self.unfinished.clear();
        if !line.is_empty() {
            tracing::info!(app = self.app, "{line}");
            if self.last_lines.len() == KEPT_LINES {
                self.last_lines.pop_front();
            }
            self.last_lines.push_back(line);
        }
    }
}
