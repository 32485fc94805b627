//! A server whose standard output and error are a pipe that is full from the start.

use std::io::{self, PipeReader, Write};
use std::os::unix::net::UnixStream;

use rustix::process::{Pid, kill_process};

use super::{Daemon, PATIENCE, Signal, Site, eventually};

/// It has four threads, backtraces on, and both logs on the pipe.
pub struct UnreadServer {
    site: Site,
    process: Daemon,
    _unread: PipeReader,
}

impl UnreadServer {
    /// Does not wait for the start, since the banner cannot be read.
    pub fn spawn(site: &Site) -> Self {
        let (_unread, mut pipe) = io::pipe().unwrap();
        rustix::io::ioctl_fionbio(&pipe, true).unwrap();
        while pipe.write(&[b'\n'; 4096]).is_ok() {}
        rustix::io::ioctl_fionbio(&pipe, false).unwrap();
        let mut command = site.quaycat();
        command.args(Site::arguments()).env("RUST_BACKTRACE", "1");
        command.args(["--set=connector.http.listen=unix:http.sock", "--set=access_log={}"]);
        command.arg("--set=executor.default.max_threads=4");
        let process = Daemon::start(command.stdout(pipe.try_clone().unwrap()).stderr(pipe));
        Self { site: site.clone(), process, _unread }
    }

    /// The status of the reply to a GET.
    pub fn get(&self, path: &str) -> u16 {
        let mut stream = None;
        eventually("it accepts", || {
            stream = UnixStream::connect(self.site.path("http.sock")).ok();
            stream.is_some()
        });
        let mut stream = stream.unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        io::read_to_string(stream).unwrap()[9..12].parse().unwrap()
    }

    /// Waits for it to end.
    pub fn exit_code(mut self) -> Option<i32> {
        eventually("the server ends", || self.process.0.try_wait().unwrap().is_some());
        self.process.0.wait().unwrap().code()
    }

    /// Sends SIGTERM, and checks that it ends well.
    pub fn stop(self) {
        kill_process(Pid::from_child(&self.process.0), Signal::TERM).unwrap();
        assert_eq!(self.exit_code(), Some(0));
    }
}
