//! The built-in workload app, from the same source, as a native app.

#[path = "../../../src/apps/builtin/workload.rs"]
mod workload;

quaycat::export_app!(workload::app);
