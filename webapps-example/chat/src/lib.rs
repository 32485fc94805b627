//! A chat room. Lines travel over a WebSocket, and who is present over an event stream.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use quaycat::{App, Error, Event, EventSender, EventStream, SocketSender, WebSocket};
use quaycat::{Request, Response, Result};

const LONGEST_NAME: usize = 24;
/// The page allows 1,000 characters, of up to four bytes each.
const LONGEST_LINE: usize = 4000;

quaycat::export_app!(app);

fn app() -> App {
    App::new().get("/talk", talk).get("/present", present).on_start(|context| {
        let kept = context.param_as("history")?.unwrap_or(50);
        context.set_state(Mutex::new(Room { kept, ..Room::default() }));
        Ok(())
    })
}

/// Sending never blocks, so it is done under the room's lock, and all see the same order.
#[derive(Default)]
struct Room {
    members: BTreeMap<u64, (String, SocketSender)>,
    watchers: BTreeMap<u64, EventSender>,
    history: VecDeque<String>,
    kept: usize,
}

impl Room {
    fn say(&mut self, name: &str, text: &str) {
        let line = serde_json::json!({ "name": name, "text": text }).to_string();
        for (_, socket) in self.members.values() {
            // A member that has gone is removed by its own close callback.
            let _ = socket.send(&line);
        }
        self.history.push_back(line);
        if self.history.len() > self.kept {
            self.history.pop_front();
        }
    }

    fn roll_call(&self) -> Result<Event> {
        let names: Vec<_> = self.members.values().map(|(name, _)| name).collect();
        Ok(Event::json(&names)?.with_name("present"))
    }

    fn announce(&self) -> Result<()> {
        let event = self.roll_call()?;
        for watcher in self.watchers.values() {
            let _ = watcher.send(&event);
        }
        Ok(())
    }
}

fn enter(room: &Mutex<Room>) -> MutexGuard<'_, Room> {
    room.lock().unwrap_or_else(PoisonError::into_inner)
}

fn talk(request: &mut Request) -> Result<Response> {
    let name = request.query().require("name")?.trim().to_owned();
    if !(1..=LONGEST_NAME).contains(&name.chars().count()) {
        return Err(Error::bad_request(format!("a name has 1 to {LONGEST_NAME} characters")));
    }
    let room = request.state::<Mutex<Room>>()?;
    let (joined, left, member) = (Arc::clone(&room), Arc::clone(&room), name.clone());
    WebSocket::new()
        .message_limit(LONGEST_LINE)
        .on_open(move |socket| {
            let mut room = enter(&joined);
            room.history.iter().try_for_each(|line| socket.send(line))?;
            room.members.insert(socket.id(), (member, socket.clone()));
            room.announce()
        })
        .on_message(move |_, message| {
            let text = message.text().ok_or_else(|| Error::bad_request("lines are text"))?;
            enter(&room).say(&name, text);
            Ok(())
        })
        .on_close(move |socket, _| {
            let mut room = enter(&left);
            room.members.remove(&socket.id());
            room.announce()
        })
        .accept(request)
}

fn present(request: &mut Request) -> Result<Response> {
    let room = request.state::<Mutex<Room>>()?;
    let left = Arc::clone(&room);
    EventStream::new()
        .retry(Duration::from_secs(1))
        .on_open(move |events| {
            let mut room = enter(&room);
            room.watchers.insert(events.id(), events.clone());
            events.send(&room.roll_call()?)
        })
        .on_close(move |events| {
            enter(&left).watchers.remove(&events.id());
            Ok(())
        })
        .open(request)
}

#[cfg(test)]
mod tests {
    use quaycat::testing::Client;

    #[test]
    fn members_hear_each_other_and_watchers_see_them_come_and_go() -> quaycat::Result<()> {
        let client = Client::new(super::app())?;
        let mut present = client.event_stream("/present")?;
        let mut first = client.web_socket("/talk?name=Otter")?;
        first.send("Hello");
        let mut second = client.web_socket("/talk?name=Tern")?;
        for socket in [&mut first, &mut second] {
            assert_eq!(socket.receive_text().unwrap(), r#"{"name":"Otter","text":"Hello"}"#);
        }
        drop(first);
        for names in ["[]", r#"["Otter"]"#, r#"["Otter","Tern"]"#, r#"["Tern"]"#] {
            assert_eq!(present.receive().unwrap().data, names);
        }
        assert_eq!(client.web_socket("/talk?name=+").err().unwrap().status(), 400);
        Ok(())
    }
}
