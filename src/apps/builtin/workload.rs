//! Routes that stand for kinds of work, for benchmarks and for comparing executors.
//!
//! It uses the public API alone: the same file is built into the server and as a native app.

use std::time::Duration;

use quaycat::{App, Body, Context, Error, Part, Request, Response, ResponseExt, Result, reply};
use quaycat::{Event, EventStream, WebSocket};

pub(super) const HELLO: &str = "Hello, World!";
pub(super) const MAX_SLEEP_MS: u64 = 60_000;
pub(super) const MAX_ROUNDS: u64 = 10_000_000_000;
const MAX_STREAM_KIB: u64 = 4 << 20;
const MAX_UPLOAD_BYTES: u64 = 4 << 30;
const MAX_EXTRA_ROUTES: u32 = 100_000;

const INDEX: &str = "\
GET  /hello          Hello, World!
GET  /sleep?ms=N     the same, after blocking for N ms
GET  /cpu?rounds=N   the result of N rounds of xorshift
POST /echo           the request's body
GET  /json           a small JSON object
POST /form           the number of fields in a form
POST /upload         the number of bytes in the parts of a multipart upload
GET  /session        the number of such requests in this session
GET  /stream?kib=N   N KiB, streamed
GET  /ws             a WebSocket that sends each message back
GET  /events         an event stream that sends one event and stays open
";

/// The workload app. Its parameter `extra_routes` adds that many routes, to measure the router.
pub fn app() -> App {
    App::new()
        .get("/", |_| Ok(reply::text(INDEX)))
        .servlet("/hello", hello)
        .servlet("/sleep", sleep)
        .servlet("/cpu", cpu)
        .servlet("/echo", echo)
        .get("/json", |_| reply::json(&Greeting { message: HELLO }))
        .post("/form", |request| Ok(reply::text(request.form()?.len().to_string())))
        .post("/upload", upload)
        .get("/session", count_in_session)
        .get("/stream", stream)
        .get("/ws", echo_messages)
        .get("/events", greet_and_stay)
        .upload_limit(MAX_UPLOAD_BYTES)
        .setup(add_extra_routes)
}

#[derive(serde::Serialize)]
struct Greeting {
    message: &'static str,
}

fn hello(_: &mut Request) -> Result<Response> {
    Ok(reply::text(HELLO))
}

fn sleep(request: &mut Request) -> Result<Response> {
    std::thread::sleep(Duration::from_millis(amount(request, "ms", MAX_SLEEP_MS)?));
    hello(request)
}

fn cpu(request: &mut Request) -> Result<Response> {
    Ok(reply::text(xorshift(amount(request, "rounds", MAX_ROUNDS)?).to_string()))
}

pub(super) fn xorshift(rounds: u64) -> u64 {
    let mut x: u64 = 1;
    for _ in 0..rounds {
        x ^= x << 13;
        x ^= x >> 7;
        x ^= x << 17;
    }
    x
}

fn echo(request: &mut Request) -> Result<Response> {
    let mut body = request.take_body();
    if body.is_complete() {
        return Ok(reply::text(body.next_piece()?.unwrap_or_default()));
    }
    let response = reply::text(Body::from_reader(body));
    match request.header("content-length") {
        Some(length) => response.with_header("content-length", length),
        None => Ok(response),
    }
}

fn upload(request: &mut Request) -> Result<Response> {
    let total: u64 = request.multipart()?.parts().iter().map(Part::size).sum();
    Ok(reply::text(total.to_string()))
}

fn count_in_session(request: &mut Request) -> Result<Response> {
    let session = request.session()?;
    let count = session.get::<u64>("count").unwrap_or(0) + 1;
    session.set("count", count)?;
    Ok(reply::text(count.to_string()))
}

fn stream(request: &mut Request) -> Result<Response> {
    static PIECE: [u8; 8192] = [b'x'; 8192];
    let mut left = amount(request, "kib", MAX_STREAM_KIB)? * 1024;
    Ok(reply::text(Body::stream(move |out| {
        while left > 0 {
            let length = left.min(PIECE.len() as u64);
            out.write_all(&PIECE[..length as usize])?;
            left -= length;
        }
        Ok(())
    })))
}

fn echo_messages(request: &mut Request) -> Result<Response> {
    WebSocket::new().on_message(|socket, message| socket.send(message)).accept(request)
}

fn greet_and_stay(request: &mut Request) -> Result<Response> {
    EventStream::new().on_open(|events| events.send(&Event::new(HELLO))).open(request)
}

/// Adds `/extra/0`, `/extra/1/{id}`, `/extra/2` and so on: every other one has a parameter.
fn add_extra_routes(app: App, context: &Context) -> Result<App> {
    let count = context.param_as("extra_routes")?.unwrap_or(0);
    if count > MAX_EXTRA_ROUTES {
        return Err(Error::internal(format!("`extra_routes` can be at most {MAX_EXTRA_ROUTES}")));
    }
    Ok((0..count).fold(app, |app, number| {
        let parameter = if number % 2 == 1 { "/{id}" } else { "" };
        app.get(&format!("/extra/{number}{parameter}"), hello)
    }))
}

fn amount(request: &Request, name: &str, most: u64) -> Result<u64> {
    at_most(request.query().parse(name)?, name, most)
}

pub(super) fn at_most(amount: u64, name: &str, most: u64) -> Result<u64> {
    if amount > most {
        return Err(Error::bad_request(format!("`{name}` can be at most {most}")));
    }
    Ok(amount)
}
