//! Finds the app for a request, and takes the request through the conf's filters to it.

pub mod auth;
mod clients;
pub mod filters;
mod mapper;
mod mount;

pub use mapper::{Host, Mapper, RoutingTable};
pub use mount::{Delayed, Mount, Unavailable};
