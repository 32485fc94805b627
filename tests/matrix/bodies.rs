//! Uploads and streamed replies.

use crate::support::Gate;
use crate::support::matrix::Cell;

const FORM_TYPE: &str = "Content-Type: multipart/form-data; boundary=boundary";
const PART_HEAD: &[u8] =
    b"--boundary\r\nContent-Disposition: form-data; name=\"file\"; filename=\"a.bin\"\r\n\r\n";

pub fn small_spilled_and_chunked_uploads_arrive_whole(cell: Cell) {
    let fixture = cell.start("");
    for (size, has_length, kept_in) in [
        (100, true, "memory"),
        (1_200_000, true, "file"),
        (100, false, "memory"),
        (200_000, false, "file"),
    ] {
        let mut content = vec![0; size];
        fastrand::Rng::with_seed(1).fill(&mut content);
        let body = [PART_HEAD, &content, b"\r\n--boundary--\r\n"].concat();
        let length = format!("Content-Length: {}", body.len());
        let headers: &[&str] = if has_length { &[FORM_TYPE, &length] } else { &[FORM_TYPE] };

        let mut call = fixture.begin("POST", "/probe/upload", headers);
        for part in body.chunks(body.len() / 3) {
            call.send(part);
        }
        call.send(b"");
        let reply = call.reply();
        assert_eq!((reply.status, reply.header("x-kept-in")), (200, Some(kept_in)), "{size} bytes");
        assert!(reply.body == content, "{size} bytes were changed");
    }
}

pub fn a_streamed_reply_arrives_as_it_is_written(cell: Cell) {
    let (fixture, gate) = (cell.start(""), Gate::default());
    let mut call = fixture.begin_get(&format!("{}&bytes=5&flush", gate.on("/probe/stream")));
    let writer = gate.arrival();
    assert_eq!(call.head().status, 200);
    call.await_text("xxxxx");
    drop(writer);
    assert_eq!(call.receive(), b"");

    // Far more than any window or buffer on the way.
    assert!(fixture.get("/probe/stream?bytes=3000000").body == vec![b'x'; 3_000_000]);
}

pub fn events_arrive_as_they_are_sent(cell: Cell) {
    let (fixture, gate) = (cell.start(""), Gate::default());
    let mut call = fixture.begin_get(&gate.on("/probe/events"));
    let head = call.head();
    assert!(head.header("content-type").unwrap().starts_with("text/event-stream"), "{head:?}");
    call.await_text("data: first\n\n");
    let sender = gate.arrival();
    fixture.await_executor("active", 0);
    drop(sender);
    call.await_text("data: second\n\n");
    assert_eq!(call.receive(), b"");
}

pub fn a_writer_gets_an_error_once_its_client_has_left(cell: Cell) {
    let (fixture, gate) = (cell.start(""), Gate::default());
    let mut call = fixture.begin_get(&gate.on("/probe/endless"));
    assert_eq!(call.head().status, 200);
    call.await_text("x");
    assert!(gate.arrived().is_none(), "a write failed while the client was there");
    drop(call);
    drop(gate.arrival());
    fixture.await_executor("submitted_count", 0);
    assert_eq!(fixture.get("/probe/hello").text(), "hello");
}
