//! Apps' own metrics and readiness checks, and the counts of their routes.

use std::sync::{Arc, mpsc};

use axum::Router;
use axum::routing::get;
use quaycat::{App, Context, reply};
use rustix::process::{Pid, kill_process};
use serde_json::{Value, json};

use crate::status::assert_metrics;
use crate::support::{Client, PATIENCE, Server, Signal, Site, eventually};

fn serve(is_async: bool, isolation: &str) -> Server {
    let site = Site::new("");
    let orders = site.write("orders/none", "").path("orders");
    site.write(
        "server.toml",
        format!("[app.probe]\nisolation = '{isolation}'\nparams.orders = {orders:?}"),
    );
    if is_async { site.add_async_probe("probe") } else { site.add_probe("probe") }.start()
}

fn order(server: &Server, name: &str, order: &str) {
    server.site.write(&format!("orders/{name}"), order);
}

fn has_metric(server: &Server, sample: &str) -> bool {
    server.admin("/metrics").text().lines().any(|line| line.starts_with(sample))
}

#[track_caller]
fn await_check_error(server: &Server, check: &str, text: &str) {
    eventually(&format!("{check} says {text}"), || {
        let error = &server.status()["apps"]["probe"]["checks"][check]["error"];
        error.as_str().is_some_and(|error| error.contains(text))
    });
    assert_eq!(server.admin("/health/ready").status, 503);
}

macro_rules! on_each_kind {
    ($($check:ident),*) => {$(
        mod $check {
            #[test]
            fn blocking() {
                super::$check(&super::serve(false, "none"));
            }

            #[test]
            fn blocking_isolated() {
                super::$check(&super::serve(false, "process"));
            }

            #[test]
            fn axum() {
                super::$check(&super::serve(true, "none"));
            }

            #[test]
            fn axum_isolated() {
                super::$check(&super::serve(true, "process"));
            }
        }
    )*};
}

on_each_kind!(series_and_routes_are_published, a_function_that_fails_or_hangs_harms_only_itself);

fn series_and_routes_are_published(server: &Server) {
    let mut client = server.connect();
    assert_eq!(client.get("/probe/nowhere").status, 404);
    for path in ["items/a", "items/a", "items/%22b", "hello", "hello", "hello", "panic"] {
        client.get(&format!("/probe/{path}"));
    }
    server.await_status("/apps/probe/routes/~1panic/total", 1);
    eventually("both are read", || {
        server.status()["apps"]["probe"]["metrics"].as_array().unwrap().len() == 5
    });
    let app = &server.status()["apps"]["probe"];
    let routes = Vec::from_iter(app["routes"].as_object().unwrap().keys().cloned());
    assert_eq!(routes, ["/hello", "/items/{name}", "/panic"]);
    assert_eq!(app["routes"]["/panic"]["by_status"]["5xx"], 1);
    assert!(app["routes"]["/hello"]["latency"]["sum_seconds"].as_f64() > Some(0.0));
    let counted = json!({
        "name": "items_total", "kind": "counter", "help": "Items asked for.",
        "labels": { "name": "a" }, "value": 2.0,
    });
    assert_eq!(app["metrics"][2], counted);
    assert_metrics(
        server,
        &[
            r#"# HELP fixed Two lines:\n\\ "this"."#,
            r#"fixed{app="probe"} 2.5"#,
            r#"read{app="probe",by="first"} 7"#,
            "# TYPE items_total counter",
            r#"items_total{app="probe",name="\"b"} 1"#,
            r#"quaycat_app_check_up{app="probe",check="store"} 1"#,
            r#"quaycat_route_requests_total{app="probe",route="/hello",status="2xx"} 3"#,
            r#"quaycat_route_duration_seconds_count{app="probe",route="/items/{name}"} 3"#,
        ],
    );
}

