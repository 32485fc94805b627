//! The quick form of each fault scenario. `cargo bench --bench faults` runs the full forms.

pub mod suite;
#[path = "../support/mod.rs"]
pub mod support;

use suite::SuiteRun;

macro_rules! quick_forms {
    ($($scenario:ident),*) => {
        $(
            #[test]
            fn $scenario() {
                let suite_run = SuiteRun::quick();
                suite::$scenario(&suite_run);
                let rows = suite_run.take_rows();
                assert!(!rows.is_empty());
                for row in rows {
                    assert!(row.failures.is_empty(), "{}: {:#?}", row.what, row.failures);
                }
            }
        )*
    };
}

with_scenarios!(quick_forms);
