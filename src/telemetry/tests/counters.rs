//! What is counted, and for whom.

use std::sync::Arc;
use std::thread;

use crate::telemetry::RequestStats;
use crate::telemetry::requests::{NO_APP, RequestRecord};
use http::StatusCode;

use super::fixture::{Fixture, connection, finish, get, peer};

fn by_status(stats: &RequestStats) -> Vec<u64> {
    stats.by_status.values().copied().collect()
}

#[test]
fn requests_from_many_threads_add_up() {
    let fixture = Fixture::off();
    let counters = fixture.telemetry.app_counters("/shop");
    thread::scope(|scope| {
        for status in [101, 200, 304, 404, 503, 999] {
            let (fixture, counters) = (&fixture, &counters);
            scope.spawn(move || {
                for _ in 0..1000 {
                    let mut record = fixture.begin(&get("/"));
                    record.set_app(counters);
                    finish(record, status, 3);
                }
            });
        }
    });
    let stats = fixture.telemetry.stats_by_app();
    let (shop, no_app) = (&stats["/shop"], &stats[NO_APP]);
    assert_eq!(by_status(shop), [1000, 1000, 1000, 1000, 2000, 0]);
    assert_eq!((shop.total, shop.bytes_sent, shop.in_flight), (6000, 18_000, 0));
    assert_eq!((stats.len(), no_app.total, no_app.in_flight), (2, 0, 0));
}

#[test]
fn a_request_is_in_flight_in_one_place_until_it_ends() {
    let fixture = Fixture::off();
    let counters = fixture.telemetry.app_counters("/shop");
    let in_flight = || ["/shop", NO_APP].map(|app| fixture.telemetry.stats_by_app()[app].in_flight);
    let mut record = fixture.begin(&get("/"));
    assert_eq!(in_flight(), [0, 1]);
    record.set_app(&counters);
    assert_eq!(in_flight(), [1, 0]);
    drop(record);
    assert_eq!(in_flight(), [0, 0]);
    let shop = &fixture.telemetry.stats_by_app()["/shop"];
    assert_eq!((by_status(shop), shop.total), (vec![0, 0, 0, 0, 0, 1], 1));
}

#[test]
fn counts_outlive_a_redeploy_but_not_removal() {
    let fixture = Fixture::off();
    let first = fixture.telemetry.app_counters("/shop");
    assert!(Arc::ptr_eq(&first, &fixture.telemetry.app_counters("/shop")));
    let mut late = fixture.begin(&get("/"));
    late.set_app(&first);
    fixture.telemetry.retain_apps(&Default::default());
    drop(first);
    assert_eq!(fixture.telemetry.stats_by_app().len(), 1);

    fixture.begin(&get("/")).set_app(&fixture.telemetry.app_counters("/shop"));
    finish(late, 200, 1);
    let shop = &fixture.telemetry.stats_by_app()["/shop"];
    assert_eq!((shop.total, shop.in_flight), (1, 0));
}

#[test]
fn a_malformed_head_counts_for_no_app() {
    let fixture = Fixture::off();
    fixture.telemetry.malformed(StatusCode::BAD_REQUEST, &peer(), &connection());
    assert_eq!(by_status(&fixture.telemetry.stats_by_app()[NO_APP]), [0, 0, 0, 1, 0, 0]);
}

#[test]
fn a_record_stays_small() {
    assert!(size_of::<RequestRecord>() <= 80);
}
