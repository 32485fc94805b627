//! The dashboard in a real browser.

use std::process::Command;

use crate::fixtures::{PASSWORD, command, with_user};
use crate::support::{Gate, Site, run};

#[test]
fn the_page_draws_the_figures_and_shows_markup_as_text() {
    let site = Site::new(&with_user(""));
    site.write("webapps/<img src=x>/app.toml", "'<marquee>' = 1").add_probe("probe");
    let server = site.start();
    let (gate, mut client) = (Gate::default(), server.connect());
    client.request(&format!("GET {}", gate.on("/probe/hold")), &[]);
    let _held = gate.arrival();
    assert!(command(&server, "stop?path=/probe").starts_with("OK - "));

    assert!(server.reload(&with_user("")));

    let mut chromium = Command::new("timeout");
    chromium.args(["120", "chromium", "--headless", "--disable-gpu", "--disable-quic"]);
    chromium.args(["--no-first-run", "--disable-background-networking", "--disable-sync"]);
    chromium.args(["--disable-component-update", "--virtual-time-budget=2500", "--dump-dom"]);
    chromium.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    chromium.arg(format!("--user-data-dir={}", site.path("chromium").display()));
    let page = run(chromium.arg(format!("http://ops:{PASSWORD}@{}/", server.address("admin"))));

    assert_eq!(page.matches("<figure").count(), 6, "{page}");
    let events = ["probe: GET /probe/hold<", "Reloaded only in part at"];
    let figures = [">live<", "trace teal", "/&lt;img src=x&gt;", "&lt;marquee&gt;"];
    for shown in figures.iter().chain(&events) {
        assert!(page.contains(shown), "no {shown} in {page}");
    }
    assert!(page.contains(r#"id="draining-card" class="card">"#), "{page}");
    let (_, draining) = page.split_once(r#"<table id="draining">"#).unwrap();
    assert!(draining.split("</table>").next().unwrap().contains(">probe<"), "{draining}");
    for absent in ["<img src=\"x\"", "<marquee", "NaN", "undefined"] {
        assert!(!page.contains(absent), "{absent} in {page}");
    }
}
