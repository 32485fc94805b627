//! The built-in async workload app, from the same source, as a native app.

#[path = "../../../src/apps/builtin/async_workload.rs"]
mod async_workload;
#[expect(dead_code, reason = "only the parts that the two workloads share are used")]
#[path = "../../../src/apps/builtin/workload.rs"]
mod workload;

quaycat::export_service!(async_workload::app);
