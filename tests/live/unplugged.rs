//! `quaycat::testing`, with the same app built in and native.

use quaycat::testing::Client;
use quaycat::{Close, Event, http, internal};

use crate::{rig, routes};

fn both() -> [Client; 2] {
    let native = internal::start_client(Client::builder(), |around| {
        internal::load_library(rig::library(), around)
    });
    [Client::new(routes::app()).unwrap(), native.unwrap()]
}

#[test]
fn a_web_socket_is_tested_without_a_socket() {
    for client in both() {
        assert_eq!(client.web_socket("/private/ws").err().unwrap().status(), 401);
        client.get("/login");
        let request = http::Request::get("/private/ws").header("sec-websocket-protocol", "v1");
        let mut socket = client.web_socket_with(request.body(()).unwrap()).unwrap();
        assert_eq!(socket.receive_text().unwrap(), "open v1");
        socket.send(&vec![0, 255]);
        socket.send("refuse politely");
        assert_eq!(socket.receive_binary().unwrap(), [0, 255]);
        assert_eq!(socket.receive_text(), None);
        assert_eq!(socket.closed(), Some(Close::new(Close::POLICY, "politely")));

        let mut socket = client.web_socket("/ws").unwrap();
        socket.send("panic on purpose");
        assert_eq!(socket.closed().unwrap().code, Close::FAULT);
    }
}

#[test]
fn any_data_arrives_as_one_event() {
    let mut random = fastrand::Rng::with_seed(7);
    for client in both() {
        for _ in 0..200 {
            let pieces = ["\r", "\n", "\r\n", "id: 1", "event: x", "data: ", ":", " ", "é"];
            let data: String =
                (0..random.usize(..8)).map(|_| random.choice(pieces).unwrap()).collect();
            let query: String = form_urlencoded::byte_serialize(data.as_bytes()).collect();
            let mut events =
                client.event_stream(&format!("/events?then=close&data={query}")).unwrap();
            let expected = Event::new(data.replace("\r\n", "\n").replace('\r', "\n"));
            assert_eq!(events.receive(), Some(expected.with_id(1).with_name("note")));
            assert_eq!(events.receive(), None);
        }
    }
}
