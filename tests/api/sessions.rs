//! Sessions, built in and native alike.

use std::sync::Arc;

use quaycat::testing::{Client, MemorySessions, TestResponse};
use quaycat::{Bytes, Peer, SessionOp, SessionStore, http};

use crate::support::{both, both_with};

fn id_in(response: &TestResponse) -> String {
    let cookie = response.header("set-cookie").expect("a cookie");
    cookie.strip_prefix("QSESSIONID=").unwrap().split(';').next().unwrap().to_owned()
}

fn read_as(client: &Client, ids: &[&str]) -> String {
    let request = http::Request::get("/session/read");
    let request =
        ids.iter().fold(request, |to, id| to.header("cookie", format!("QSESSIONID={id}")));
    client.visitor().send(request.body(Bytes::new()).unwrap()).text()
}

#[test]
fn the_cookie_is_set_once_and_only_when_something_is_stored() {
    for (secure, flags) in [(false, ""), (true, " Secure;")] {
        let store = Arc::new(MemorySessions::default());
        let builder = Client::builder;
        let builder = || builder().context_path("/a b").peer(Peer { secure, ..Peer::default() });
        for (before, client) in both_with(|| builder().sessions(store.clone())).iter().enumerate() {
            assert_eq!(client.get("/a%20b/session/read").header("set-cookie"), None);
            assert_eq!(store.count(), before);
            let first = client.get("/a%20b/session/add/reply");
            let id = id_in(&first);
            let cookie = format!("QSESSIONID={id}; HttpOnly; SameSite=Lax;{flags} Path=/a%20b");
            assert_eq!(first.header("set-cookie"), Some(&*cookie));
            let second = client.get("/a%20b/session/add/reply");
            assert_eq!((&*second.text(), second.header("set-cookie")), ("2", None));
        }
    }
}

#[test]
fn concurrent_requests_lose_no_update() {
    for client in both() {
        client.get("/session/add/reply");
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| (0..50).for_each(|_| drop(client.get("/session/add/reply"))));
            }
        });
        assert_eq!(client.get("/session/read").text(), "401");
    }
}

#[test]
fn a_panic_saves_nothing_and_lets_go() {
    for client in both() {
        client.get("/session/add/reply");
        assert_eq!(client.get("/session/add/panic").status(), 500);
        assert_eq!(client.get("/session/read").text(), "1");
    }
}

#[test]
fn renewal_and_invalidation_make_the_old_id_worthless() {
    for client in both() {
        let old = id_in(&client.get("/session/add/reply"));
        let new = id_in(&client.get("/session/add/renew"));
        assert_eq!(read_as(&client, &[&old]), "0");
        assert_eq!(read_as(&client, &["of-another-app", &new]), "2");
        let ended = client.get("/session/add/invalidate");
        assert!(ended.header("set-cookie").unwrap().contains("Max-Age=0"));
        assert_eq!(read_as(&client, &[&new]), "0");
    }
}

#[test]
fn the_view_does_not_wait_and_the_stored_form_is_versioned() {
    let store = Arc::new(MemorySessions::default());
    for client in both_with(|| Client::builder().sessions(store.clone())) {
        let id = id_in(&client.get("/session/add/reply"));
        assert_eq!(store.apply(SessionOp::Open(&id)).unwrap().unwrap(), b"\x01{\"n\":1}");
        assert_eq!(client.get("/session/view").text(), "1");

        store.apply(SessionOp::Close(&id, Some(b"\x02from a later version"))).unwrap();
        assert_ne!(id_in(&client.get("/session/add/reply")), id);
        assert_eq!(
            store.apply(SessionOp::Open(&id)).unwrap().unwrap(),
            b"\x02from a later version"
        );
    }
}