fn a_function_that_fails_or_hangs_harms_only_itself(server: &Server) {
    assert_eq!(server.admin("/health/ready").status, 200);
    order(server, "store", "fail");
    await_check_error(server, "store", "the probe was asked to");
    let reason = json!({ "status": "DOWN", "reason": "probe fails its check `store`" });
    let body = server.admin("/health/ready?app=probe").body;
    assert_eq!(serde_json::from_slice::<Value>(&body).unwrap(), reason);
    assert_eq!(server.admin("/health/ready?app=bench").status, 200);
    assert_metrics(server, &["quaycat_ready 0"]);
    server.await_log("the readiness check `store` fails");
    order(server, "store", "panic");
    await_check_error(server, "store", "panicked");

    order(server, "store", "hang");
    order(server, "first", "hang");
    await_check_error(server, "store", "has not returned");
    eventually("the gauge is left out", || !has_metric(server, r#"read{app="probe",by="first"}"#));
    assert!(has_metric(server, r#"read{app="probe",by="second"} 7"#));
    assert_eq!(
        (server.admin("/health/live").status, server.get("/probe/hello").status),
        (200, 200)
    );

    order(server, "store", "");
    eventually("it is ready", || server.admin("/health/ready").status == 200);
    server.signal(Signal::TERM);
    server.await_log("state: stopped");
}

#[test]
fn an_awaited_check_is_dropped_at_its_timeout_and_at_a_stop() {
    let mut server = serve(true, "none");
    order(&server, "awaited", "hang");
    await_check_error(&server, "awaited", "");
    order(&server, "awaited", "");
    eventually("it is ready", || server.admin("/health/ready").status == 200);
    order(&server, "awaited", "hang");
    await_check_error(&server, "awaited", "");
    server.stop();
    assert!(!server.log().contains("stop_timeout"), "{}", server.log());
}

#[test]
fn a_frozen_child_is_not_ready() {
    let server = serve(false, "process");
    let pid = server.status()["apps"]["probe"]["process"]["pid"].as_i64().unwrap();
    let child = Pid::from_raw(pid as i32).unwrap();
    kill_process(child, Signal::STOP).unwrap();
    await_check_error(&server, "store", "does not answer");
    assert!(!has_metric(&server, "fixed"));
    kill_process(child, Signal::CONT).unwrap();
    eventually("it is ready", || server.admin("/health/ready").status == 200);
}

#[test]
fn embedded_apps_share_a_family_have_bounded_routes_and_end_their_checks() {
    let paths = || (0..210).map(|number| format!("/{number}/{{id}}"));
    let (alive, has_ended) = mpsc::channel::<()>();
    let publish = move |context: &Context| {
        let alive = alive.clone();
        context.gauge("level", "Of both apps.", &[])?.set(1.0);
        context.readiness_check("any", move || {
            let _held = &alive;
            Ok(())
        })
    };
    let also = publish.clone();
    let blocking = move || {
        let publish = publish.clone();
        let app = App::new().on_start(move |context| publish(context));
        paths().fold(app, |app, path| app.get(&path, |_| Ok(reply::text(""))))
    };
    let axum = move |context: Arc<Context>| {
        let router = paths().fold(Router::new(), |it, path| it.route(&path, get(async || "")));
        std::future::ready(also(&context).map(|()| router))
    };
    let site = Site::new("admin.listen = '127.0.0.1:0'\nconnector.http.listen = '127.0.0.1:0'");
    let builder = quaycat::Server::builder().conf(site.path("server.toml"));
    let server = builder.app("a", blocking).service("b", axum).start().unwrap();

    let [mut client, mut admin] =
        ["http", "admin"].map(|name| Client::connect(server.address(name).unwrap()));
    for app in ["a", "b"] {
        (0..210).for_each(|number| _ = client.get(&format!("/{app}/{number}/x")));
        let mut routes = Value::Null;
        eventually("all are counted", || {
            let status: Value = serde_json::from_slice(&admin.get("/status").body).unwrap();
            routes = status["apps"][app]["routes"].clone();
            routes["(other)"]["total"] == 10
        });
        assert_eq!(routes.as_object().unwrap().len(), 201);
    }
    let family = "# TYPE level gauge\nlevel{app=\"a\"} 1\nlevel{app=\"b\"} 1\n";
    assert!(admin.get("/metrics").text().contains(family));
    drop((client, admin, server));
    assert_eq!(has_ended.recv_timeout(PATIENCE), Err(mpsc::RecvTimeoutError::Disconnected));
}
