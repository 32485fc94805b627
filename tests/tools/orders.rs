//! The orders example on a real PostgreSQL. Each check runs on both of its versions.

use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{env, fs, iter, thread};

use serde_json::{Value, json};

use crate::postgres::Postgres;
use crate::support::{Client, Reply, Server, Signal, Site, build_app, eventually};
use crate::{FREE_PORTS, share_builds, turn_to_build};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/webapps-example/orders");
const VERSIONS: [&str; 2] = ["axum", "blocking"];
/// The product of which there are 10.
const ANCHOR: u32 = 1;
const ROPE: u32 = 2;

fn library(version: &str) -> Vec<u8> {
    let _turn = turn_to_build();
    fs::read(build_app(&format!("{EXAMPLE}/{version}"), &format!("orders_{version}"))).unwrap()
}

fn site_with(version: &str) -> Site {
    let site = Site::new("");
    let manifest = fs::read(format!("{EXAMPLE}/{version}/app.toml")).unwrap();
    site.write("webapps/shop/app.toml", manifest);
    site.write("webapps/shop/lib/orders.so", library(version));
    site
}

fn start(site: &Site, database: &Postgres) -> Server {
    site.start_command(site.quaycat().args(Site::arguments()).env("DATABASE_URL", &database.url))
}

fn serve(version: &str) -> (Postgres, Server) {
    let (site, database) = (site_with(version), Postgres::start());
    let server = start(&site, &database);
    (database, server)
}

/// Other bytes make another build.
fn redeploy(server: &Server) {
    let library = fs::read(server.site.path("webapps/shop/lib/orders.so")).unwrap();
    server.site.write("webapps/shop/lib/orders.so", [library, vec![0]].concat());
}

fn post(client: &mut Client, body: &str) -> Reply {
    let length = format!("Content-Length: {}", body.len());
    let headers = ["Content-Type: application/json", &length];
    client.request("POST /shop/orders", &headers).send(body).reply()
}

fn order(client: &mut Client, product: u32, quantity: u32) -> Reply {
    post(client, &json!({ "product": product, "quantity": quantity }).to_string())
}

#[track_caller]
fn json_of(reply: &Reply) -> Value {
    assert_eq!(reply.header("content-type"), Some("application/json"), "{}", reply.text());
    serde_json::from_slice(&reply.body).unwrap()
}

#[track_caller]
fn assert_stops_cleanly(server: &mut Server) {
    server.stop();
    server.await_log("state: stopped");
    let log = server.log();
    // sqlx warns of whatever is slow, as a statement is that waits for a test's lock.
    let is_complaint =
        |line: &str| line.contains("ERROR") || line.contains("WARN") && !line.contains("slow");
    assert!(!log.lines().any(is_complaint), "{log}");
}

macro_rules! on_both_versions {
    ($($check:ident),*) => {$(
        mod $check {
            #[test]
            fn axum() {
                super::$check("axum");
            }

            #[test]
            fn blocking() {
                super::$check("blocking");
            }
        }
    )*};
}

on_both_versions!(
    an_order_is_placed_and_shipped_and_a_bad_one_changes_nothing,
    concurrent_orders_never_oversell,
    a_database_that_is_down_is_a_503,
    a_full_pool_is_shown_and_leaves_the_app_ready,
    a_redeploy_loses_no_order_and_leaves_no_connection,
    a_redeploy_lets_the_job_finish_its_batch,
    one_command_serves_it_and_leaves_nothing_behind
);

