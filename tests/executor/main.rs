//! The executors through their public API, on real threads.
#![cfg(feature = "server")]

mod adaptive;
mod contract;
#[path = "../../src/executor/governor/mod.rs"]
mod governor;
mod jetty;
mod reports;
mod rig;
mod settings;
mod simulations;
mod simulator;
mod spi;
mod traces;
