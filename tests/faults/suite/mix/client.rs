//! One client's connection, on either protocol, which is opened again after it has failed.

use std::io::{self, ErrorKind, Write};
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use h2::client::SendRequest;
use tokio::runtime::{Builder, Runtime};
use tokio::time::{sleep, timeout};

use crate::support::{self, PATIENCE, Reply};

#[derive(Default)]
pub struct Request {
    pub target: String,
    pub header: Option<(&'static str, String)>,
    /// It is a POST if there is one.
    pub body: Vec<u8>,
    /// How long the client waits before it reads.
    pub pause: Duration,
    /// Whether it then closes its connection or resets its stream, and reads nothing.
    pub is_cancelled: bool,
}

impl Request {
    pub fn get(target: impl Into<String>) -> Self {
        Self { target: target.into(), ..Self::default() }
    }

    fn method(&self) -> &'static str {
        if self.body.is_empty() { "GET" } else { "POST" }
    }
}

pub enum Client {
    Http1(SocketAddr, Option<support::Client>),
    Http2(SocketAddr, Option<SendRequest<Bytes>>, Runtime),
}

impl Client {
    pub fn new(address: SocketAddr, is_http2: bool) -> Self {
        if is_http2 {
            return Self::Http2(
                address,
                None,
                Builder::new_current_thread().enable_all().build().unwrap(),
            );
        }
        Self::Http1(address, None)
    }

    /// A reply that is cut short is an error. So is a cancelled request's.
    pub fn ask(&mut self, request: &Request) -> io::Result<Reply> {
        match self {
            Self::Http1(address, kept) => ask_http1(*address, kept, request),
            Self::Http2(address, kept, runtime) => runtime.block_on(async {
                let outcome = timeout(PATIENCE, ask_http2(*address, kept, request)).await;
                outcome.unwrap_or(Err(ErrorKind::WouldBlock.into()))
            }),
        }
    }
}

fn ask_http1(
    address: SocketAddr,
    kept: &mut Option<support::Client>,
    request: &Request,
) -> io::Result<Reply> {
    let mut client = kept.take().map_or_else(|| support::Client::try_connect(address), Ok)?;
    let mut head = format!("{} {} HTTP/1.1\r\n", request.method(), request.target);
    head.extend(request.header.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
    head += &format!("Host: localhost\r\nContent-Length: {}\r\n\r\n", request.body.len());
    // A server that has stopped listening may have said why.
    let _ = client.stream().write_all(&[head.as_bytes(), &request.body].concat());
    std::thread::sleep(request.pause);
    if request.is_cancelled {
        return Err(ErrorKind::Interrupted.into());
    }
    let reply = client.try_reply()?;
    *kept = Some(client).filter(|_| reply.header("connection") != Some("close"));
    Ok(reply)
}

/// The connection outlasts a stream that fails, so a fault that spreads to it fails the next request.
async fn ask_http2(
    address: SocketAddr,
    kept: &mut Option<SendRequest<Bytes>>,
    request: &Request,
) -> io::Result<Reply> {
    let sender = match kept.take() {
        Some(sender) => sender,
        None => {
            let socket = tokio::net::TcpStream::connect(address).await?;
            socket.set_nodelay(true)?;
            let (sender, connection) =
                h2::client::handshake(socket).await.map_err(io::Error::other)?;
            tokio::spawn(connection);
            sender
        }
    };
    let sender = kept.insert(sender.ready().await.map_err(io::Error::other)?);
    let uri = format!("http://localhost{}", request.target);
    let mut head = http::Request::builder().method(request.method()).uri(uri);
    if let Some((name, value)) = &request.header {
        head = head.header(*name, value);
    }
    let sent = sender.send_request(head.body(()).unwrap(), request.body.is_empty());
    let (response, mut upload) = sent.map_err(io::Error::other)?;
    if !request.body.is_empty() {
        upload.send_data(request.body.clone().into(), true).map_err(io::Error::other)?;
    }
    sleep(request.pause).await;
    if request.is_cancelled {
        return Err(ErrorKind::Interrupted.into());
    }
    let (head, mut download) = response.await.map_err(io::Error::other)?.into_parts();
    let headers = head.headers.iter().map(|(n, v)| (n.to_string(), v.to_str().unwrap().into()));
    let mut reply =
        Reply { status: head.status.as_u16(), headers: headers.collect(), ..Reply::default() };
    while let Some(part) = download.data().await.transpose().map_err(io::Error::other)? {
        download.flow_control().release_capacity(part.len()).map_err(io::Error::other)?;
        reply.body.extend_from_slice(&part);
    }
    Ok(reply)
}
