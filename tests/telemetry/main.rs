//! What apps log, requests' ids, and traces, through the real binary.

#[path = "../support/mod.rs"]
pub mod support;

#[path = "../apps/logging/src/apps.rs"]
mod apps;
mod collector;
mod embedded;
mod events;
mod request_ids;
mod rig;
mod traces;
