//! The `adaptive` kind's governor on simulated workloads, each under several seeds.

use crate::simulator::Arrivals::{Clients, PerSecond};
use crate::simulator::*;

fn computing(ms: f64) -> Work {
    Work { computes: ms, ..Work::default() }
}

fn blocking(ms: Ms) -> Work {
    Work { blocks: ms, ..Work::default() }
}

/// 100 a second on each core.
const CPU: Workload = |random| computing(f64::from(random.u8(5..=15)) - 0.01);
/// 50 a second on each thread.
const BLOCKING: Workload = |random| blocking(random.u32(10..=30));
/// 250 a second on each core.
const MIXED: Workload = |random| if random.u8(..5) == 0 { computing(19.5) } else { blocking(50) };
/// 200 a second on each connection.
const DATABASE: Workload = |random| Work { needs_connection: true, ..blocking(random.u32(3..=7)) };
const SLOW: Workload = |random| blocking(random.u32(1000..=3000));
const HUNG: Workload = |_| blocking(Ms::MAX);
const NOTHING: Arrivals = Clients(0);

fn simulate(cores: usize, scenario: impl Fn(Simulator)) {
    for seed in 0..3 {
        println!("seed {seed}");
        scenario(Simulator::new(cores, seed));
    }
}

#[track_caller]
fn assert_keeps_up(results: &Results, best_rate: f64, most_threads: f64) {
    let Results { rate, mean_running, shed, .. } = *results;
    assert!(
        rate >= 0.9 * best_rate && mean_running <= most_threads && shed == 0,
        "{rate:.0} a second of {best_rate} on {mean_running:.1} threads, with {shed} shed"
    );
}

#[test]
fn computing_stays_near_the_number_of_cores() {
    for cores in [1, 2, 16] {
        simulate(cores, |mut pool| {
            let results = pool.run(CPU, Clients(1000), 3000);
            assert_keeps_up(&results, 100.0 * cores as f64, 1.5 * cores as f64 + 1.0);
        });
    }
}

#[test]
fn a_busy_machine_does_not_make_computing_look_blocked() {
    simulate(4, |mut pool| {
        pool.cpu_share = 0.25;
        assert_keeps_up(&pool.run(CPU, Clients(200), 3000), 100.0, 8.0);
    });
}

#[test]
fn blocking_gets_a_thread_for_each_client() {
    for clients in [64, 1000] {
        simulate(2, |mut pool| {
            let results = pool.run(BLOCKING, Clients(clients), 1500);
            assert_keeps_up(&results, 50.0 * clients as f64, clients as f64 + 1.0);
        });
    }
}

#[test]
fn a_blocking_burst_fans_out_in_milliseconds() {
    simulate(2, |mut pool| {
        pool.offer(SLOW, 1000);
        let results = pool.run(SLOW, NOTHING, 20);
        assert_eq!(results.most_running, 1000);
        assert!(results.wait(1.0) <= 10);
    });
}

#[test]
fn mixed_work_fills_the_cores_with_few_threads_over() {
    simulate(8, |mut pool| assert_keeps_up(&pool.run(MIXED, Clients(1000), 4000), 2000.0, 200.0));
}

#[test]
fn threads_that_queue_for_connections_are_cut_back() {
    for (connections, most_threads) in [(10, 25.0), (50, 125.0)] {
        simulate(2, |mut pool| {
            pool.connections = connections;
            let best_rate = 200.0 * connections as f64;
            let first = pool.run(DATABASE, Clients(1000), 2000);
            assert_keeps_up(&first, best_rate, 6.0 * most_threads);
            assert_keeps_up(&pool.run(DATABASE, Clients(1000), 4000), best_rate, most_threads);
        });
    }
}

#[test]
fn more_connections_are_found_and_used() {
    simulate(2, |mut pool| {
        pool.run(DATABASE, Clients(500), 2000);
        pool.connections = 60;
        pool.run(DATABASE, Clients(500), 1500);
        assert_keeps_up(&pool.run(DATABASE, Clients(500), 2000), 12_000.0, 200.0);
    });
}

#[test]
fn it_follows_a_load_that_shifts() {
    let phases = [
        (CPU, 400.0, 8.0),
        (BLOCKING, 10_000.0, 201.0),
        (DATABASE, 2000.0, 30.0),
        (BLOCKING, 10_000.0, 201.0),
        (MIXED, 1000.0, 120.0),
        (CPU, 400.0, 8.0),
    ];
    simulate(4, |mut pool| {
        for (workload, best_rate, most_threads) in phases {
            assert_eq!(pool.run(workload, Clients(200), 1500).shed, 0);
            assert_keeps_up(&pool.run(workload, Clients(200), 2000), best_rate, most_threads);
        }
    });
}

