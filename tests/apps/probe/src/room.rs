//! A room whose members are all sent the same messages.

use std::collections::BTreeMap;
use std::sync::Mutex;

use quaycat::{Event, EventSender, EventStream, Request, Response, Result};
use quaycat::{SocketSender, WebSocket, reply};

static SOCKETS: Mutex<BTreeMap<u64, SocketSender>> = Mutex::new(BTreeMap::new());
static STREAMS: Mutex<BTreeMap<u64, EventSender>> = Mutex::new(BTreeMap::new());

/// By a WebSocket if the request is for one, and else by an event stream.
pub fn join(request: &mut Request) -> Result<Response> {
    if request.header("upgrade").is_some() {
        return WebSocket::new()
            .on_open(|socket| add(&SOCKETS, socket.id(), socket.clone()))
            .on_close(|socket, _| remove(&SOCKETS, socket.id()))
            .accept(request);
    }
    EventStream::new()
        .on_open(|events| add(&STREAMS, events.id(), events.clone()))
        .on_close(|events| remove(&STREAMS, events.id()))
        .open(request)
}

fn add<T>(members: &Mutex<BTreeMap<u64, T>>, id: u64, member: T) -> Result<()> {
    members.lock().unwrap().insert(id, member);
    Ok(())
}

fn remove<T>(members: &Mutex<BTreeMap<u64, T>>, id: u64) -> Result<()> {
    members.lock().unwrap().remove(&id);
    Ok(())
}

pub fn size(_: &mut Request) -> Result<Response> {
    Ok(reply::text((SOCKETS.lock().unwrap().len() + STREAMS.lock().unwrap().len()).to_string()))
}

/// Sends a message of `bytes` to every member, `times` over. Each is of the next letter.
pub fn say(request: &mut Request) -> Result<Response> {
    let (bytes, times) = (request.query().parse("bytes")?, request.query().parse("times")?);
    let mut sockets = SOCKETS.lock().unwrap().clone();
    let mut streams = STREAMS.lock().unwrap().clone();
    for letter in ('a'..='z').cycle().take(times) {
        let text = letter.to_string().repeat(bytes);
        sockets.retain(|_, socket| socket.send(&text).is_ok());
        let event = Event::new(text);
        streams.retain(|_, events| events.send(&event).is_ok());
    }
    Ok(reply::text("said"))
}
