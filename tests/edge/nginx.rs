//! A real nginx in front, which ends TLS and is set up as the manual says.

use std::os::unix::net::UnixStream;

use crate::rig::{PASSWORD, USERS, shop_site};
use crate::support::{Daemon, Site, certify, curl, eventually, nginx};

/// Listens on `front.sock` in its site.
fn start_nginx(site: &Site, upstream: &str, client: &str) -> Daemon {
    certify(site, "front", "");
    let socket = site.path("front.sock");
    let server = format!(
        "server {{
           listen unix:{} ssl; ssl_certificate front.pem; ssl_certificate_key front.key;
           set_real_ip_from unix:; real_ip_header {client};
           location / {{
             proxy_pass http://{upstream};
             proxy_http_version 1.1;
             proxy_set_header Host $http_host;
             proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
             proxy_set_header X-Forwarded-Proto $scheme;
           }} }}",
        socket.display()
    );
    let nginx = nginx(site, &server);
    eventually("nginx listens", || UnixStream::connect(&socket).is_ok());
    nginx
}

#[test]
fn filters_see_the_client_and_scheme_that_nginx_saw() {
    let conf = "[connector.http]\ntrusted_proxies = '127.0.0.1'
        [connector.local]\nlisten = 'unix:back.sock'\ntrusted_proxies = 'unix'
        [[filter]]\ntype = 'https'
        [[filter]]\ntype = 'address'\nallow = '203.0.113.0/24'
        [[filter]]\ntype = 'form_login'\napp = 'shop'\npaths = '/admin/*'\n";
    let site = shop_site(&(conf.to_owned() + &USERS));
    let server = site.start();
    let path = |file| site.path(file).display().to_string();
    for upstream in [server.address("http").to_string(), format!("unix:{}:", path("back.sock"))] {
        let _ = std::fs::remove_file(site.path("front.sock"));
        // `Test-Client` lets the test choose the address that nginx takes its client to have.
        let _nginx = start_nginx(&site, &upstream, "Test-Client");
        let fetch = |client: &str, more: &[&str]| {
            let (socket, authority) = (path("front.sock"), path("front.pem"));
            let client = format!("Test-Client: {client}");
            curl(
                &[&["--unix-socket", &socket, "--cacert", &authority, "-H", &client], more]
                    .concat(),
            )
        };
        let open = "https://localhost/shop/open.txt";
        assert_eq!(fetch("203.0.113.7", &[open]), "open.txt");
        let claims =
            ["-H", "X-Forwarded-For: 203.0.113.7", "-H", "Forwarded: for=203.0.113.7", open];
        assert!(fetch("198.51.100.9", &claims).starts_with("403"));

        let password = format!("password={PASSWORD}");
        let form = ["-d", "username=ann", "-d", "next=/shop/admin/plan.txt", "--data-urlencode"];
        let browser = ["-iL", "-b", "", "-H", "Origin: https://localhost"];
        let login = [&browser[..], &form, &[&password, "https://localhost/shop/login"]].concat();
        let printed = fetch("203.0.113.7", &login);
        assert!(printed.contains("; Secure") && printed.ends_with("admin/plan.txt"), "{printed}");
    }
}
