//! The usual way to run blocking handlers in Rust: hyper on tokio's multi-threaded runtime, with
//! each handler in `spawn_blocking`. It has no limits or timers.

use std::net::Ipv4Addr;
use std::thread;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Request, Response, StatusCode, Uri};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpSocket};

use crate::Result;
use crate::floor::BACKLOG;
use crate::routes::{GREETING, xorshift};

pub fn serve(port: u16, threads: usize) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .max_blocking_threads(threads)
        .enable_io()
        .build()?;
    runtime.block_on(runtime.spawn(accept(port)))?
}

pub fn listen(port: u16) -> Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    // Accepted sockets inherit it.
    socket.set_nodelay(true)?;
    socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
    Ok(socket.listen(BACKLOG.into())?)
}

async fn accept(port: u16) -> Result<()> {
    let listener = listen(port)?;
    loop {
        let (stream, _) = listener.accept().await?;
        tokio::spawn(
            http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(reply)),
        );
    }
}

async fn reply(request: Request<Incoming>) -> Result<Response<Full<Bytes>>> {
    let (head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    let content = tokio::task::spawn_blocking(move || handle(&head.uri, body)).await?;
    Ok(Response::builder()
        .status(if content.is_some() { StatusCode::OK } else { StatusCode::NOT_FOUND })
        .header(CONTENT_TYPE, "text/plain")
        .body(Full::new(content.unwrap_or_default()))?)
}

fn handle(uri: &Uri, body: Bytes) -> Option<Bytes> {
    let number = |prefix: &str| uri.query()?.strip_prefix(prefix)?.parse().ok();
    match uri.path() {
        "/bench/hello" => Some(GREETING.into()),
        "/bench/sleep" => {
            thread::sleep(Duration::from_millis(number("ms=")?));
            Some(GREETING.into())
        }
        "/bench/cpu" => Some(xorshift(number("rounds=")?).to_string().into()),
        "/bench/echo" => Some(body),
        _ => None,
    }
}
