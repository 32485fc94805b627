//! Several servers on one Redis, and what happens when either side fails.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Barrier, mpsc};
use std::time::Duration;
use std::{io, thread};

use rustix::process::Signal;

use super::fixtures::{
    Process, Redis, assert_unavailable, await_parent, child_input, increment, open, saved, shop,
    text, wait_until,
};

#[test]
fn two_servers_lose_no_update() {
    let redis = Redis::start();
    let nodes = [redis.node(""), redis.node("")];
    let id = saved(&*shop(&nodes[0]), "0");
    thread::scope(|scope| {
        for node in nodes.iter().cycle().take(8) {
            scope.spawn(|| (0..50).map(|_| increment(&*shop(node), &id)).last());
        }
    });
    assert_eq!(text(shop(&nodes[1]).peek(&id)).unwrap(), "400");
    assert_eq!(shop(&redis.node("key_prefix = 'staging'")).peek(&id).unwrap(), None);
}

#[test]
fn expiring_all_misses_no_session_that_is_being_renewed() {
    let redis = Redis::start();
    let (node, manager) = (redis.node(""), redis.node(""));
    let store = shop(&node);
    (0..3000).for_each(|_| drop(saved(&*store, "1")));
    let held = [(); 16].map(|()| store.create().unwrap());
    let (renewing, is_over) = (Barrier::new(held.len() + 1), AtomicBool::new(false));
    thread::scope(|scope| {
        for mut id in held {
            let (store, renewing, is_over) = (&store, &renewing, &is_over);
            scope.spawn(move || {
                renewing.wait();
                while !is_over.load(SeqCst)
                    && let Ok(next) = store.renew(&id)
                {
                    id = next;
                }
            });
        }
        renewing.wait();
        let ended = manager.expire_idle("shop", Duration::ZERO);
        is_over.store(true, SeqCst);
        assert_eq!(ended.unwrap(), 3016);
    });
    assert_eq!(manager.expire_idle("shop", Duration::ZERO).unwrap(), 0);
}

#[test]
fn a_live_server_keeps_its_hold_beyond_the_lease() {
    let redis = Redis::start();
    let (slow, other) = (redis.node("timeout = '1s'"), redis.node("wait = '4s'"));
    let id = shop(&slow).create().unwrap();
    assert_unavailable(shop(&other).open(&id), "busy");
    shop(&slow).close(&id, Some(b"1")).unwrap();
    assert_eq!(increment(&*shop(&other), &id), 2);
}

#[test]
fn a_frozen_server_loses_its_hold_and_cannot_overwrite_what_came_after() {
    if let Some(setting) = child_input() {
        let sessions = open(&setting, Path::new("unused"));
        let store = shop(&sessions);
        let id = saved(&*store, "1");
        store.open(&id).unwrap();
        eprintln!("{id}");
        await_parent();
        return eprintln!("closed: {:?}", store.close(&id, Some(b"100")).map_err(|e| e.status()));
    }
    let redis = Redis::start();
    let mut frozen = Process::rerun_test(&redis.setting());
    let mut lines = frozen.lines();
    let id = lines.next().unwrap();
    frozen.signal(Signal::STOP);
    let node = redis.node("");
    assert_eq!(increment(&*shop(&node), &id), 2);
    frozen.signal(Signal::CONT);
    frozen.proceed();
    assert_eq!(lines.find(|line| line.starts_with("closed")).unwrap(), "closed: Err(503)");
    assert_eq!(text(shop(&node).peek(&id)).unwrap(), "2");
}

