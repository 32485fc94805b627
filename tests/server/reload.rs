//! SIGHUP.

use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use crate::support::{Client, Gate, Server, Signal, Site, eventually};

#[test]
fn swapping_the_kind_under_load_drops_nothing() {
    let server = Server::start("");
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                let mut client = server.connect();
                for _ in (0..1_000_000).take_while(|_| !is_done.load(SeqCst)) {
                    assert_eq!(client.get("/bench/sleep?ms=1").status, 200);
                }
            });
        }
        let kinds = quaycat::executor::Kinds::default();
        for kind in kinds.names().iter().cycle().skip(1).take(20) {
            assert!(server.reload(&format!("executor.default.kind = '{kind}'")));
            assert_eq!(server.status()["executors"]["default"]["kind"], *kind);
        }
        is_done.store(true, SeqCst);
    });
    assert_eq!(server.status()["apps"]["bench"]["version"], 1);
}

#[test]
fn what_the_old_executor_had_accepted_still_runs() {
    let (server, gate) = (Server::with_probe("executor.default.max_threads = 1"), Gate::default());
    let (mut running, mut queued) = (server.connect(), server.connect());
    running.request(&format!("GET {}", gate.on("/probe/hold")), &[]);
    let held = gate.arrival();
    queued.request("GET /probe/hello", &[]);
    server.await_status("/executors/default/queued", 1);
    assert!(server.reload("executor.default.kind = 'jetty'"));
    assert_eq!(server.get("/probe/hello").status, 200);
    drop(held);
    assert_eq!((running.reply().status, queued.reply().status), (200, 200));
}

#[test]
fn a_resize_starts_what_was_queued() {
    let (server, gate) = (Server::with_probe("executor.default.max_threads = 1"), Gate::default());
    let mut clients = [(); 2].map(|()| server.connect());
    clients
        .iter_mut()
        .for_each(|client| _ = client.request(&format!("GET {}", gate.on("/probe/hold")), &[]));
    let _first = gate.arrival();
    server.await_status("/executors/default/queued", 1);
    assert!(server.reload("executor.default.max_threads = 2"));
    gate.arrival();
}

#[test]
fn a_bad_file_changes_nothing() {
    let server = Server::start("");
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let in_use = format!("connector.more.listen = '{}'", taken.local_addr().unwrap());
    for mistake in ["nonsense = 1", &in_use, "access_log.file = 'server.toml/log'"] {
        assert!(
            !server
                .reload(&format!("executor.default.kind = 'jetty'\nmax_body_size = 1\n{mistake}"))
        );
        assert_eq!(server.status()["executors"]["default"]["kind"], "tomcat");
        assert_eq!(server.connect().post("/bench/echo", "hello").status, 200);
    }
}

/// Each step allows one more descriptor, so the reload fails at each place that needs one.
#[test]
fn a_reload_that_runs_out_of_descriptors_changes_all_or_nothing() {
    let server = Site::new("").write("webapps/shop/public/index.html", "shop").start();
    let conf = "executor.default.kind = 'jetty'
                max_body_size = 1
                compression = { enabled = true, min_size = 1 }
                access_log.file = 'access.log'
                connector.second.listen = '127.0.0.1:0'
                connector.third.listen = '127.0.0.1:0'
                filter = [{ type = 'headers', set = { x-added = 'yes' } }]";
    // These stay open, so that the server holds the same descriptors at each step.
    let (mut client, mut admin) = (server.connect(), Client::connect(server.address("admin")));
    let mut changes = || {
        let status: serde_json::Value = serde_json::from_slice(&admin.get("/status").body).unwrap();
        let page = client.get("/shop/");
        assert_eq!(page.text(), "shop");
        [
            status["executors"]["default"]["kind"] == "jetty",
            status["connectors"]["second"].is_object(),
            status["connectors"]["third"].is_object(),
            page.header("x-added").is_some(),
            page.header("vary").is_some(),
            client.post("/bench/echo", "hello").status == 413,
        ]
    };
    assert_eq!(changes(), [false; 6]);

    let (pid, usual) = (Pid::from_raw(server.pid() as i32), getrlimit(Resource::Nofile));
    let in_use = std::fs::read_dir(format!("/proc/{}/fd", server.pid())).unwrap().count() as u64;
    let steps_refused = (in_use - 2..in_use + 40).position(|limit| {
        let lowered = Rlimit { current: Some(limit), ..usual };
        let before = prlimit(pid, Resource::Nofile, lowered).unwrap();
        let is_reloaded = server.reload(conf);
        prlimit(pid, Resource::Nofile, before).unwrap();
        assert_eq!(changes(), [is_reloaded; 6], "with a limit of {limit}");
        is_reloaded
    });
    assert!(steps_refused.unwrap() > 0);
    assert!(server.log().contains("cannot start accepting"));
}

