//! Sessions that the first release stored. Each has counted to 2.

use std::fs::File;
use std::process::{Command, Stdio};
use std::time::UNIX_EPOCH;

use crate::rig::{ISOLATED, fixture, get_with, shop_site, v1_library};
use crate::support::{Daemon, Server, eventually};

fn check_counts_on(server: &Server, id: &str) {
    let cookie = format!("Cookie: QSESSIONID={id}");
    for (action, count) in [("view", "2"), ("add", "3"), ("add", "4")] {
        let reply = get_with(server, &format!("/shop/session/{action}"), &[&cookie]);
        assert_eq!((&*reply.text(), reply.header("set-cookie")), (count, None));
    }
    server.await_status("/apps/shop/sessions", 1);
}

#[test]
fn a_session_in_its_embedded_store_opens() {
    let file = zstd::decode_all(File::open(fixture("sessions.redb.zst")).unwrap()).unwrap();
    for conf in ["", ISOLATED] {
        let server =
            shop_site(conf, v1_library()).write("work/sessions/sessions.redb", &file).start();
        check_counts_on(&server, "f14c6a85b930f8971e4fac2a077263ec");
    }
}

/// The keys and values are those that it left in Redis, but for the times.
#[test]
fn a_session_that_it_put_in_redis_opens() {
    const ID: &str = "54b3bfb937fd1a0556d2c47f428a3558";
    const INDEX: &str = "quaycat:1:{shop}";
    let site = shop_site("", v1_library());
    let _redis = Daemon::start(
        Command::new("redis-server")
            .args(["--port", "0", "--save", "", "--unixsocket", "redis.sock"])
            .current_dir(site.path(""))
            .stdout(Stdio::null()),
    );
    let url = format!("unix://{}", site.path("redis.sock").display());
    let client = redis::Client::open(&*url).unwrap();
    eventually("Redis is up", || client.get_connection().is_ok());

    let used = UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
    let (key, expires) = (format!("{INDEX}:{ID}"), used + 1_800_000);
    let mut commands = redis::pipe();
    commands.hset(&key, "data", "\x01{\"count\":2}").hset(&key, "used", used);
    commands.hset(&key, "holder", "ae94bebfb68f56a3879772cd9c376954").hset(&key, "lease", 0);
    commands.zadd(INDEX, ID, expires);
    commands.pexpire_at(&key, expires as i64).pexpire_at(INDEX, expires as i64);
    commands.exec(&mut client.get_connection().unwrap()).unwrap();

    let server = site.write("server.toml", format!("sessions.store = '{url}'")).start();
    check_counts_on(&server, ID);
}
