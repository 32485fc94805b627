//! Kinds that a program registers.

use quaycat::executor::*;

use crate::rig::*;

struct Always(Admission);

impl Policy for Always {
    fn admit(&mut self, _: &Load) -> Admission {
        self.0
    }
}

#[test]
fn a_registered_kind_decides_within_the_limits() {
    let defaults = Defaults { min_threads: 0, max_threads: 2, queue: Queue::Bounded(1) };
    let mut kinds = Kinds::default();
    for (admission, expected) in [
        (Admission::Grow, "1/0 2/0 2/1 R"),
        (Admission::Enqueue, "1/0 1/1 1/2 R"),
        (Admission::Reject, "R R R R"),
    ] {
        kinds.register("Stubborn", defaults, move || Always(admission));
        let settings = kinds.get("STUBBORN").unwrap().settings(&Options::default()).unwrap();
        let (pool, gate) = (Executor::start("test", settings).unwrap(), Gate::default());
        assert_eq!(trace(&pool, &gate, 4), expected);
        assert_eq!(pool.stats().kind, "stubborn");
        gate.open();
    }
    assert_eq!(kinds.names()[8..], ["stubborn"]);
    assert!(Kinds::default().get("stubborn").is_none());
}