#[test]
fn an_outage_gives_503_logs_nobody_out_and_ends_by_itself() {
    let mut redis = Redis::start();
    let node = redis.node("store_timeout = '500ms'");
    let store = shop(&node);
    let (id, held) = (saved(&*store, "1"), store.create().unwrap());

    redis.process.as_ref().unwrap().signal(Signal::STOP);
    thread::scope(|scope| {
        for _ in 0..100 {
            scope.spawn(|| assert_unavailable(store.peek(&id), "not available"));
        }
    });
    // Were these to wait for the store, they would take hours.
    (0..20_000).for_each(|_| assert_unavailable(store.open(&id), "not available"));
    assert_unavailable(store.close(&held, Some(b"lost")), "not available");
    redis.process.as_ref().unwrap().signal(Signal::CONT);
    wait_until(|| store.peek(&id).is_ok());
    assert_eq!(increment(&*store, &id), 2);

    redis.process = None;
    assert_unavailable(store.open(&id), "not available");
    let latecomer = redis.node("");
    assert_unavailable(shop(&latecomer).create(), "not available");
    redis.restart();
    wait_until(|| store.peek(&id).is_ok() && shop(&latecomer).peek(&id).is_ok());
    assert_eq!(increment(&*store, &id), 3);
    assert_eq!(text(store.open(&held)).unwrap(), "");
}

#[test]
fn connections_are_bounded_and_replaced_unnoticed() {
    let redis = Redis::start();
    let node = redis.node("store_timeout = '10s'");
    let id = saved(&*shop(&node), "1");
    redis.command::<()>(&["CLIENT", "PAUSE", "300"]).unwrap();
    thread::scope(|scope| {
        for _ in 0..100 {
            scope.spawn(|| shop(&node).peek(&id).unwrap());
        }
    });
    // One more may be the first probe's.
    let closed: usize = redis.command(&["CLIENT", "KILL", "TYPE", "normal"]).unwrap();
    assert!((1..=33).contains(&closed), "{closed}");
    redis.command::<()>(&["SCRIPT", "FLUSH"]).unwrap();
    assert_eq!(increment(&*shop(&node), &id), 2);
}

#[test]
fn a_connection_that_is_dropped_in_silence_is_replaced() {
    let redis = Redis::start();
    let firewall = TcpListener::bind("127.0.0.1:0").unwrap();
    let front = firewall.local_addr().unwrap().to_string();
    let back = format!("127.0.0.1:{}", redis.port);
    let node = open(&redis.setting().replace(&back, &front), Path::new("unused"));
    let (passed, upstreams) = mpsc::channel();
    thread::spawn(move || {
        for client in firewall.incoming().map(Result::unwrap) {
            let (client, server) = (Arc::new(client), Arc::new(TcpStream::connect(&back).unwrap()));
            passed.send((client.clone(), server.clone())).unwrap();
            for (from, to) in [(client.clone(), server.clone()), (server, client)] {
                thread::spawn(move || io::copy(&mut &*from, &mut &*to));
            }
        }
    });
    let id = saved(&*shop(&node), "1");
    // The client's side stays open, and hears nothing.
    let dropped = Vec::from_iter(upstreams.try_iter());
    dropped.iter().for_each(|(_, server)| _ = server.shutdown(Shutdown::Both));
    assert_eq!(increment(&*shop(&node), &id), 2);
}

#[test]
fn a_store_that_is_out_of_memory_gives_503_and_keeps_its_sessions() {
    let redis = Redis::start();
    let node = redis.node("");
    let (store, id) = (shop(&node), saved(&*shop(&node), "1"));
    redis.command::<()>(&["CONFIG", "SET", "maxmemory", "1"]).unwrap();
    assert_unavailable(store.create(), "not available");
    redis.command::<()>(&["CONFIG", "SET", "maxmemory", "0"]).unwrap();
    wait_until(|| store.peek(&id).is_ok());
    assert_eq!(increment(&*store, &id), 2);
}

#[test]
fn expired_sessions_leave_no_keys() {
    let redis = Redis::start();
    let node = redis.node("timeout = '100ms'");
    saved(&*shop(&node), "x");
    wait_until(|| redis.command::<usize>(&["DBSIZE"]).unwrap() == 0);
}

#[test]
fn a_wrong_password_is_logged_without_being_shown() {
    if let Some(setting) = child_input() {
        let _sessions = open(&setting, Path::new("unused"));
        return await_parent();
    }
    let redis = Redis::start();
    let mut child = Process::rerun_test(&redis.setting().replace("s3cret", "hunter2"));
    let line = child.lines().next().unwrap();
    assert!(line.contains("127.0.0.1") && line.contains("WRONGPASS"), "{line}");
    assert!(!line.contains("hunter2"), "{line}");
}