#[test]
fn short_tasks_pass_a_few_long_computing_ones() {
    simulate(2, |mut pool| {
        pool.run(CPU, Clients(50), 1000);
        pool.run(CPU, NOTHING, 300);
        pool.offer(|_| computing(1e9), 4);
        let results = pool.run(|_| computing(0.1), PerSecond(100.0), 2000);
        assert!(results.wait(1.0) <= 150 && results.wait(0.8) <= 10, "{} ms", results.wait(1.0));
        assert_keeps_up(&results, 90.0, 6.0);
    });
}

#[test]
fn a_stream_of_long_computing_tasks_adds_few_threads() {
    simulate(2, |mut pool| {
        let results = pool.run(|random| computing(200.0 * random.f64()), Clients(200), 10_000);
        let Results { mean_running, most_running, .. } = results;
        assert!(mean_running <= 8.0 && most_running <= 16, "{mean_running}, {most_running}");
    });
}

#[test]
fn hung_tasks_neither_stop_others_nor_loosen_their_limit() {
    for (workload, best_rate, most_threads) in [(CPU, 200.0, 305.0), (DATABASE, 2000.0, 700.0)] {
        simulate(2, |mut pool| {
            pool.run(workload, Clients(100), 2000);
            pool.offer(HUNG, 300);
            pool.run(workload, Clients(400), 1500);
            assert_keeps_up(&pool.run(workload, Clients(400), 3000), best_rate, most_threads);
        });
    }
}

#[test]
fn an_overload_is_shed_and_then_forgotten() {
    for (workload, capacity) in [(CPU, 400.0), (MIXED, 1000.0), (DATABASE, 2000.0)] {
        simulate(4, |mut pool| {
            let overload = PerSecond(3.0 * capacity);
            assert!(pool.run(workload, overload, 2000).shed > 0);
            let during = pool.run(workload, overload, 5000);
            assert!(during.rate >= 0.9 * capacity, "{} of {capacity}", during.rate);
            assert!(during.wait(0.99) <= 500, "{} ms", during.wait(0.99));
            pool.run(workload, PerSecond(capacity / 2.0), 1000);
            let after = pool.run(workload, PerSecond(capacity / 2.0), 1000);
            assert!(after.shed == 0 && after.wait(0.99) <= 50, "{} ms", after.wait(0.99));
        });
    }
}

#[test]
fn a_load_within_capacity_hardly_waits() {
    for (workload, rate) in [(BLOCKING, 5000.0), (MIXED, 600.0), (DATABASE, 1400.0)] {
        simulate(4, |mut pool| {
            pool.run(workload, PerSecond(rate), 1000);
            let results = pool.run(workload, PerSecond(rate), 5000);
            assert!(results.shed == 0 && results.wait(0.99) <= 10, "{} ms", results.wait(0.99));
        });
    }
}

#[test]
fn a_short_burst_is_absorbed() {
    simulate(4, |mut pool| {
        for _ in 0..3 {
            assert_eq!(pool.run(CPU, PerSecond(1200.0), 300).shed, 0);
            pool.offer(CPU, 500);
            assert_eq!(pool.run(CPU, PerSecond(100.0), 3000).shed, 0);
        }
    });
}

#[test]
fn clients_that_take_a_while_to_connect_are_not_an_overload() {
    simulate(4, |mut pool| {
        for clients in (1..=150).map(|step| 1000 * step / 150) {
            assert_eq!(pool.run(CPU, Clients(clients), 10).shed, 0);
        }
        assert_keeps_up(&pool.run(CPU, Clients(1000), 2000), 400.0, 8.0);
    });
}

#[test]
fn clients_that_retry_at_once_are_let_in_again() {
    simulate(4, |mut pool| {
        assert!(pool.run(CPU, PerSecond(1200.0), 2000).shed > 0);
        pool.run(CPU, Clients(1000), 2500);
        assert_keeps_up(&pool.run(CPU, Clients(1000), 3000), 400.0, 8.0);
    });
}

#[test]
fn slow_handlers_are_not_an_overload() {
    let now_and_then: Workload =
        |random| if random.u8(..10) == 0 { SLOW(random) } else { blocking(1) };
    for (workload, rate) in [(SLOW, 300.0), (now_and_then, 2000.0)] {
        simulate(2, |mut pool| {
            assert_eq!(pool.run(workload, PerSecond(rate / 30.0), 3000).shed, 0);
            let results = pool.run(workload, PerSecond(rate), 5000);
            assert!(results.shed == 0 && results.wait(1.0) <= 500, "{} ms", results.wait(1.0));
        });
    }
}

#[test]
fn slow_handlers_at_max_threads_may_queue() {
    simulate(2, |mut pool| {
        let results = pool.run(SLOW, Clients(2 * MAX_THREADS), 2500);
        assert_eq!((results.most_running, results.shed), (MAX_THREADS, 0));
    });
}
