//! The commands that ask the running server of a conf.

use std::io::{self, ErrorKind, Read, Write};
use std::time::Duration;

use super::conf::ConfOptions;
use super::error::Result;
use crate::server::control;

const TIMEOUT: Duration = Duration::from_secs(60);

pub(super) fn threads(conf: &ConfOptions) -> Result {
    let dump = get(conf, "/manager/text/threaddump")?;
    match io::stdout().write_all(dump.strip_prefix("OK - ").unwrap_or(&dump).as_bytes()) {
        // As when it is piped to `head`.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}

/// The body of the admin app's answer. Any status but 200 is an error.
fn get(conf: &ConfOptions, path: &str) -> Result<String> {
    let work = conf.server().source.work_folder()?;
    let mut server = control::connect(&work).map_err(|error| {
        let fix = match error.kind() {
            ErrorKind::PermissionDenied => "run this as the server's user",
            _ => "start it, or give the --conf and --set that it was started with",
        };
        format!("cannot reach a server whose work folder is {}: {error}; {fix}", work.display())
    })?;
    server.set_read_timeout(Some(TIMEOUT))?;
    // In HTTP/1.0 the body is all that follows the head.
    write!(server, "GET {path} HTTP/1.0\r\n\r\n")?;
    let mut reply = String::new();
    server.read_to_string(&mut reply).map_err(|it| format!("the server did not answer: {it}"))?;
    let (head, body) = reply.split_once("\r\n\r\n").ok_or("the server closed the connection")?;
    match head.split(' ').nth(1) {
        Some("200") => Ok(body.into()),
        _ => Err(format!("the server refused: {}", body.trim()).into()),
    }
}
