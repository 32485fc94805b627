//! An app's `tracing` events and `log` records in the server's log.

use serde_json::{Value, json};

use crate::rig::{JSON, event, json_lines, placements, site};
use crate::support::{Server, Site, eventually};

/// The event of `/order` that `tracing` makes, for the request with this id.
pub fn assert_is_low_stock(event: &Value, id: &str) {
    let expected = json!({
        "time": event["time"], "level": "WARN", "target": "store::cart", "message": "stock is low",
        "app": "shop", "request_id": id, "fields": { "item": "17", "note": "a \"b\"\nc" },
        "spans": [
            { "name": "order", "fields": { "number": "7", "total": "12" } },
            { "name": "query", "fields": { "table": "items" } },
        ],
    });
    assert_eq!(event, &expected);
}

fn count(server: &Server, text: &str) -> usize {
    server.log().matches(text).count()
}

#[test]
fn events_come_with_their_fields_spans_app_and_request() {
    for (library, placement) in placements(["blocking", "service"]) {
        let mut server = site(library, &format!("{JSON}{placement}")).start();
        for message in ["tracing at the start", "log at the start"] {
            let started = event(&server, message);
            assert_eq!([&started["app"], &started["request_id"]], [&json!("shop"), &Value::Null]);
        }
        let id = server.get("/shop/order").text();
        assert_is_low_stock(&event(&server, "stock is low"), &id);
        let mail = event(&server, "mail is slow");
        assert_eq!([&mail["target"], &mail["request_id"]], ["store::mail", &id]);
        assert_eq!(mail["fields"], json!({ "tries": "3" }));
        assert_eq!(mail["spans"][1]["name"], "query");

        let failed = server.get("/shop/panic");
        let panic = event(&server, "asked to");
        assert_eq!(panic["request_id"].as_str(), Some(failed.header("x-request-id").unwrap()));
        server.stop();
        event(&server, "stopped");
        assert_eq!(count(&server, "a detail"), 0);
        assert_eq!(json_lines(&server.stdout())[0]["target"], "banner");
    }
}

#[test]
fn the_request_follows_a_span_to_another_thread_and_work_to_the_executor() {
    for (library, path, message) in [
        ("blocking", "/shop/elsewhere", "from elsewhere"),
        ("service", "/shop/elsewhere", "from elsewhere"),
        ("service", "/shop/blocking", "from the executor"),
    ] {
        let server = site(library, &format!("{JSON}log.request_id_header = true")).start();
        let reply = server.get(path);
        assert_eq!(event(&server, message)["request_id"], reply.header("x-request-id").unwrap());
    }
}

#[test]
fn an_event_is_one_line_of_text() {
    let server = site("blocking", "").start();
    let id = server.get("/shop/order").text();
    server.await_log(&format!(
        "Z WARN  store::cart: order{{number=7 total=12}}: query{{table=items}}: stock is low \
         item=17 note=\"a \\\"b\\\"\\nc\" app=shop request_id={id}\n"
    ));
}

#[test]
fn directives_name_targets_and_apps_and_follow_a_reload() {
    for (library, placement) in placements(["blocking", "service"]) {
        let conf = |level| format!("log.level = '{level}'\n{placement}");
        let server = site(library, &conf("info,store::cart=debug")).start();
        server.get("/shop/order");
        server.await_log("a detail of the cart");
        assert!(server.reload(&conf("info,shop=debug,store::cart=error")));
        // A child learns of it at its next report.
        let mut id = String::new();
        eventually("the new levels apply", || {
            id = server.get("/shop/order").text();
            server.await_log(&format!("tries=3 app=shop request_id={id}"));
            count(&server, "a detail of the mail") > 0
        });
        let id = server.get("/shop/order").text();
        server.await_log(&format!("a detail of the mail app=shop request_id={id}"));
        assert_eq!(count(&server, &id), 2, "the cart is silent");
    }
}

#[test]
fn an_app_may_set_a_subscriber_at_each_start() {
    let inits = ["fmt", "registry", "try", "fmt"];
    for ((library, placement), init) in
        placements(["blocking_init", "service_init"]).into_iter().zip(inits)
    {
        let conf = |round| {
            format!("{JSON}{placement}app.shop.params = {{ init = '{init}', round = {round} }}")
        };
        let server = site(library, &conf(1)).start();
        assert_eq!(event(&server, "tracing at the start")["app"], "shop");
        assert_eq!(event(&server, "log at the start")["target"], "store");
        assert!(server.reload(&conf(2)));
        eventually("it has started again", || count(&server, "log at the start") > 1);

        let id = server.get("/shop/order").text();
        assert_is_low_stock(&event(&server, "stock is low"), &id);
        assert_eq!(event(&server, "mail is slow")["request_id"], id);
        assert_eq!(count(&server, "ERROR") + count(&server, "stdout"), 0);
    }
}

#[test]
fn an_app_may_set_env_logger_which_keeps_its_own_filter() {
    for (library, placement) in placements(["blocking_init", "service_init"]) {
        let site = site(library, &format!("{JSON}{placement}app.shop.params.init = 'env_logger'"));
        let server = site
            .start_command(site.quaycat().args(Site::arguments()).env("RUST_LOG", "store=warn"));
        let id = server.get("/shop/order").text();
        assert_is_low_stock(&event(&server, "stock is low"), &id);
        event(&server, "mail is slow");
        let failed = server.get("/shop/panic");
        assert_eq!(
            event(&server, "asked to")["request_id"],
            failed.header("x-request-id").unwrap()
        );
    }
}

#[test]
fn metrics_and_replies_leave_no_subscriber_that_keeps_a_new_build_in_its_child() {
    for library in ["blocking_init", "service_init"] {
        let server = site(library, "app.shop.params.init = 'fmt'").start();
        assert_eq!(server.status()["apps"]["shop"]["metrics"], json!([]));
        assert_eq!(server.get("/shop/large").body.len(), 100_000);
        server.site.rebuild("shop/lib/shop.so");
        // The requests keep the admin port's threads alive, as a dashboard does.
        eventually("it has moved", || {
            server.admin("/health/ready");
            server.log().contains("shop has moved")
        });
    }
}
