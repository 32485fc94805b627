//! Where a request's id comes from, and where it goes.

use std::fs;
use std::net::TcpListener;

use serde_json::json;

use crate::rig::{JSON, echoing_upstream, event, header, json_lines, placements, site};
use crate::support::{Gate, Server, Site};

const TRUSTING: &str = "connector.http.trusted_proxies = ['127.0.0.1']\n";

fn is_generated(id: &str) -> bool {
    id.len() == 16 && id.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[test]
fn a_trusted_proxys_id_is_kept_if_it_is_short_and_plain() {
    for (library, placement) in placements(["blocking", "service"]) {
        let server = site(library, &format!("{JSON}{TRUSTING}{placement}")).start();
        let id = |sent: &str| {
            let header = format!("X-Request-Id: {sent}");
            server.connect().request("GET /shop/order", &[&header]).reply().text()
        };
        assert_eq!(id("Root=1-abc%20"), "Root=1-abc%20");
        assert_eq!(event(&server, "stock is low")["request_id"], "Root=1-abc%20");
        for unfit in ["", "a b", "a\"", "é", &"x".repeat(129)] {
            assert!(is_generated(&id(unfit)), "{unfit}");
        }
    }
}

#[test]
fn an_upstream_gets_the_id_and_not_a_clients_own() {
    for (conf, is_kept) in [("", false), (TRUSTING, true)] {
        let conf = format!("{conf}{}log.request_id_header = true", echoing_upstream());
        let headers = ["X-Request-Id: mine", "X_Request_Id: mine"];
        let reply = Server::start(&conf).connect().request("GET /api/", &headers).reply();
        let (id, head) = (reply.header("x-request-id").unwrap(), reply.text());
        assert!(if is_kept { id == "mine" } else { is_generated(id) }, "{id}");
        assert_eq!(header(&head, "x-request-id"), [id]);
        assert_eq!(header(&head, "x_request_id"), [""; 0]);
    }
}

#[test]
fn a_5xx_has_the_id_that_both_logs_have() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut server = Server::start(&format!(
        r#"{JSON}
        app.api = {{ upstream = "http://{}", reply_timeout = "10ms" }}
        [access_log]
        file = "access.log"
        format = "json"
        fields = {{ tenant = "%{{X-Tenant}}i", ms = "%{{ms}}T", 'a"b' = '"%m" %{{X-Tenant}}i%q' }}"#,
        silent.local_addr().unwrap()
    ));
    assert_eq!(server.get("/bench/hello").header("x-request-id"), None);
    let failed = server.connect().request("GET /api/", &["X-Tenant: \"é\\"]).reply();
    let id = failed.header("x-request-id").unwrap();
    assert_eq!(failed.status, 504);
    assert_eq!(event(&server, "upstream 127.0.0.1")["request_id"], id);
    server.stop();

    let mut lines = json_lines(&fs::read_to_string(server.site.path("access.log")).unwrap());
    lines.sort_by_key(|line| line["status"].as_u64());
    let [hello, failed] = &lines[..] else { panic!("{lines:?}") };
    assert!(is_generated(hello["request_id"].as_str().unwrap()) && hello["request_id"] != id);
    assert_eq!([&hello["tenant"], &hello["a\"b"]], [&json!(null), &json!("\"GET\" ")]);
    assert_eq!([&failed["request_id"], &failed["tenant"]], [id, "\"é\\"]);
    assert_eq!(failed["a\"b"], "\"GET\" \"é\\");
    assert!(failed["ms"].as_u64() >= Some(10));
}

#[test]
fn the_warnings_of_a_stuck_request_have_its_id() {
    for (library, placement) in placements(["blocking", "service"]) {
        let conf = format!("stuck_request_warning = '10ms'\n{JSON}{TRUSTING}{placement}");
        let (server, gate) = (site(library, &conf).start(), Gate::default());
        let mut client = server.connect();
        client.request(&format!("GET {}", gate.on("/shop/hold")), &["X-Request-Id: slow-1"]);
        let held = gate.arrival();
        assert_eq!(event(&server, "a request may be stuck")["request_id"], "slow-1");
        assert_eq!(server.status()["running"][0]["request_id"], "slow-1");
        if library == "service" {
            assert_eq!(event(&server, "is blocked")["request_id"], "slow-1");
        }
        drop(held);
        assert_eq!(event(&server, "the stuck request has ended")["request_id"], "slow-1");
    }
}

#[test]
fn mistakes_in_the_new_keys_are_named() {
    for (conf, said) in [
        ("log.level = 'info,shop=debgu'", "debug"),
        ("access_log.fields.a = '%m'", "needs the JSON format"),
        ("access_log = { format = 'json', fields.status = '%s' }", "every line has already"),
        ("telemetry.otlp = 'https://127.0.0.1:4318'", "is not a plain http:// URL"),
    ] {
        let site = Site::new(conf);
        let output = site.quaycat().args(["check", "--conf=server.toml"]).output().unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && error.contains(said), "{conf}: {error}");
    }
}
