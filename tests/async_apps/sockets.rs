//! axum's `WebSocketUpgrade`.

use std::net::TcpStream;

use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::{self, ClientRequestBuilder, Message, WebSocket};

use crate::support::matrix::Cell;
use crate::support::{Gate, Server, eventually};

/// Opens a socket to the probe, and has one message echoed.
#[track_caller]
pub fn open(server: &Server) -> WebSocket<TcpStream> {
    let request = ClientRequestBuilder::new("ws://localhost/probe/socket".parse().unwrap());
    let stream = server.connect().stream().try_clone().unwrap();
    let (mut socket, reply) =
        tungstenite::client(request.with_sub_protocol("echo"), stream).unwrap();
    assert_eq!(reply.headers()["x-layer"], "yes");
    socket.send("first".into()).unwrap();
    assert_eq!(socket.read().unwrap(), "first".into());
    socket
}

pub fn messages_pass_both_ways_until_either_side_leaves(cell: Cell) {
    let fixture = cell.start("app.probe.max_in_flight = 1");
    // An open socket is no longer in flight.
    let [mut socket, vanishing] = [(); 2].map(|()| open(&fixture.server));
    let mut large = vec![0; 2 << 20];
    fastrand::Rng::with_seed(1).fill(&mut large);
    for message in [Message::text(""), Message::text("é"), Message::binary(large)] {
        socket.send(message.clone()).unwrap();
        assert!(socket.read().unwrap() == message);
    }
    socket.close(None).unwrap();
    assert_eq!(socket.read().unwrap(), Message::Close(None));
    assert!(matches!(socket.read(), Err(tungstenite::Error::ConnectionClosed)));
    drop((socket, vanishing));
    eventually("both have ended", || fixture.server.log().matches("socket has ended").count() == 2);
    fixture.await_executor("submitted_count", 0);
    fixture.server.await_status("/connectors/http/connections", 0);
}

pub fn a_refused_upgrade_leaves_the_connection_usable(cell: Cell) {
    let fixture = cell.start("");
    let mut client = fixture.server.connect();
    for (path, status) in [("socket", 400), ("hello", 200), ("stream", 200), ("open.txt", 200)] {
        let headers = ["Connection: upgrade", "Upgrade: websocket"];
        assert_eq!(client.request(&format!("GET /probe/{path}"), &headers).reply().status, status);
    }
    // Nobody asked for this one.
    assert!(client.get("/probe/whole?status=101").status >= 500);
    fixture.await_executor("submitted_count", 0);
}

pub fn a_redeploy_closes_a_socket_as_going_away(cell: Cell) {
    let fixture = cell.start("");
    let mut socket = open(&fixture.server);
    fixture.redeploy("");
    let Message::Close(Some(close)) = socket.read().unwrap() else { panic!("it is not a close") };
    assert_eq!(close.code, CloseCode::Away);
    drop(socket);
    fixture.server.await_log("the probe's socket has ended");
    fixture.server.await_status("/draining", serde_json::json!([]));
    open(&fixture.server);
}

pub fn a_socket_that_the_app_keeps_after_its_client_has_left_holds_up_no_drain(cell: Cell) {
    let (fixture, gate) = (cell.start(""), Gate::default());
    let stream = fixture.server.connect().stream().try_clone().unwrap();
    let socket = tungstenite::client(format!("ws://localhost{}", gate.on("/probe/socket")), stream);
    let task = gate.arrival();
    drop(socket.unwrap());
    fixture.redeploy("");
    task.await_close();
    fixture.server.await_status("/draining", serde_json::json!([]));
}
