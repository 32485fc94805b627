//! An app that uses the whole API. The tests run it both built in and as a native library.

use std::io::Write;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use quaycat::{App, Body, Context, Cookie, Error, Request, Response, ResponseExt, Result};
use quaycat::{StatusCode, log, reply};

/// One for each mapping of the library.
static STARTS: AtomicU32 = AtomicU32::new(0);

#[derive(serde::Serialize, serde::Deserialize)]
struct Order {
    item: String,
    count: u32,
}

#[derive(Clone)]
struct Trail(String);

fn say(text: impl ToString) -> Result<Response> {
    Ok(reply::text(text.to_string()))
}

/// Appends a line to the file that the parameter `journal` names.
fn note(context: &Context, line: &str) -> Result<()> {
    if let Some(path) = context.param("journal") {
        writeln!(std::fs::File::options().create(true).append(true).open(path)?, "{line}")?;
    }
    Ok(())
}

pub fn app() -> App {
    let app = App::new()
        .memory_limit(100_000)
        .field_limit(5)
        .upload_limit(1_000_000)
        .on_start(|context| note(context, "start 1"))
        .on_stop(|context| note(context, "stop 1"))
        .on_start(|context| {
            assert!(context.param("panic").is_none(), "told to");
            context.set_state(STARTS.fetch_add(1, Relaxed) + 1);
            note(context, "start 2")
        })
        .on_stop(|context| note(context, "stop 2"))
        .get("/starts", |request| say(request.state::<u32>()?))
        .get("/data", |request| say(request.context().data_dir()?.is_dir()))
        .servlet("/head/*", describe_head)
        .get("/log", |request| {
            log::debug!("too fine: {}", request.query().require("text")?);
            log::warn!("{}", request.query().require("text")?);
            say("")
        })
        .get("/cookies", |request| {
            request.set_cookie(Cookie::new("taste", "a; b=é"))?;
            say(request.cookie("taste").unwrap_or_default())
        })
        .get("/redirect", |request| Ok(request.redirect(request.query().require("to")?)));
    sessions(bodies(dispatches(failures(app))))
}

fn describe_head(request: &mut Request) -> Result<Response> {
    let (method, uri, version) = (request.method(), request.uri(), request.version());
    let (one, all) = (request.header("X-Tag"), request.headers().get_all("x-tag").iter().count());
    say(format!("{method} {uri} {version:?} {} {one:?} {all} {:?}", request.path(), request.peer()))
}

fn failures(app: App) -> App {
    app.get("/fail/error/{*rest}", |_| Err(std::io::Error::other("disk\nERROR forged").into()))
        .get("/fail/panic/{*rest}", |_| panic!("out of cheese"))
        .get("/fail/stream/{*rest}", |_| Ok(reply::text(Body::stream(|_| panic!("mid-stream")))))
        .get("/fail/{status}", |request| Err(Error::from_status(request.param_as("status")?)))
        .error_page(StatusCode::INTERNAL_SERVER_ERROR, |_, _| Ok(reply::html("sorry")))
        .error_page(StatusCode::GONE, |request, _| request.forward("/gone.html"))
        .error_page(StatusCode::CONFLICT, |_, _| panic!("in the page"))
}

fn dispatches(app: App) -> App {
    let mark = |request: &mut Request, mark: &str| {
        request.extensions_mut().get_or_insert(Trail(String::new())).0.push_str(mark);
    };
    app.filter("/guarded/*", move |request, next| {
        mark(request, "prefix ");
        match request.header("x-key") {
            Some(_) => next.run(request)?.with_header("x-filtered", "yes"),
            None => Err(Error::from_status(StatusCode::FORBIDDEN)),
        }
    })
    .filter("*.do", move |request, next| {
        mark(request, "extension ");
        next.run(request)
    })
    .get("/guarded/trail.do", |request| say(&request.extensions().get::<Trail>().unwrap().0))
    .servlet("/forward", |request| request.forward(request.query().require("to")?))
    .servlet("/include", |request| {
        say(format!("[{}]", request.include(request.query().require("to")?)?))
    })
    .get("/loop", |request| request.forward("/loop"))
    .get("/where/{id}", |request| {
        let (path, original) = (request.path(), request.original_path());
        let (included, query) = (request.included_path(), request.query());
        let values = Vec::from_iter(query.all("v"));
        request.set_cookie(Cookie::new("seen", "1"))?;
        say(format!("{path} {original} {included:?} {} {values:?}", request.param("id")?))
    })
}

fn bodies(app: App) -> App {
    app.post("/bytes", |request| Ok(reply::text(request.bytes()?)))
        .post("/twice", |request| {
            let first = request.bytes().map(|bytes| bytes.len()).ok();
            say(format!("{first:?} {}", request.text()?))
        })
        .post("/form", |request| reply::json(&request.form()?.deserialize::<Order>()?))
        .post("/json", |request| reply::json(&request.json::<Order>()?))
        .post("/upload", |request| {
            let upload = request.multipart()?;
            let spilled = std::fs::read_dir(request.context().temp_dir()?)?.count();
            let mut text = format!("{spilled} on disk");
            for part in upload {
                text += &format!("; {} {:?} {}", part.name(), part.file_name(), part.size());
                if let Some(path) = request.context().param("save") {
                    part.save(path)?;
                }
            }
            say(text)
        })
        .get("/temp", |request| say(std::fs::read_dir(request.context().temp_dir()?)?.count()))
        .get("/stream", |_| Ok(reply::text(Body::stream(|out| Ok(out.write_all(b"streamed")?)))))
}

fn sessions(app: App) -> App {
    app.get("/session/read", |request| say(request.session()?.get("n").unwrap_or(0)))
        .get("/session/view", |request| say(request.session_view()?.get("n").unwrap_or(0)))
        .get("/session/add/{then}", |request| {
            let session = request.session()?;
            let count = session.get("n").unwrap_or(0) + 1;
            std::thread::yield_now();
            session.set("n", count)?;
            match request.param("then")? {
                "panic" => panic!("holding the session"),
                "renew" => session.renew()?,
                "invalidate" => session.invalidate()?,
                _ => {}
            }
            say(count)
        })
}
