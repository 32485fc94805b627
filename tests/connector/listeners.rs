//! Several connectors, IPv6, Unix sockets and virtual hosts.

use std::os::unix::fs::PermissionsExt;

use crate::support::{Client, Server, Signal, Site, curl};

#[test]
fn the_ipv6_wildcard_serves_both_families() {
    let server = Server::with_probe("connector.six.listen = '[::]:0'");
    let port = server.address("six").port();
    for ip in ["::1", "127.0.0.1"] {
        let reply = Client::connect((ip.parse::<std::net::IpAddr>().unwrap(), port).into())
            .get("/probe/describe");
        assert!(reply.text().contains(&format!("peer {ip}\n")), "{reply:?}");
    }
}

#[test]
fn a_unix_socket_is_served_replaced_when_stale_and_removed() {
    let site = Site::new("[connector.local]\nlisten = 'unix:http.sock'\nsocket_mode = '660'");
    let socket = site.path("http.sock");
    let mut killed = site.start();
    killed.signal(Signal::KILL);
    killed.wait();

    let mut server = site.start();
    assert_eq!(
        curl(&["--unix-socket", socket.to_str().unwrap(), "http://localhost/bench/hello"]),
        "Hello, World!"
    );
    assert_eq!(socket.metadata().unwrap().permissions().mode() & 0o777, 0o660);
    server.stop();
    assert!(!socket.exists());
}

#[test]
fn a_host_is_chosen_by_name_then_by_the_longest_wildcard() {
    let site = Site::new(
        "[host.'shop.test']\naliases = ['Store.test', '*.shop.test']\nwebapps = 'shop'
         [host.'*.eu.shop.test']\nwebapps = 'eu'",
    );
    for folder in ["webapps", "shop", "eu"] {
        site.write(&format!("{folder}/ROOT/public/index.html"), folder);
    }
    let server = site.start();
    let mut client = server.connect();
    for (host, folder) in [
        ("shop.test", "shop"),
        ("SHOP.test.:8080", "shop"),
        ("store.test", "shop"),
        ("a.b.shop.test", "shop"),
        ("eu.shop.test", "shop"),
        ("fr.eu.shop.test", "eu"),
        ("myshop.test", "webapps"),
        ("[::1]:80", "webapps"),
    ] {
        assert_eq!(
            client.request("GET /", &[&format!("Host: {host}")]).reply().text(),
            folder,
            "{host}"
        );
    }
    assert_eq!(client.request("GET /bench/hello", &["Host: shop.test"]).reply().status, 404);
}
