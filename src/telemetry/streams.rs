//! The process's standard output and error, which block whoever writes while their reader is stuck.
//!
//! An app's `println!` and panic hook write to them from a handler's thread, each library through
//! its own copy of `std`. So the `quaycat` command puts a pipe in the place of each, which one
//! thread always empties. The logs write to the streams that were there before.

use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::AsFd;
use std::sync::{OnceLock, mpsc};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

use crate::sys;

/// A longer line is passed on in pieces.
const MAX_LINE_LENGTH: usize = 64 << 10;

static CAPTURED: OnceLock<[Captured; 2]> = OnceLock::new();

struct Captured {
    name: &'static str,
    original: File,
    pipe: PipeReader,
    unfinished: Mutex<Vec<u8>>,
    on_line: fn(&str, &str),
}

/// From now on, each line that the process prints goes to `on_line`, with the name of its stream.
pub(super) fn capture(on_line: fn(&str, &str)) -> io::Result<()> {
    let open = |name, stream: &dyn AsFd| -> io::Result<_> {
        let (original, (pipe, writer)) = (stream.as_fd().try_clone_to_owned()?.into(), io::pipe()?);
        rustix::io::ioctl_fionbio(&pipe, true)?;
        Ok((Captured { name, original, pipe, unfinished: Mutex::default(), on_line }, writer))
    };
    let (out, out_writer) = open("stdout", &io::stdout())?;
    let (err, err_writer) = open("stderr", &io::stderr())?;
    let streams = CAPTURED.get_or_init(|| [out, err]);
    // Kept open, so that a pipe is readable only when it has output, and never at an end.
    let writers = (out_writer.try_clone()?, err_writer.try_clone()?);
    thread::Builder::new().name("output".into()).spawn(move || {
        let _writers = writers;
        loop {
            sys::readable(streams.each_ref().map(|stream| stream.pipe.as_fd()), None);
            streams.iter().for_each(|stream| stream.pass_on(false));
        }
    })?;
    sys::replace_standard_streams(out_writer.as_fd(), err_writer.as_fd())
}

/// Passes on all that has been printed so far.
pub(super) fn flush() {
    CAPTURED.get().into_iter().flatten().for_each(|stream| stream.pass_on(true));
}

/// The stream that was there before, if `file` is one of the pipes, as `/dev/stdout` is. Else `file`.
pub(super) fn uncaptured(file: File) -> io::Result<File> {
    let identity = |fd: &dyn AsFd| rustix::fs::fstat(fd).map(|it| (it.st_dev, it.st_ino));
    for stream in CAPTURED.get().into_iter().flatten() {
        if identity(&stream.pipe)? == identity(&file)? {
            return stream.original.try_clone();
        }
    }
    Ok(file)
}

/// Writes to the real standard output or error, and waits for that no longer than `timeout`.
pub fn print_within(stream: impl AsFd, text: String, timeout: Duration) {
    let ((done, wait), copy) = (mpsc::channel(), text.clone());
    let file = stream.as_fd().try_clone_to_owned().map(File::from).and_then(uncaptured);
    let printer = file.and_then(|mut file| {
        thread::Builder::new().spawn(move || done.send(file.write_all(copy.as_bytes())))
    });
    if printer.is_ok() {
        let _ = wait.recv_timeout(timeout);
    } else {
        // With no descriptor or thread to spare, the text is worth the risk of waiting.
        let _ = rustix::io::write(stream, text.as_bytes());
    }
}

impl Captured {
    /// Takes what is in the pipe now. Half a line waits for its end, unless this `is_last`.
    fn pass_on(&self, is_last: bool) {
        let mut text = self.unfinished.lock();
        // An empty pipe is an error, which comes after what was read has been kept.
        let _ = (&self.pipe).take(MAX_LINE_LENGTH as u64).read_to_end(&mut text);
        let end = match text.iter().rposition(|byte| *byte == b'\n') {
            Some(end) if !is_last => end + 1,
            None if !is_last && text.len() < MAX_LINE_LENGTH => 0,
            _ => text.len(),
        };
        for line in String::from_utf8_lossy(&text[..end]).lines().filter(|line| !line.is_empty()) {
            (self.on_line)(self.name, line);
        }
        text.drain(..end);
    }
}
