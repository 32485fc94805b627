//! Relays what a program prints to the server's log, a line at a time.
//!
//! Nothing is dropped: a program that prints faster than the log is written waits for it.

use std::collections::VecDeque;
use std::io::{self, PipeReader, PipeWriter, Read};

use crate::api::fault::OneLine;

/// A longer line is logged in pieces.
const MAX_LINE_LENGTH: usize = 8 << 10;
/// How many lines are kept to explain a failed start.
const KEPT_LINES: usize = 10;
const PIPE_CAPACITY: usize = 64 << 10;

pub(super) struct Output<'a> {
    app: &'a str,
    pub reader: PipeReader,
    /// Kept open, so that `reader` is readable only when there is output, and never at an end.
    pub writer: PipeWriter,
    unfinished: Vec<u8>,
    last_lines: VecDeque<String>,
}

impl<'a> Output<'a> {
    pub fn open(app: &'a str) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&reader, true)?;
        Ok(Self { app, reader, writer, unfinished: Vec::new(), last_lines: VecDeque::new() })
    }

    /// Logs the whole lines that are in the pipe now.
    pub fn log_lines(&mut self) {
        let mut block = [0; PIPE_CAPACITY];
        let length = self.reader.read(&mut block).unwrap_or(0);
        for &byte in &block[..length] {
            if byte == b'\n' || self.unfinished.len() == MAX_LINE_LENGTH {
                self.end_line();
            }
            if byte != b'\n' {
                self.unfinished.push(byte);
            }
        }
    }

    /// Logs what is left, and gives the last lines, each indented on a line of its own.
    pub fn finish(mut self) -> String {
        self.log_lines();
        self.end_line();
        self.last_lines.iter().flat_map(|line| ["\n  ", line]).collect()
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
