//! The quick form of each fault scenario. `cargo bench --bench faults` runs the full forms.

pub mod suite;
#[path = "../support/mod.rs"]
pub mod support;

use suite::Trial;

macro_rules! quick_forms {
    ($($scenario:ident),*) => {
        $(
            #[test]
            fn $scenario() {
                let trial = Trial::quick();
                suite::$scenario(&trial);
                let rows = trial.take_rows();
                assert!(!rows.is_empty());
                for row in rows {
                    assert!(row.failures.is_empty(), "{}: {:#?}", row.what, row.failures);
                }
            }
        )*
    };
}

with_scenarios!(quick_forms);
