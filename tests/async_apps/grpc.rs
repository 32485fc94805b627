//! tonic's four kinds of call.

use crate::support::matrix::{Call, Cell, Fixture};

fn begin(fixture: &Fixture, method: &str) -> Box<dyn Call> {
    let headers = ["Content-Type: application/grpc", "TE: trailers"];
    fixture.begin("POST", &format!("/probe/probe.Text/{method}"), &headers)
}

fn message(text: &str) -> Vec<u8> {
    [&[0][..], &(text.len() as u32).to_be_bytes(), text.as_bytes()].concat()
}

#[track_caller]
fn expect_messages(call: &mut dyn Call, texts: &[&str]) {
    let (expected, mut received) =
        (Vec::from_iter(texts.iter().flat_map(|text| message(text))), Vec::new());
    while received.len() < expected.len() {
        let part = call.receive();
        assert!(!part.is_empty(), "it ended after {received:?}");
        received.extend(part);
    }
    assert!(received == expected, "{}", String::from_utf8_lossy(&received));
}

pub fn each_kind_of_call_ends_with_its_status(cell: Cell) {
    let fixture = cell.start("compression = {}");
    let large = ["a", "A"].map(|letter| letter.repeat(300_000));
    let calls: [(&str, &[&str], &[&str], &str); 9] = [
        ("Upper", &["a"], &["A"], "0"),
        ("Upper", &[&large[0]], &[&large[1]], "0"),
        ("Upper", &["bad"], &[], "3"),
        ("Split", &["a b c"], &["A", "B", "C"], "0"),
        ("Split", &["a bad c"], &["A"], "3"),
        ("Join", &["a", "b", "c"], &["ABC"], "0"),
        ("Join", &["b", "ad"], &[], "3"),
        ("Chat", &["a", "b"], &["A", "B"], "0"),
        ("Chat", &[], &[], "0"),
    ];
    for (method, sent, answers, status) in calls {
        let mut call = begin(&fixture, method);
        sent.iter().for_each(|text| call.send(&message(text)));
        call.send(b"");
        let head = call.head();
        assert_eq!((head.status, head.header("content-type")), (200, Some("application/grpc")));
        expect_messages(&mut *call, answers);
        // A call that fails before its first message has its status in the head.
        let fields = [head.headers, call.trailers()].concat();
        let values = |wanted| fields.iter().filter(move |(name, _)| name == wanted).map(|it| &it.1);
        assert!(values("grpc-status").eq([status]), "{method} {sent:?}: {fields:?}");
        assert_eq!(values("grpc-message").eq(["refused"]), status == "3", "{fields:?}");
    }
}

pub fn a_chat_is_answered_message_by_message_and_may_be_idle(cell: Cell) {
    let fixture = cell.start("connector.http.body_timeout = '300ms'");
    let mut chat = begin(&fixture, "Chat");
    assert_eq!(chat.head().status, 200);
    for (text, answer) in [("a", "A"), ("b", "B")] {
        // Any other body that is silent for as long is refused.
        assert_eq!(fixture.begin("POST", "/probe/count", &[]).head().status, 408);
        chat.send(&message(text));
        expect_messages(&mut *chat, &[answer]);
    }
    // The status arrives while the client's side is still open.
    chat.send(&message("bad"));
    assert!(chat.trailers().contains(&("grpc-status".into(), "3".into())));
    fixture.await_executor("submitted_count", 0);
}
