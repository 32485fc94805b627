//! An app written against the first release's API. It uses every entry of the ABI's tables.

use std::io::Write;

use quaycat::{App, Body, Context, Error, Event, EventStream, Request, Response, ResponseExt};
use quaycat::{Result, StatusCode, WebSocket, log, reply};

quaycat::export_app!(app);

fn app() -> App {
    App::new()
        .on_start(|context| record(context, "started"))
        .on_stop(|context| record(context, "stopped"))
        .filter("/private/*", |request, next| match request.header("x-key") {
            Some(_) => next.run(request)?.with_header("x-filtered", "yes"),
            None => Err(Error::new(StatusCode::FORBIDDEN, "no key")),
        })
        .filter("/docs/index.html", |_, _| Err(Error::from_status(StatusCode::FORBIDDEN)))
        .get("/hi/{name}", |request| {
            let greeting = request.context().param("greeting").unwrap_or("none");
            Ok(reply::text(format!("{greeting}, {}", request.param("name")?)))
        })
        .get("/literal", |_| Ok(reply::html("a literal")))
        .servlet("/head/*", describe_head)
        .post("/form", |request| Ok(reply::text(request.form()?.require("item")?.to_owned())))
        .post("/whole", |request| Ok(reply::text(request.bytes()?)))
        .post("/echo", |request| Ok(reply::text(Body::from_reader(request.take_body()))))
        .get("/cut", |_| {
            Ok(reply::text(Body::stream(|out| {
                out.write_all(b"a start")?;
                out.flush()?;
                Err(Error::internal("the rest is missing"))
            })))
        })
        .get("/include", |request| Ok(reply::text(request.include("/private/a.txt")?)))
        .get("/panic", |_| panic!("asked to"))
        .get("/log", |_| {
            log::debug!("a detail");
            log::warn!("a warning");
            Ok(reply::text("logged"))
        })
        .get("/session/{action}", session)
        .get("/ws", |request| {
            WebSocket::new()
                .protocol("echo")
                .message_limit(16)
                .on_message(|socket, message| match message.text() {
                    Some("bye") => Ok(socket.close(4000, "ok")),
                    Some("open?") => socket.send(&socket.is_open().to_string()),
                    _ => socket.send(message),
                })
                .on_close(|_, close| Ok(log::info!("closed with {}", close.code)))
                .accept(request)
        })
        .get("/events", |request| {
            let id = request.last_event_id().unwrap_or("none").to_owned();
            let stream = EventStream::new().on_open(move |events| {
                events.send(&Event::new("news").with_id(id))?;
                Ok(events.close())
            });
            stream.open(request)
        })
}

fn record(context: &Context, event: &str) -> Result<()> {
    let path = context.data_dir()?.join("events");
    Ok(writeln!(std::fs::File::options().create(true).append(true).open(path)?, "{event}")?)
}

fn describe_head(request: &mut Request) -> Result<Response> {
    let (method, uri, version) = (request.method(), request.uri(), request.version());
    let (context, path, query) = (request.context_path(), request.path(), request.query_string());
    let tags: Vec<_> = request.headers().get_all("x-tag").iter().collect();
    let (first, cookie) = (request.header("X-Tag"), request.cookie("taste"));
    let peer = request.peer();
    let (address, secure) = (peer.address.map(|address| address.ip()), peer.secure);
    let user = peer.user.as_ref().map(|user| (&user.name, &user.roles));
    let text = format!(
        "{method} {uri} {version:?}\n{context} {path} {query:?}\n{first:?} {tags:?} {cookie:?}\n\
         {address:?} {secure} {user:?}"
    );
    reply::text(text).with_status(StatusCode::ACCEPTED).with_header("x-path", path)
}

fn session(request: &mut Request) -> Result<Response> {
    if request.param("action")? == "view" {
        return Ok(reply::text(request.session_view()?.get("count").unwrap_or(0).to_string()));
    }
    let session = request.session()?;
    let count = session.get::<u64>("count").unwrap_or(0) + 1;
    session.set("count", count)?;
    match request.param("action")? {
        "renew" => session.renew()?,
        "invalidate" => session.invalidate()?,
        "overfill" => session.set("ballast", "x".repeat(2000))?,
        _ => {}
    }
    Ok(reply::text(count.to_string()))
}
