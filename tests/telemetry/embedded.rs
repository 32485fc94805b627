//! Apps that are compiled into a program with the server. A process has one log, so this is the
//! only test here that starts a server in its own.

use std::fs;

use quaycat::Server;

use crate::apps;
use crate::events::assert_is_low_stock;
use crate::rig::{JSON, json_lines};
use crate::support::{Client, Site};

#[test]
fn their_events_have_their_app_and_request() {
    let blocking = Server::builder().app("shop", || apps::app(|_| ()));
    for builder in [blocking, Server::builder().service("shop", apps::service)] {
        let site = Site::new(&format!("{JSON}log.file = 'server.log'\nadmin.enabled = false"));
        let builder = builder.conf(site.path("server.toml"));
        let server = builder.set("connector.http.listen=127.0.0.1:0").start().unwrap();
        let id = Client::connect(server.address("http").unwrap()).get("/shop/order").text();
        drop(server);

        let events = json_lines(&fs::read_to_string(site.path("server.log")).unwrap());
        let event = |message: &str| events.iter().find(|it| it["message"] == message).unwrap();
        assert_is_low_stock(event("stock is low"), &id);
        assert_eq!(event("mail is slow")["fields"]["tries"], "3");
        assert_eq!(event("log at the start")["app"], "shop");
        assert!(event("stopped")["app"].is_null());
    }
}
