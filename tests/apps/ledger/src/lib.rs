//! An ordinary app with a SQLite of its own, which knows nothing of redeploys.
//!
//! The parameter `journal` is SQLite's journal mode. `connections` says where it keeps them, and
//! `writer` starts a thread that is never stopped. With `gate`, its start waits there.

use std::cell::OnceCell;
use std::io::Read;
use std::net::TcpStream;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use quaycat::{App, Context, Request, Response, Result, reply};
use rusqlite::Connection;

quaycat::export_app!(app);

static FOR_GOOD: OnceLock<Mutex<Connection>> = OnceLock::new();

thread_local! {
    static PER_THREAD: OnceCell<Connection> = const { OnceCell::new() };
}

fn app() -> App {
    App::new()
        .setup(|app, context| {
            if let Some(port) = context.param("gate") {
                TcpStream::connect(format!("127.0.0.1:{port}"))?.read_to_end(&mut Vec::new())?;
            }
            let db = open(context)?;
            db.pragma_update(None, "journal_mode", context.param("journal").unwrap_or("delete"))?;
            db.execute_batch("CREATE TABLE IF NOT EXISTS rows (id INTEGER PRIMARY KEY, text)")?;
            if context.param("writer").is_some() {
                let own = open(context)?;
                std::thread::spawn(move || {
                    loop {
                        let _ = own.execute("INSERT OR REPLACE INTO rows VALUES (0, '')", []);
                        std::thread::sleep(Duration::from_millis(20));
                    }
                });
            }
            Ok(app.state(Mutex::new(db)))
        })
        .get("/add", add)
        .get("/lock", |request| {
            let shared = request.state::<Mutex<Connection>>()?;
            let db = shared.lock().unwrap();
            db.execute_batch("BEGIN EXCLUSIVE")?;
            std::thread::sleep(Duration::from_millis(30));
            db.execute_batch("COMMIT")?;
            Ok(reply::text("unlocked"))
        })
        .get("/check", |request| ask(request, "PRAGMA integrity_check"))
        .get("/count", |request| ask(request, "SELECT count(*) || '' FROM rows WHERE id > 0"))
        .get("/pid", |_| Ok(reply::text(std::process::id().to_string())))
}

fn open(context: &Context) -> Result<Connection> {
    let db = Connection::open(context.data_dir()?.join("ledger.sqlite"))?;
    if context.param("sync") == Some("false") {
        db.pragma_update(None, "synchronous", "off")?;
    }
    Ok(db)
}

fn add(request: &mut Request) -> Result<Response> {
    let id: i64 = request.query().parse("id")?;
    let insert = |db: &Connection| db.execute("INSERT INTO rows VALUES (?1, zeroblob(500))", [id]);
    let context = request.context();
    let connect = || open(context).expect("the database opens");
    match context.param("connections") {
        Some("request") => insert(&connect()),
        Some("thread") => PER_THREAD.with(|db| insert(db.get_or_init(connect))),
        Some("static") => insert(&FOR_GOOD.get_or_init(|| connect().into()).lock().unwrap()),
        _ => insert(&request.state::<Mutex<Connection>>()?.lock().unwrap()),
    }?;
    Ok(reply::text("added"))
}

fn ask(request: &Request, sql: &str) -> Result<Response> {
    Ok(reply::text(open(request.context())?.query_row(sql, [], |row| row.get::<_, String>(0))?))
}