#[test]
fn a_reload_that_fails_keeps_an_inherited_socket_for_the_next() {
    let (site, listener) = (Site::new(""), TcpListener::bind("127.0.0.1:0").unwrap());
    socket2::SockRef::from(&listener).set_cloexec(false).unwrap();
    let script = format!(r#"LISTEN_FDS=1 LISTEN_PID=$$ exec "$@" 3<&{}"#, listener.as_raw_fd());
    let mut shell = Command::new("bash");
    shell.args(["-c", &script, "bash", env!("CARGO_BIN_EXE_quaycat")]).args(Site::arguments());
    let server = site.start_command(shell.current_dir(site.path("")));
    let address = listener.local_addr().unwrap();
    let conf = format!("connector.more.listen = '{address}'");
    assert!(!server.reload(&format!("{conf}\nlog.file = 'server.toml/log'")));
    server.await_log("cannot open the log");
    assert!(server.reload(&conf));
    assert_eq!(Client::connect(address).get("/bench/hello").status, 200);
}

#[test]
fn limits_filters_hosts_apps_and_connectors_follow_the_file() {
    let server = Server::start("");
    let mut kept = server.connect();
    server.site.write("shop/ROOT/public/index.html", "shop");
    assert!(server.reload(
        "max_body_size = 1
         connector.more.listen = '127.0.0.1:0'
         app.second.builtin = 'workload'
         host.'shop.test'.webapps = 'shop'
         filter = [{ type = 'headers', set = { x-added = 'yes' } }]"
    ));
    assert_eq!(kept.post("/bench/echo", "hello").status, 413);
    let more = server.status()["connectors"]["more"]["address"].as_str().unwrap().parse().unwrap();
    assert_eq!(Client::connect(more).get("/second/hello").header("x-added"), Some("yes"));
    assert_eq!(server.connect().request("GET /", &["Host: shop.test"]).reply().text(), "shop");

    assert!(server.reload(""));
    assert!(TcpStream::connect(more).is_err());
    let gone = server.get("/second/hello");
    assert_eq!((gone.status, gone.header("x-added")), (404, None));
}

#[test]
fn a_port_moves_between_interfaces_and_stays_this_servers_alone() {
    let server = Server::start("connector.more.listen = '127.0.0.1:0'");
    let more = server.address("more");
    let on = |interface: &str| format!("connector.more.listen = '{interface}:{}'", more.port());
    assert!(!server.reload(&format!("{}\naccess_log.file = 'server.toml/log'", on("0.0.0.0"))));
    for (interface, is_everywhere) in [("0.0.0.0", true), ("127.0.0.1", false), ("0.0.0.0", true)] {
        assert_eq!(Client::connect(more).get("/bench/hello").status, 200);
        assert!(server.reload(&on(interface)));
        assert_eq!(Client::connect(more).get("/bench/hello").status, 200);
        assert_eq!(TcpStream::connect(("127.0.0.2", more.port())).is_ok(), is_everywhere);
        assert!(TcpListener::bind(more).is_err());
    }
}

#[test]
fn taking_the_admin_ports_address_says_that_it_needs_a_restart() {
    let server = Server::start("");
    let admin = server.address("admin");
    assert!(!server.reload(&format!("connector.more.listen = '{admin}'")));
    server.await_log(&format!("while this server listens on {admin}"));
    server.await_log("restart the server");
}

#[test]
fn a_reload_is_partial_if_a_webapps_folder_cannot_be_read() {
    let server = Server::start("");
    server.reload("host.'example.com'.webapps = 'misspelt'");
    server.await_status("/last_reload/outcome", "partial");
    assert!(server.status()["last_reload"]["problems"][0].to_string().contains("misspelt"));
}

const DENY_PRIVATE: &str = "{ type = 'address', allow = [], paths = '/shop/private' }";
const DENY_OTHER: &str = "{ type = 'address', allow = [], paths = '/shop/other' }";

fn guarded_shop() -> Server {
    let site = Site::new(&format!("filter = [{DENY_PRIVATE}]"));
    site.write("webapps/shop/public/private", "").write("webapps/shop/public/other", "").start()
}

fn statuses(server: &Server) -> [u16; 2] {
    ["/shop/private", "/shop/other"].map(|path| server.get(path).status)
}

#[test]
fn a_version_that_a_reload_fails_to_replace_keeps_its_guards_and_gains_the_new_ones() {
    for (section, manifest) in
        [("app.shop.library = 'absent.so'", None), ("", Some("nonsense = 1"))]
    {
        let server = guarded_shop();
        if let Some(manifest) = manifest {
            server.site.write("webapps/shop/app.toml", manifest);
        }
        server.reload(section);
        assert_eq!(statuses(&server), [403, 200]);
        server.await_log("shop keeps the guards");
        server.reload(&format!("{section}\nfilter = [{DENY_OTHER}]"));
        assert_eq!(statuses(&server), [403, 403]);
        server.site.write("webapps/shop/app.toml", "# mended");
        server.reload("");
        assert_eq!(statuses(&server), [200, 200]);
    }
}

#[test]
fn a_version_keeps_its_guards_while_the_next_starts() {
    let server = guarded_shop();
    let never_listens = "app.shop.command = ['sh', '-c', 'touch starting; sleep 100']";
    server.site.write("server.toml", never_listens);
    server.signal(Signal::HUP);
    eventually("the next version is starting", || server.site.path("starting").exists());
    assert_eq!(statuses(&server), [403, 200]);
}

#[test]
fn a_guard_goes_at_once_from_an_app_that_is_not_redeployed() {
    let server = guarded_shop();
    server.reload("app.bench.executor = 'default'\napp.broken.command = ['false']");
    assert_eq!(statuses(&server), [200, 200]);
}
