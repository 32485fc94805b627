//! The server inside another program.

use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::process::Command;
use std::sync::mpsc;

use quaycat::executor::{Admission, Defaults, Kinds, Load, Policy};
use quaycat::{App, Server, reply};

use crate::support::{Client, Site, run};

struct AlwaysQueue;

impl Policy for AlwaysQueue {
    fn admit(&mut self, _: &Load) -> Admission {
        Admission::Enqueue
    }
}

#[test]
fn the_conf_selects_a_registered_kind_for_an_embedded_app() {
    let site = Site::new(
        "executor.own.kind = 'Patient'\napp.shop = { executor = 'own', params.word = 'hi' }",
    );
    let mut kinds = Kinds::default();
    kinds.register("patient", Defaults::default(), || AlwaysQueue);
    let (stopped, has_stopped) = mpsc::channel();
    let shop = move || {
        let stopped = stopped.clone();
        App::new()
            .get("/", |request| {
                let word = request.context().param("word").unwrap_or_default();
                Ok(reply::text(format!("{word} from {}", std::thread::current().name().unwrap())))
            })
            .on_stop(move |_| Ok(stopped.send(())?))
    };
    let builder = Server::builder().conf(site.path("server.toml")).kinds(kinds).app("shop", shop);
    let server = builder
        .set("connector.http.listen=127.0.0.1:0")
        .set("admin.listen=127.0.0.1:0")
        .start()
        .unwrap();

    assert_eq!(
        Client::connect(server.address("http").unwrap()).get("/shop/").text(),
        "hi from own-exec-1"
    );
    let status = Client::connect(server.address("admin").unwrap()).get("/status");
    assert!(status.text().contains(r#""kind": "patient""#));
    assert!(has_stopped.try_recv().is_err());
    drop(server);
    assert_eq!(has_stopped.try_recv(), Ok(()));
}

/// It runs itself again, as a program to which systemd has passed a socket.
#[test]
fn an_embedded_server_leaves_its_hosts_inherited_sockets_alone() {
    if std::env::var_os("LISTEN_FDS").is_none() {
        let listener = OwnedFd::from(TcpListener::bind("127.0.0.1:0").unwrap());
        let script = r#"LISTEN_FDS=1 LISTEN_PID=$$ exec "$@" 3<&0 </dev/null"#;
        let mut again = Command::new("sh");
        again.args(["-c", script, "sh"]).arg(std::env::current_exe().unwrap());
        let printed = run(again.arg("leaves_its_hosts_inherited_sockets").stdin(listener));
        assert!(printed.contains("1 passed"), "{printed}");
        return;
    }
    let (site, passed) = (Site::new(""), || std::fs::read_link("/proc/self/fd/3").ok());
    let before = passed().unwrap();
    let builder = Server::builder().conf(site.path("server.toml"));
    let builder = builder.set("connector.http.listen=127.0.0.1:0").set("admin.enabled=false");
    drop(builder.start().unwrap());
    assert_eq!(passed(), Some(before));
}
