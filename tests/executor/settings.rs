//! Defaults, and the values that are refused at start-up.

use std::time::Duration;

use quaycat::executor::*;

use crate::rig::*;

fn every_kind() -> Vec<Kind> {
    let kinds = Kinds::default();
    kinds.names().into_iter().map(|name| kinds.get(name).unwrap()).collect()
}

#[test]
fn defaults_are_finite() {
    let summary = |kind: &Kind| kind.settings(&Options::default()).unwrap().to_string();
    assert_eq!(
        every_kind().iter().map(summary).collect::<Vec<_>>(),
        [
            "tomcat, 10 to 200 threads, queue 1024, queue_timeout 30s",
            "jetty, 8 to 200 threads, queue 1024, queue_timeout 30s",
            "jdk, 10 to 200 threads, queue 1024, queue_timeout 30s",
            "fixed, 200 threads, direct hand-off",
            "cached, 0 to 2048 threads, direct hand-off",
            "limited, 0 to 200 threads, direct hand-off",
            "eager, 0 to 2048 threads, queue 1024, queue_timeout 30s",
            "adaptive, 1 to 2048 threads, queue 8192, queue_timeout 30s",
        ]
    );
}

#[test]
fn changing_the_kind_alone_is_valid() {
    let all_keys = Options {
        core_timeout: Some(true),
        reserved_threads: Some(2),
        max_evict_count: Some(3),
        ..sizes(10, 200, usize::MAX)
    };
    for kind in every_kind() {
        let only_max =
            |max| kind.settings(&Options { max_threads: Some(max), ..Options::default() });
        for max in [1, 2, 9, 10_000] {
            assert_eq!(only_max(max).unwrap().max_threads, max);
        }
        let only_min = Options { min_threads: Some(3000), ..Options::default() };
        assert_eq!(kind.settings(&only_min).unwrap().max_threads, 3000);

        let settings = kind.settings(&all_keys).unwrap();
        assert_eq!(settings.core_timeout, kind.name() == "jdk");
        assert_eq!(settings.reserved_threads == 2, kind.name() == "jetty");
        assert_eq!(settings.min_threads == 200, kind.name() == "fixed");
        round_trip(&Executor::start("test", settings).unwrap());
    }
}

#[test]
fn an_unusable_value_names_its_key() {
    let default = Options::default;
    let cases = [
        ("max_threads", sizes(0, 0, 0)),
        ("max_threads", sizes(0, usize::MAX, 0)),
        ("min_threads", sizes(5, 4, 0)),
        ("min_threads", Options { min_threads: Some(usize::MAX), ..default() }),
        ("idle_timeout", idling(Duration::ZERO, default())),
        ("idle_timeout", idling(Duration::MAX, default())),
        ("queue_timeout", Options { queue_timeout: Some(Duration::ZERO), ..default() }),
        ("queue_timeout", Options { queue_timeout: Some(Duration::MAX), ..default() }),
        ("reserved_threads", Options { reserved_threads: Some(4), ..sizes(1, 4, 0) }),
        ("max_evict_count", Options { max_evict_count: Some(0), ..default() }),
    ];
    let jetty = Kinds::default().get("Jetty").unwrap();
    for (key, options) in cases {
        let error = jetty.settings(&options).unwrap_err();
        assert!(error.key == key && error.problem.contains(key), "{key}: {error:?}");
    }
}

#[test]
fn starting_and_resizing_validate_too() {
    let pool = start("tomcat", sizes(1, 2, 0));
    let before = pool.settings();
    let mut edited = before.clone();
    edited.min_threads = 3;
    assert_eq!(Executor::start("test", edited.clone()).unwrap_err().key, "min_threads");
    assert_eq!(Executor::start("a\0b", before.clone()).unwrap_err().key, "name");
    assert_eq!(pool.resize(edited).unwrap_err().key, "min_threads");
    assert_eq!(pool.resize(settings("jdk", &sizes(1, 2, 0))).unwrap_err().key, "kind");
    assert_eq!(pool.settings(), before);
    assert!(pool.same_as(&pool.clone()) && !pool.same_as(&start("tomcat", sizes(1, 2, 0))));
}