fn an_order_is_placed_and_shipped_and_a_bad_one_changes_nothing(version: &str) {
    let (database, mut server) = serve(version);
    let placed = order(&mut server.connect(), ANCHOR, 3);
    assert_eq!((placed.status, placed.header("location")), (201, Some("orders/1")));
    assert_eq!(json_of(&placed), json!({"id": 1, "product": 1, "quantity": 3, "status": "placed"}));
    let shipped = json!({"id": 1, "product": 1, "quantity": 3, "status": "shipped"});
    eventually("it is shipped", || json_of(&server.get("/shop/orders/1")) == shipped);

    for (body, status) in [
        (r#"{"product": 1, "quantity": 8}"#, 409),
        (r#"{"product": 9, "quantity": 1}"#, 422),
        (r#"{"product": 1, "quantity": 0}"#, 400),
        (r#"{"product": 1, "quantity": -1}"#, 400),
        (r#"{"product": "1 OR true", "quantity": 1}"#, 400),
        ("{", 400),
    ] {
        assert_eq!(post(&mut server.connect(), body).status, status, "{body}");
    }
    assert_eq!(server.connect().post("/shop/orders", "{}").status, 415);
    for (path, status) in [("/shop/orders/2", 404), ("/shop/orders/x", 400), ("/shop/orders", 405)]
    {
        assert_eq!(server.get(path).status, status, "{path}");
    }
    let products = json_of(&server.get("/shop/products"));
    assert_eq!(products[0], json!({"id": 1, "name": "Anchor", "stock": 7}));
    assert_eq!(database.query("SELECT count(*) FROM orders"), "1");
    assert_stops_cleanly(&mut server);
}

fn concurrent_orders_never_oversell(version: &str) {
    let (database, server) = serve(version);
    // Plain reads pass this lock, so an order that read the stock without one would see all 10.
    let held = database.hold("SELECT FROM products FOR UPDATE");
    let mut statuses: Vec<u16> = thread::scope(|scope| {
        let buy = || scope.spawn(|| order(&mut server.connect(), ANCHOR, 3).status);
        let buyers: Vec<_> = iter::repeat_with(buy).take(8).collect();
        database.await_blocked(8);
        drop(held);
        buyers.into_iter().map(|buyer| buyer.join().unwrap()).collect()
    });
    statuses.sort_unstable();
    assert_eq!(statuses, [201, 201, 201, 409, 409, 409, 409, 409]);
    assert_eq!(json_of(&server.get("/shop/products"))[0]["stock"], 1);
}

fn a_database_that_is_down_is_a_503(version: &str) {
    let (database, server) = serve(version);
    assert_eq!(server.get("/shop/products").status, 200);
    assert_eq!(server.admin("/health/ready").status, 200);
    drop(database);
    assert_eq!(order(&mut server.connect(), ROPE, 1).status, 503);
    eventually("it is not ready", || server.admin("/health/ready").status == 503);
}

fn a_full_pool_is_shown_and_leaves_the_app_ready(version: &str) {
    let (site, database) = (site_with(version), Postgres::start());
    site.write("server.toml", "app.shop.params.pool_size = 2");
    let server = start(&site, &database);
    let metric = |name: &str| {
        let (metrics, start) =
            (server.admin("/metrics").text(), format!("{name}{{app=\"shop\"}} "));
        metrics.lines().find_map(|line| line.strip_prefix(&start)?.parse::<f64>().ok())
    };
    let pool = || ["db_pool_size", "db_pool_in_use", "db_pool_waiting"].map(metric);
    let held = database.hold("LOCK products");
    let mut clients = [(); 5].map(|()| server.connect());
    clients.iter_mut().for_each(|client| _ = client.request("GET /shop/products", &[]));
    eventually("three requests wait", || metric("db_pool_waiting") == Some(3.0));
    eventually("both connections are in use", || metric("db_pool_in_use") == Some(2.0));
    assert_eq!(server.admin("/health/ready").status, 200);
    drop(held);
    // One that has waited for 5 s is refused.
    let served = clients.iter_mut().map(Client::reply).filter(|reply| reply.status == 200).count();
    eventually("the pool is idle", || pool() == [2.0, 0.0, 0.0].map(Some));
    assert_eq!(metric("db_pool_acquired_total"), Some(served as f64));
    assert!(metric("db_pool_wait_seconds_total") > Some(0.0));
    assert!(metric("db_pool_use_seconds_total") > Some(0.0));
    server.await_status("/apps/shop/routes/~1products/total", 5);
}

fn a_redeploy_loses_no_order_and_leaves_no_connection(version: &str) {
    let (database, mut server) = serve(version);
    let is_done = AtomicBool::new(false);
    let buy = || {
        let mut client = server.connect();
        let replies = iter::repeat_with(|| assert_eq!(order(&mut client, ROPE, 1).status, 201));
        // The last order is placed too.
        1 + replies.take_while(|()| !is_done.load(Relaxed)).count()
    };
    let placed: usize = thread::scope(|scope| {
        let buyers = [scope.spawn(buy), scope.spawn(buy)];
        let redeployed = scope.spawn(|| {
            redeploy(&server);
            server.await_log("shop has moved");
        });
        let outcome = redeployed.join();
        is_done.store(true, Relaxed);
        outcome.unwrap();
        buyers.map(|buyer| buyer.join().unwrap()).iter().sum()
    });
    let shipments = || database.query("SELECT count(*) FROM shipments");
    eventually("every order is shipped", || shipments() == placed.to_string());
    assert_eq!(json_of(&server.get("/shop/products"))[1]["stock"], 1_000_000 - placed);

    fs::remove_dir_all(server.site.path("webapps/shop")).unwrap();
    let clients = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'";
    eventually("only psql is connected", || database.query(clients) == "1");
    assert_stops_cleanly(&mut server);
}

fn a_redeploy_lets_the_job_finish_its_batch(version: &str) {
    let (database, mut server) = serve(version);
    let held = database.hold("LOCK shipments");
    assert_eq!(order(&mut server.connect(), ROPE, 1).status, 201);
    database.await_blocked(1);
    let batch =
        database.query("SELECT backend_xid FROM pg_stat_activity WHERE wait_event_type = 'Lock'");

    redeploy(&server);
    server.await_log("redeployed shop");
    assert_eq!(order(&mut server.connect(), ROPE, 1).status, 201);
    // The new version's job has skipped the first order, and claimed the second.
    database.await_blocked(2);
    assert!(!server.log().contains("shipping has stopped"));
    drop(held);
    server.await_log("shipping has stopped");
    assert_eq!(database.query("SELECT xmin FROM shipments WHERE order_id = 1"), batch);
    server.await_log("shop has moved");
    assert_stops_cleanly(&mut server);
}

fn one_command_serves_it_and_leaves_nothing_behind(version: &str) {
    // Built first, as that may take longer than a start is given.
    library(version);
    let _turn = turn_to_build();
    let binaries = Path::new(env!("CARGO_BIN_EXE_quaycat")).parent().unwrap();
    let path = format!("{}:{}", binaries.display(), env::var("PATH").unwrap());
    let mut command = Command::new(format!("{EXAMPLE}/run"));
    share_builds(&mut command).args([version, FREE_PORTS[0]]).env("PATH", path);
    let mut server = Site::new("").start_command(&mut command);
    let [root, products] = ["", "products"].map(|path| server.get(&format!("/{version}/{path}")));
    let banner = server.banner();
    let folder = Path::new(banner.split(['=', '&']).nth(1).unwrap());
    let pid_file = fs::read_to_string(folder.join("data/postmaster.pid")).unwrap();
    // Before any assertion, since a failure would kill the script and skip its cleanup.
    server.signal(Signal::TERM);
    server.wait();

    assert_eq!(root.header("location"), Some("products"));
    assert_eq!(json_of(&products)[0]["stock"], 10);
    server.await_log("shipping has stopped");
    assert!(!folder.exists());
    let program = format!("/proc/{}/exe", pid_file.lines().next().unwrap());
    eventually("the database has ended", || fs::read_link(&program).is_err());
}

#[test]
fn versions_that_start_at_once_migrate_once() {
    let (sites, database) = (VERSIONS.map(site_with), Postgres::start());
    let held = database.hold("SELECT pg_advisory_xact_lock(1)");
    let servers = thread::scope(|scope| {
        let starting = sites.each_ref().map(|site| scope.spawn(|| start(site, &database)));
        database.await_blocked(2);
        drop(held);
        starting.map(|server| server.join().unwrap())
    });
    for mut server in servers {
        eventually("it serves", || server.get("/shop/products").status == 200);
        assert_stops_cleanly(&mut server);
    }
    assert_eq!(database.query("SELECT name FROM products ORDER BY id"), "Anchor\nRope");
}
