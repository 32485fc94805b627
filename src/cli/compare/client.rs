//! Makes single HTTP requests to a loopback port.

use std::fmt;
use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{Method, Response};

use crate::apps::proxy::ResponseHead;
use crate::cli::loadtest::{Result, check_interrupt};

const REPLY_TIMEOUT: Duration = Duration::from_secs(30);
const INTERRUPT_POLL: Duration = Duration::from_millis(100);
/// More of a reply than this is read, but not kept.
const MAX_REPLY_BYTES: usize = 16 << 20;

/// The request that is measured.
pub(super) struct Request {
    pub target: String,
    /// Each as `Name: value`.
    pub headers: Vec<String>,
    pub body: Option<Vec<u8>>,
}

impl Request {
    pub fn get(target: &str) -> Self {
        Self { target: target.into(), headers: Vec::new(), body: None }
    }

    pub fn method(&self) -> Method {
        if self.body.is_some() { Method::POST } else { Method::GET }
    }
}

/// Leaves out headers' values, which may be secrets: reports get passed around.
impl fmt::Display for Request {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.method(), self.target)?;
        let names: Vec<&str> = self.headers.iter().map(|header| name_of(header)).collect();
        if names.is_empty() { Ok(()) } else { write!(out, " (with {})", names.join(", ")) }
    }
}

pub(super) fn name_of(header: &str) -> &str {
    header.split(':').next().unwrap_or(header)
}

/// Makes one request to a loopback port, and reads until the server closes the connection.
pub(super) fn fetch(port: u16, request: &Request) -> Result<Response<Bytes>> {
    let mut head = format!("{} {} HTTP/1.1\r\n", request.method(), request.target);
    if !request.headers.iter().any(|header| name_of(header) == "Host") {
        head += &format!("Host: 127.0.0.1:{port}\r\n");
    }
    if let Some(body) = &request.body {
        head += &format!("Content-Length: {}\r\n", body.len());
    }
    head.extend(request.headers.iter().map(|header| format!("{header}\r\n")));
    head += "Connection: close\r\n\r\n";

    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    stream.set_read_timeout(Some(INTERRUPT_POLL))?;
    stream.set_write_timeout(Some(REPLY_TIMEOUT))?;
    let mut sender = stream.try_clone()?;
    let received = std::thread::scope(|scope| {
        // Sent on another thread, since an app may answer before it has read the body.
        let parts = [head.as_bytes(), request.body.as_deref().unwrap_or_default()];
        scope.spawn(move || parts.iter().try_for_each(|part| sender.write_all(part)));
        let received = receive(&mut stream);
        let _ = stream.shutdown(std::net::Shutdown::Both);
        received
    })?;

    let (mut input, mut reply) = (Bytes::from(received), Response::new(()));
    let head = ResponseHead::take(&mut input, &request.method(), reply.headers_mut(), false);
    let head = head.map_err(|error| error.to_string())?.ok_or("the connection closed early")?;
    *reply.status_mut() = head.status;
    Ok(reply.map(|()| input))
}

fn receive(stream: &mut TcpStream) -> Result<Vec<u8>> {
    let started = Instant::now();
    let (mut received, mut chunk) = (Vec::new(), vec![0; 64 << 10]);
    while started.elapsed() < REPLY_TIMEOUT {
        check_interrupt()?;
        match stream.read(&mut chunk) {
            Ok(0) => return Ok(received),
            Ok(length) if received.len() < MAX_REPLY_BYTES => received.extend(&chunk[..length]),
            Ok(_) => {}
            Err(error) => match error.kind() {
                ErrorKind::WouldBlock | ErrorKind::Interrupted => {}
                ErrorKind::ConnectionReset => return Ok(received),
                _ => return Err(error.into()),
            },
        }
    }
    Err(format!("it had not ended after {REPLY_TIMEOUT:?}").into())
}
