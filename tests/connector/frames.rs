//! HTTP/2 frames, for a client that sends and reads exactly what a test says.

use std::io::Read;

use crate::support::Client;

pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const RST_STREAM: u8 = 3;
pub const GOAWAY: u8 = 7;

pub fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// The fields of a request for `http://a` and a short path. `method` is 0x82 for GET, 0x83 for POST.
pub fn fields(method: u8, path: &str) -> Vec<u8> {
    [&[method, 0x86, 0x04, path.len() as u8], path.as_bytes(), b"\x01\x01a"].concat()
}

pub fn get(stream: u32, path: &str) -> Vec<u8> {
    frame(HEADERS, 5, stream, &fields(0x82, path))
}

pub fn window_update(stream: u32, length: usize) -> Vec<u8> {
    frame(8, 0, stream, &(length as u32).to_be_bytes())
}

/// Begins HTTP/2 with this window for each stream, and a large one for the connection.
pub fn connect(mut client: Client, window: u32) -> Client {
    let settings = frame(4, 0, 0, &[&[0, 4][..], &window.to_be_bytes()].concat());
    client.send([PREFACE, &settings, &window_update(0, 1 << 30)].concat());
    client
}

/// Its type, its stream and its payload.
#[track_caller]
pub fn next_frame(client: &mut Client) -> (u8, u32, Vec<u8>) {
    read_frame(client).1
}

#[track_caller]
fn read_frame(client: &mut Client) -> (u8, (u8, u32, Vec<u8>)) {
    let mut head = [0; 9];
    client.read_exact(&mut head).unwrap();
    let mut payload = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
    client.read_exact(&mut payload).unwrap();
    (head[4], (head[3], u32::from_be_bytes(head[5..].try_into().unwrap()), payload))
}

/// Reads a stream to its end, and gives the connection's window back as real clients do.
#[track_caller]
pub fn read_body(client: &mut Client, id: u32) -> Vec<u8> {
    let mut body = Vec::new();
    loop {
        let (flags, (kind, stream, payload)) = read_frame(client);
        assert_ne!((kind, stream), (RST_STREAM, id));
        if (kind, stream) == (DATA, id) {
            body.extend(&payload);
            if flags & 1 == 1 {
                return body;
            }
            client.send(window_update(0, payload.len()));
        }
    }
}
