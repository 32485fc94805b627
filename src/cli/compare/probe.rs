//! Single requests: whether the path is fit to measure, and which executor runs it.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::{Duration, Instant};

use http::StatusCode;

use super::options::Request;
use super::rig::Result;
use super::rig::process::check_interrupt;
use super::server::{Executor, Server, Status};

const REPLY_LIMIT: Duration = Duration::from_secs(30);
const INTERRUPT_POLL: Duration = Duration::from_millis(100);
/// More of a reply than this is read, but not kept.
const KEPT_BYTES: usize = 16 << 20;

pub(super) struct Reply {
    status: StatusCode,
    location: Option<String>,
    pub body: Vec<u8>,
}

/// Where a request runs, under the conf as it stands.
pub(super) struct Route {
    /// As `/status` names it, which is `SECTION/APP` for an app in a process of its own.
    pub executor: String,
    /// The `[executor.NAME]` that sizes it.
    pub section: String,
    pub kind: String,
    /// Of one request on an idle server.
    pub latency: Duration,
}

/// Fails, with advice, unless the request answers 2xx from an executor.
pub(super) fn route(server: &Server, request: &Request) -> Result<Route> {
    // The first request may do what later ones do not, such as reading a file from disk.
    check(server, request)?;
    let before = server.settled_status()?;
    let started = Instant::now();
    check(server, request)?;
    let latency = started.elapsed();
    let after = server.settled_status()?;

    let taken = |executor: &Executor| executor.completed + executor.submitted_count;
    let took_it = |(name, now): &(&String, &Executor)| {
        before.executors.get(*name).is_some_and(|then| taken(now) > taken(then))
    };
    if let Some((name, executor)) = after.executors.iter().find(took_it) {
        let isolated = name.rsplit_once('/').filter(|(_, app)| after.apps.contains_key(*app));
        let section = isolated.map_or(name.as_str(), |(section, _)| section).into();
        return Ok(Route { executor: name.clone(), section, kind: executor.kind.clone(), latency });
    }
    let direct = after.executors.iter().find(|(_, executor)| executor.dispatcher == "direct");
    let advice = direct.map_or(String::new(), |(name, _)| {
        format!("\nif it has a handler, add --set executor.{name}.dispatcher=all")
    });
    Err(format!(
        "{} is answered on an I/O thread, as a file is, so no executor makes a difference{advice}",
        request.target
    )
    .into())
}

pub(super) fn check(server: &Server, request: &Request) -> Result {
    let target = &request.target;
    let reply = fetch(server.port, request).map_err(|error| {
        server.process.failure(&format!("gave no whole reply to {target}: {error}"))
    })?;
    if reply.status.is_success() {
        return Ok(());
    }
    let advice = advice(&reply, &server.status()?);
    Err(format!("{target} answers {}, and only 2xx is worth measuring\n{advice}", reply.status)
        .into())
}

fn advice(reply: &Reply, status: &Status) -> String {
    let login = "for a basic login, add -H 'Authorization: Basic ...'; \
                 to leave out every filter, logins too, add --set 'filter=[]'";
    match (reply.status.as_u16(), &reply.location) {
        (300..=399, Some(location)) => format!(
            "it redirects to {}; compare that path instead\n\
             if the app insists on HTTPS, add -H 'X-Forwarded-Proto: https'\n{login}",
            location.escape_debug()
        ),
        (401 | 403, _) => login.into(),
        (405, _) => "for a POST, add --body FILE".into(),
        _ => {
            let apps = status.apps.values().map(|app| {
                let host = app.host.as_ref().map(|host| format!(", with -H 'Host: {host}'"));
                let error = app.error.as_ref().map(|error| format!(", not started: {error}"));
                format!("\n  {}{}{}", app.path, host.unwrap_or_default(), error.unwrap_or_default())
            });
            let said = String::from_utf8_lossy(&reply.body[..reply.body.len().min(200)]);
            format!("it said {:?}\nthe apps are:{}", said.trim(), apps.collect::<String>())
        }
    }
}

/// Makes one request to a loopback port, and reads until the server closes the connection.
pub(super) fn fetch(port: u16, request: &Request) -> Result<Reply> {
    let mut head = format!("{} {} HTTP/1.1\r\n", request.method(), request.target);
    if !request.has_host() {
        head += &format!("Host: 127.0.0.1:{port}\r\n");
    }
    if let Some(body) = &request.body {
        head += &format!("Content-Length: {}\r\n", body.len());
    }
    head.extend(request.headers.iter().map(|header| format!("{header}\r\n")));
    head += "Connection: close\r\n\r\n";

    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    stream.set_read_timeout(Some(INTERRUPT_POLL))?;
    stream.set_write_timeout(Some(REPLY_LIMIT))?;
    let mut sender = stream.try_clone()?;
    let received = std::thread::scope(|scope| {
        // Meanwhile, as an app may answer before it has read. Its reply then says what went wrong.
        let parts = [head.as_bytes(), request.body.as_deref().unwrap_or_default()];
        scope.spawn(move || parts.iter().try_for_each(|part| sender.write_all(part)));
        let received = receive(&mut stream);
        let _ = stream.shutdown(std::net::Shutdown::Both);
        received
    })?;

    let mut headers = [httparse::EMPTY_HEADER; 256];
    let mut parsed = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(length) = parsed.parse(&received)? else {
        return Err("the connection closed early".into());
    };
    let location =
        parsed.headers.iter().find(|header| header.name.eq_ignore_ascii_case("location"));
    Ok(Reply {
        status: StatusCode::from_u16(parsed.code.unwrap_or_default())?,
        location: location.map(|header| String::from_utf8_lossy(header.value).into()),
        body: received[length..].into(),
    })
}

fn receive(stream: &mut TcpStream) -> Result<Vec<u8>> {
    let started = Instant::now();
    let (mut received, mut piece) = (Vec::new(), vec![0; 64 << 10]);
    while started.elapsed() < REPLY_LIMIT {
        check_interrupt()?;
        match stream.read(&mut piece) {
            Ok(0) => return Ok(received),
            Ok(length) if received.len() < KEPT_BYTES => received.extend(&piece[..length]),
            Ok(_) => {}
            Err(error) => match error.kind() {
                ErrorKind::WouldBlock | ErrorKind::Interrupted => {}
                ErrorKind::ConnectionReset => return Ok(received),
                _ => return Err(error.into()),
            },
        }
    }
    Err(format!("it had not ended after {REPLY_LIMIT:?}").into())
}
