//! The executors through their public API, on real threads.
#![cfg(feature = "server")]

mod contract;
mod jetty;
mod reports;
mod rig;
mod settings;
mod spi;
mod traces;
