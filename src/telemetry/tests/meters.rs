//! What is counted, and for whom.

use std::sync::Arc;
use std::thread;

use crate::telemetry::recorder::{NO_APP, RequestRecord};
use http::StatusCode;

use super::rig::{Rig, connection, finish, get, peer};

#[test]
fn requests_from_many_threads_add_up() {
    let rig = Rig::off();
    let meter = rig.telemetry.app_counters("/shop");
    thread::scope(|scope| {
        for status in [101, 200, 304, 404, 503, 999] {
            let (rig, meter) = (&rig, &meter);
            scope.spawn(move || {
                for _ in 0..1000 {
                    let mut record = rig.begin(&get("/"));
                    record.set_app(meter);
                    finish(record, status, 3);
                }
            });
        }
    });
    let [shop, no_app] = &rig.telemetry.snapshot()[..] else { panic!("expected two meters") };
    assert_eq!(shop.by_class, [1000, 1000, 1000, 1000, 2000]);
    assert_eq!((shop.requests(), shop.bytes_sent, shop.in_flight), (6000, 18_000, 0));
    assert_eq!((&*no_app.app, no_app.requests(), no_app.in_flight), (NO_APP, 0, 0));
}

#[test]
fn a_request_is_in_flight_in_one_place_until_it_ends() {
    let rig = Rig::off();
    let meter = rig.telemetry.app_counters("/shop");
    let in_flight = || rig.telemetry.snapshot().iter().map(|app| app.in_flight).collect::<Vec<_>>();
    let mut record = rig.begin(&get("/"));
    assert_eq!(in_flight(), [0, 1]);
    record.set_app(&meter);
    assert_eq!(in_flight(), [1, 0]);
    drop(record);
    assert_eq!(in_flight(), [0, 0]);
    let shop = &rig.telemetry.snapshot()[0];
    assert_eq!((shop.abandoned, shop.by_class, shop.requests()), (1, [0; 5], 1));
}

#[test]
fn counts_outlive_a_redeploy_but_not_forgetting() {
    let rig = Rig::off();
    let first = rig.telemetry.app_counters("/shop");
    assert!(Arc::ptr_eq(&first, &rig.telemetry.app_counters("/shop")));
    let mut straggler = rig.begin(&get("/"));
    straggler.set_app(&first);
    rig.telemetry.remove_app("/shop");
    drop(first);
    assert_eq!(rig.telemetry.snapshot().len(), 1);

    rig.begin(&get("/")).set_app(&rig.telemetry.app_counters("/shop"));
    finish(straggler, 200, 1);
    let shop = &rig.telemetry.snapshot()[0];
    assert_eq!((shop.requests(), shop.in_flight), (1, 0));
}

#[test]
fn a_malformed_head_counts_for_no_app() {
    let rig = Rig::off();
    rig.telemetry.malformed(StatusCode::BAD_REQUEST, &peer(), &connection());
    assert_eq!(rig.telemetry.snapshot()[0].by_class, [0, 0, 0, 1, 0]);
}

#[test]
fn a_record_fits_in_a_cache_line() {
    assert!(size_of::<RequestRecord>() <= 64);
}
