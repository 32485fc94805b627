//! What outlasts a redeploy: sessions, and running requests.

use serde_json::json;

use crate::support::matrix::{Cell, Handlers};
use crate::support::{Gate, eventually};

pub fn a_session_keeps_its_values_across_a_redeploy(cell: Cell) {
    let fixture = cell.start("");
    let first = fixture.get("/probe/session");
    assert_eq!(first.text(), "1");
    let cookie = first.cookie();

    // Requests of one session take turns, so no count is lost.
    let calls = [(); 4].map(|()| fixture.begin("GET", "/probe/session", &[&cookie]));
    let mut counts = calls.map(|mut call| call.reply().text());
    counts.sort();
    assert_eq!(counts, ["2", "3", "4", "5"]);

    fixture.redeploy("");
    assert_eq!(fixture.get_with("/probe/session", &[&cookie]).text(), "6");
    assert_eq!(fixture.get("/probe/session").text(), "1");
    fixture.server.await_status("/apps/probe/sessions", 2);
}

pub fn a_redeploy_finishes_a_running_request_on_the_old_version(cell: Cell) {
    let (fixture, gate) = (cell.start("app.probe.params.version = 'old'"), Gate::default());
    let mut call = fixture.begin_get(&gate.on("/probe/version"));
    let handler = gate.arrival();
    fixture.redeploy("");

    fixture.server.await_status("/apps/probe/version", 2);
    let status = fixture.server.status();
    let [old] = &status["draining"].as_array().unwrap()[..] else { panic!("{status:#}") };
    assert_eq!((&old["app"], &old["version"]), (&json!("probe"), &json!(1)));
    // A future that waits has no thread.
    if cell.handlers == Handlers::Blocking {
        eventually("the request is listed as running", || {
            fixture.server.status()["running"].to_string().contains("/probe/version")
        });
    }

    drop(handler);
    assert_eq!(call.reply().text(), "old");
    fixture.server.await_status("/draining", json!([]));
}
