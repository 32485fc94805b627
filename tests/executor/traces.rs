//! Each kind grows and queues as its original does. `3/1` is three threads and one task queued.

use std::time::Duration;

use quaycat::executor::{Options, Outcome, Rejection};

use crate::rig::*;

#[track_caller]
fn check(kind: &str, options: Options, at_start: &str, expected: &str) {
    let (pool, gate) = (start(kind, options), Gate::default());
    assert_eq!(shape(&pool), at_start, "{kind}");
    assert_eq!(trace(&pool, &gate, expected.split(' ').count()), expected, "{kind}");
    gate.open();
}

#[test]
fn tomcat_grows_before_it_queues() {
    check("tomcat", sizes(2, 4, 2), "2/0", "2/0 2/0 3/0 4/0 4/1 4/2 R");
}

#[test]
fn the_manuals_comparison_holds() {
    check("jetty", sizes(2, 4, 2), "2/0", "2/0 2/0 3/0 4/0 4/1 4/2 R");
    for kind in ["fixed", "eager"] {
        check(kind, sizes(2, 4, 2), "0/0", "1/0 2/0 3/0 4/0 4/1 4/2 R");
    }
    for kind in ["cached", "limited"] {
        check(kind, sizes(2, 4, 2), "0/0", "1/0 2/0 2/1 2/2 3/2 4/2 R");
    }
}

#[test]
fn tomcat_grows_despite_an_unbounded_queue() {
    check("tomcat", unbounded(1, 3), "1/0", "1/0 2/0 3/0 3/1 3/2");
}

#[test]
fn tomcat_uses_idle_threads_first_then_shrinks() {
    let (pool, first, second) =
        (start("tomcat", unbounded(2, 4)), Gate::default(), Gate::default());
    assert_eq!(trace(&pool, &first, 3), "2/0 2/0 3/0");
    first.open();
    quiet(&pool);
    assert_eq!(trace(&pool, &second, 4), "3/0 3/0 3/0 4/0");
    pool.resize(settings("tomcat", &idling(BRIEF, unbounded(2, 4)))).unwrap();
    second.open();
    eventually("2/0".to_owned(), || shape(&pool));
}

#[test]
fn jetty_grows_before_it_queues() {
    let options = Options { reserved_threads: Some(0), ..unbounded(2, 4) };
    let (pool, gate) = (start("jetty", options), Gate::default());
    assert_eq!(shape(&pool), "2/0");
    let expected = [("2/0", 1), ("2/0", 0), ("3/0", 0), ("4/0", 0), ("4/1", -1), ("4/2", -2)];
    for (before, (shape, net_idle)) in expected.into_iter().enumerate() {
        assert_eq!(trace(&pool, &gate, 1), shape);
        assert!(pool.dump().contains(&format!("net idle {net_idle},")), "{}", pool.dump());
        assert_eq!(pool.stats().low_on_threads, before >= 2);
    }
    gate.open();
}

#[test]
fn jdk_queues_before_it_grows_and_new_threads_overtake() {
    let (pool, gate) = (start("jdk", sizes(2, 4, 2)), Gate::default());
    assert_eq!(shape(&pool), "0/0");
    assert_eq!(trace(&pool, &gate, 7), "1/0 2/0 2/1 2/2 3/2 4/2 R");
    assert_eq!(running_tasks(&pool), ["1", "2", "5", "6"]);
    gate.open();
}

#[test]
fn jdk_with_an_unbounded_queue_stops_at_its_core() {
    let (pool, gate) = (start("jdk", unbounded(1, 4)), Gate::default());
    assert_eq!(trace(&pool, &gate, 3), "1/0 1/1 1/2");
    let fourth = &gate.fill(&pool, 1)[0];
    pool.resize(settings("jdk", &unbounded(1, 8))).unwrap();
    assert_eq!(shape(&pool), "1/3", "raising the maximum starts nothing");
    pool.resize(settings("jdk", &unbounded(3, 4))).unwrap();
    assert_eq!(shape(&pool), "3/1");
    settle(&pool);
    assert_eq!(pool.shutdown(Duration::ZERO).abandoned, 1);
    assert_eq!(fourth.outcome(), Outcome::Refused(Rejection::ShutDown));
    gate.open();
}

#[test]
fn jdk_with_direct_hand_off_shrinks_to_nothing() {
    let (pool, gate) = (start("jdk", idling(BRIEF, sizes(0, 2, 0))), Gate::default());
    assert_eq!(trace(&pool, &gate, 3), "1/0 2/0 R");
    gate.open();
    eventually("0/0".to_owned(), || shape(&pool));
}

#[test]
fn jdk_core_threads_start_though_others_idle_and_may_time_out() {
    let pool = start("jdk", sizes(2, 4, 8));
    round_trip(&pool);
    round_trip(&pool);
    assert_eq!(shape(&pool), "2/0");
    let options = Options { core_timeout: Some(true), ..idling(BRIEF, sizes(2, 4, 8)) };
    pool.resize(settings("jdk", &options)).unwrap();
    eventually("0/0".to_owned(), || shape(&pool));
}

#[test]
fn fixed_runs_max_threads() {
    check("fixed", sizes(0, 2, 0), "0/0", "1/0 2/0 R");
    check("fixed", sizes(0, 2, 1), "0/0", "1/0 2/0 2/1 R");
    check("fixed", unbounded(0, 2), "0/0", "1/0 2/0 2/1 2/2");
}

#[test]
fn cached_shrinks_and_limited_does_not() {
    let gate = Gate::default();
    let pools =
        ["limited", "fixed", "cached"].map(|kind| start(kind, idling(BRIEF, sizes(0, 3, 0))));
    for pool in &pools {
        assert_eq!(trace(pool, &gate, 4), "1/0 2/0 3/0 R");
    }
    gate.open();
    pools.iter().for_each(quiet);
    // Two of its lifetimes are more than an idle timeout for the others.
    for _ in 0..2 {
        round_trip(&pools[2]);
        eventually("0/0".to_owned(), || shape(&pools[2]));
    }
    assert_eq!([shape(&pools[0]), shape(&pools[1])], ["3/0", "3/0"]);
}

#[test]
fn cached_and_limited_run_on_one_thread_until_the_queue_fills() {
    for kind in ["cached", "limited"] {
        check(kind, sizes(0, 3, 2), "0/0", "1/0 1/1 1/2 2/2 3/2 R");
        check(kind, unbounded(0, 3), "0/0", "1/0 1/1 1/2 1/3");
    }
}

#[test]
fn eager_grows_before_it_queues() {
    check("eager", sizes(1, 3, 2), "0/0", "1/0 2/0 3/0 3/1 3/2 R");
    check("eager", sizes(1, 3, 0), "0/0", "1/0 2/0 3/0 R");
    check("eager", unbounded(1, 3), "0/0", "1/0 2/0 3/0 3/1 3/2 3/3");
}
