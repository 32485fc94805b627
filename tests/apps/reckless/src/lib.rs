//! A native app that does what would harm a server whose process it shared.

use std::fs::OpenOptions;
use std::hint::black_box;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;

use quaycat::{App, Context, Error, Request, Response, Result, StatusCode, log, reply};

quaycat::export_app!(app);

fn app() -> App {
    App::new()
        .on_start(|context| start(context))
        .on_stop(|context| note(context, "stopped"))
        .filter("/secret/*", |_, _| Err(Error::from_status(StatusCode::FORBIDDEN)))
        .servlet("/pid", |_| Ok(reply::text(std::process::id().to_string())))
        .servlet("/version", |request| {
            Ok(reply::text(request.context().param("version").unwrap_or("none").to_owned()))
        })
        .servlet("/crash", crash)
        .servlet("/session", session)
        .post("/floats", |request| {
            let floats: Vec<f64> = request.json()?;
            request.session()?.set("floats", floats)?;
            Ok(reply::text("kept"))
        })
        .get("/floats", |request| reply::json(&request.session()?.get::<Vec<f64>>("floats")))
        .post("/save", |request| {
            let part = request.multipart()?.take("f").ok_or_else(Error::not_found)?;
            part.save(request.context().data_dir()?.join("saved"))?;
            Ok(reply::text("saved"))
        })
        .servlet("/mirror/*", mirror)
        .servlet("/log", |_| {
            log::warn!("a warning\nof two lines");
            log::debug!("a detail");
            log::error!("the last word");
            Ok(reply::text("logged"))
        })
}

fn start(context: &Context) -> Result<()> {
    if let Some(reason) = context.param("refuse") {
        return Err(Error::internal(reason.to_owned()));
    }
    let refuses = context.data_dir()?.join("refuse").exists();
    assert!(!refuses, "the data folder says not to start");
    // Nothing ever stops this thread or frees what it holds.
    thread::spawn(|| {
        let _held = black_box(vec![1_u8; 1 << 20]);
        loop {
            thread::park();
        }
    });
    note(context, "started")
}

fn note(context: &Context, event: &str) -> Result<()> {
    let path = context.data_dir()?.join("events");
    let mut events = OpenOptions::new().create(true).append(true).open(path)?;
    Ok(events.write_all(format!("{event}\n").as_bytes())?)
}

/// Changes the session and waits at `gate`, if asked to, and then dies `by` the means given.
fn crash(request: &mut Request) -> Result<Response> {
    if request.header("cookie").is_some() {
        request.session()?.set("count", 1_000_000)?;
    }
    if let Ok(port) = request.query().parse::<u16>("gate") {
        TcpStream::connect(("127.0.0.1", port))?.read_to_end(&mut Vec::new())?;
    }
    match request.query().get("by") {
        // SAFETY: there is none. Nothing is mapped at this address.
        Some("segfault") => unsafe { std::ptr::without_provenance_mut::<u8>(16).write_volatile(1) },
        Some("abort") => std::process::abort(),
        Some("overflow") => drop(black_box(recurse(0))),
        Some("exit") => std::process::exit(3),
        Some("greed") => {
            let _held = black_box(vec![1_u8; 128 << 20]);
            loop {
                thread::park();
            }
        }
        _ => {}
    }
    Ok(reply::text("survived"))
}

fn recurse(depth: u64) -> u64 {
    if black_box(true) { black_box([recurse(depth + 1); 64])[0] } else { depth }
}

/// Counts in the session, or does what `do` says.
fn session(request: &mut Request) -> Result<Response> {
    let query = request.query();
    if query.get("do") == Some("view") {
        return Ok(reply::text(request.session_view()?.get("count").unwrap_or(0).to_string()));
    }
    let session = request.session()?;
    let count = session.get::<u64>("count").unwrap_or(0) + 1;
    session.set("count", count)?;
    match query.get("do") {
        Some("panic") => panic!("between two changes"),
        Some("forward_to_panic") => return request.forward("/session?do=panic"),
        Some("renew") => session.renew()?,
        Some("invalidate") => session.invalidate()?,
        Some("bloat") => session.set("ballast", "x".repeat(1 << 20))?,
        _ => {}
    }
    Ok(reply::text(count.to_string()))
}

/// All that a handler can learn of its request, but for the client's port.
fn mirror(request: &mut Request) -> Result<Response> {
    let body = std::io::read_to_string(request.body())?;
    let mut peer = request.peer().clone();
    peer.address.iter_mut().for_each(|address| address.set_port(0));
    let mut headers: Vec<_> = request.headers().iter().collect();
    headers.sort_by_key(|(name, _)| name.as_str());
    let (method, uri, version) = (request.method(), request.uri(), request.version());
    let (context, path) = (request.context_path(), request.path());
    let text =
        format!("{method} {uri} {version:?}\n{context} {path}\n{peer:?}\n{headers:?}\n{body}");
    Ok(reply::text(text))
}
